import os

import numpy as np

from vicinity_desktop.memory.slide_memory import SlideMemory


def test_another_head_shares_the_attention_but_not_the_scores(tmp_path):
    with SlideMemory(tmp_path / "a.sqlite", "first") as memory:
        memory.put_results([(1, 2)], np.full((1, 2, 25), 0.04, np.float32), np.ones((1, 3, 4, 4), np.uint8))
        assert memory.scores((1, 2)).shape == (3, 4, 4)
    with SlideMemory(tmp_path / "a.sqlite", "second") as memory:
        assert memory.attention((1, 2)).shape == (2, 5, 5) and memory.scores((1, 2)) is None


def test_a_damaged_memory_is_rebuilt(tmp_path):
    (tmp_path / "a.sqlite").write_bytes(b"damaged" * 1000)
    with SlideMemory(tmp_path / "a.sqlite", "head") as memory:
        assert memory.decoded_cells() == set()


def test_the_memory_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setenv("VICINITY_CACHE_GB", "0.0015")
    for age, name in enumerate(("old", "recent")):
        (tmp_path / f"{name}.sqlite").write_bytes(bytes(10**6))
        os.utime(tmp_path / f"{name}.sqlite", (age, age))
    SlideMemory(tmp_path / "new.sqlite", "head").close()
    assert {path.stem for path in tmp_path.glob("*.sqlite")} == {"recent", "new"}
