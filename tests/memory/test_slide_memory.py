import os

from vicinity_desktop.memory.slide_memory import SlideMemory


def test_a_damaged_memory_is_rebuilt(tmp_path):
    (tmp_path / "a.sqlite").write_bytes(b"damaged" * 1000)
    with SlideMemory(tmp_path / "a.sqlite") as memory:
        assert memory.decoded_cells() == set()


def test_the_memory_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setenv("VICINITY_CACHE_GB", "0.0015")
    for age, name in enumerate(("old", "recent")):
        (tmp_path / f"{name}.sqlite").write_bytes(bytes(10**6))
        os.utime(tmp_path / f"{name}.sqlite", (age, age))
    SlideMemory(tmp_path / "new.sqlite").close()
    assert {path.stem for path in tmp_path.glob("*.sqlite")} == {"recent", "new"}
