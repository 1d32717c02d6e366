"""Each gets the right result or a clear message."""

import errno
import gzip
import os
import shutil
import socket
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from tests.support import GLASS, TUMOR, loaded_as_qupath_would, spoil_tile, tissue_pixels, write_regions, write_slide
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.formats import reading
from vicinity_desktop.annotations.formats.export import to_geojson
from vicinity_desktop.annotations.store import store_path
from vicinity_desktop.cli.main import run
from vicinity_desktop.errors import AnnotationFileError
from vicinity_desktop.inference import devices
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.progress import Monitor
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.tiff_source import TiffSource

ASAP = """<?xml version="1.0"?><ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="T"><Coordinates>
<Coordinate Order="0" X="1,5" Y="2"/><Coordinate Order="1" X="90" Y="2"/><Coordinate Order="2" X="40" Y="70"/>
</Coordinates></Annotation></Annotations></ASAP_Annotations>"""
IMAGESCOPE = """<Annotations><Annotation Name="T" LineColor="255"><Regions><Region Type="2" NegativeROA="0">
<Vertex X="1" Y="2"/><Vertex X="90" Y="70"/></Region></Regions></Annotation></Annotations>"""
GEOJSON = """{"type":"Feature","properties":{"classification":{"name":"T","color":[1,2,3]},"measurements":{"a":1}},
"geometry":{"type":"Polygon","coordinates":[[[1,2],[90,2],[40,70],[1,2]]]}}"""


@pytest.fixture
def segment(vicinity, tmp_path, model):
    return lambda path, **options: vicinity("segment", path, "-o", tmp_path / "out", "--model", model.path, **options)


def outlined(path):
    return shapely.union_all([shape for _, shape in loaded_as_qupath_would(path)])


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("a.svs", lambda _: b"", "empty"),
        ("a.tif", lambda whole: whole[: len(whole) // 2], "cut short"),
        ("a.tif", lambda whole: whole[:9], "damaged"),
        ("a.svs", lambda _: b"<html>Please log in</html>", "not a slide"),
        ("a.mrxs", lambda _: b"\xff\xd8", "folder is missing"),
    ],
)
def test_a_bad_slide_is_named(segment, tmp_path, slide_path, name, spoil, cause):
    (tmp_path / name).write_bytes(spoil(slide_path.read_bytes()))
    (line,) = segment(tmp_path / name, status=1).splitlines()
    assert name in line and cause in line and not list((tmp_path / "out").glob("*.geojson"))


def test_a_corrupt_tile_is_a_reported_gap(tmp_path, model, capsys):
    path = spoil_tile(write_slide(tmp_path / "a.tif", tissue_pixels(640, 512), compression="zlib"), 7)
    for _ in range(2):
        assert run(["segment", str(path), "-o", str(tmp_path), "--model", str(model.path)]) == 0
        assert "damaged" in capsys.readouterr().err
    covered = outlined(tmp_path / "a.geojson")
    assert not covered.intersects(shapely.box(257, 129, 383, 255)) and covered.area > 0.8 * 640 * 512
    assert "damaged" in (tmp_path / "summary.csv").read_text("utf-8")


def test_a_slide_with_a_corrupt_tile_keeps_its_memory(tmp_path, model):
    path = spoil_tile(write_slide(tmp_path / "a.tif", tissue_pixels(512, 512), mpp=0.5, compression="zlib"), 10)
    with Slide(path) as slide:
        Segmenter(model).segment(slide)
        assert (again := Segmenter(model)).segment(slide) and again.network.device_label is None


def test_a_corrupt_tile_of_a_coarse_level_is_read_from_a_finer_one(tmp_path):
    pixels = tissue_pixels(1024, 1024)
    with Slide(
        spoil_tile(write_slide(tmp_path / "a.tif", pixels, steps=(1, 4), compression="zlib"), 0, page=1)
    ) as slide:
        read = slide.read(0, 0, 256, 256, downsample=4, gaps=(gaps := []))
    assert not gaps and np.abs(read - pixels.reshape(256, 4, 256, 4, 3).mean(axis=(1, 3))).mean() < 2


def test_a_drive_that_vanishes_is_an_error_and_not_a_gap(segment, tmp_path, slide_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(TiffSource, "_decode", fail)
        assert "drive is connected" in segment(slide_path, status=1)
    segment(slide_path)
    assert outlined(tmp_path / "out" / "slide.geojson").area == 600 * 420


@pytest.mark.parametrize("kind", ["grey", "16-bit", "no tissue"])
def test_odd_pixels_and_names(segment, tmp_path, kind):
    pixels = tissue_pixels(200, 150)
    pixels = {
        "grey": pixels[..., 1],
        "16-bit": pixels.astype(np.uint16) * 257,
        "no tissue": np.full_like(pixels, GLASS),
    }[kind]
    (folder := tmp_path / "срезы 切片").mkdir()
    tifffile.imwrite(folder / "é b & 'x'.tif", pixels, resolution=(1e4, 1e4), resolutionunit="CENTIMETER")
    assert ("no tissue" in segment(folder)) == (kind == "no tissue")
    assert (outlined(tmp_path / "out" / "é b & 'x'.geojson").area > 25_000) != (kind == "no tissue")


def test_a_full_disk_leaves_the_old_file(vicinity, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "out.geojson").write_text("old")
    source = write_regions(tmp_path / "in.geojson", {"T": shapely.box(0, 0, 9, 9)})
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in vicinity("convert", source, "-o", tmp_path / "out.geojson", "--overwrite", status=1)
    assert (tmp_path / "out.geojson").read_text() == "old" and not list(tmp_path.glob(".*partial"))


def test_folders_that_cannot_be_written(vicinity, segment, tmp_path, slide_path, model, home):
    (tmp_path / "file").touch()
    assert "cannot be written" in vicinity(
        "segment", slide_path, "-o", tmp_path / "file" / "x", "--model", model.path, status=1
    )
    home.touch()
    assert "VICINITY_HOME" in segment(slide_path, status=1)


@pytest.mark.parametrize("harm", ["deleted", "start", "middle"])
def test_a_lost_or_damaged_cache_is_rebuilt(segment, tmp_path, slide_path, home, harm):
    segment(slide_path)
    expected, (cache,) = (tmp_path / "out" / "slide.geojson").read_bytes(), home.glob("cache/memory/*.sqlite")
    whole = cache.read_bytes()
    cache.unlink() if harm == "deleted" else cache.write_bytes(
        whole[: 16384 * (harm == "middle")].ljust(len(whole), b"?")
    )
    shutil.rmtree(tmp_path / "out")
    segment(slide_path)
    assert (tmp_path / "out" / "slide.geojson").read_bytes() == expected


@pytest.mark.parametrize(
    "spoil", [lambda _: b"", lambda _: b"?" * 9000, lambda whole: whole[:4096].ljust(len(whole), b"?")]
)
def test_a_damaged_store_is_set_aside_and_restored(tmp_path, slide_path, capsys, spoil):
    with Slide(slide_path) as slide, Document.open(slide.fingerprint) as document:
        for left in (0, 100):
            document.edit(
                "Brush", lambda draft, left=left: edits.paint(draft, shapely.box(left, 0, left + 50, 50), TUMOR)
            )
    (path := store_path(slide.fingerprint)).write_bytes(damaged := spoil(path.read_bytes()))
    assert run(["export", str(slide_path), "-o", str(tmp_path)]) == 0
    assert "backup" in capsys.readouterr().err and outlined(tmp_path / "slide.geojson").area == 5000
    assert [each.read_bytes() for each in path.parent.glob("*.damaged-*.sqlite")] == [damaged]


def test_a_store_that_is_removed_while_open_is_written_again(document):
    document.edit("Brush", lambda draft: edits.paint(draft, shapely.box(0, 0, 50, 50), TUMOR))
    try:
        shutil.rmtree(store_path("slide").parent)
    except PermissionError:
        pytest.skip("this system does not let an open file be removed")
    document.edit("Brush", lambda draft: edits.paint(draft, shapely.box(5000, 0, 5050, 50), TUMOR))
    with Document.open("slide") as reopened:
        assert len(reopened.content.regions()) == 2 and reopened.content.classes == (TUMOR,)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><Annotations>&c;</Annotations>', "Entities"),
        (b"[" * 5000 + b"]" * 5000, "nested"),
        (gzip.compress(b" " * 200_000), "over 1 GB"),
        (b"[" + b"[1,2]," * 11_000, "million vertices"),
    ],
    ids=["entities", "nesting", "gzip", "vertices"],
)
def test_files_past_the_limits_are_refused(vicinity, tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(reading, "LARGEST_FILE_BYTES", 100_000)
    monkeypatch.setattr(reading, "MOST_VERTICES", 10_000)
    (tmp_path / "a").write_bytes(content)
    assert cause in vicinity("convert", tmp_path / "a", "-o", tmp_path / "b.geojson", status=1)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", " " * 200_000)
    assert "unpacks" in vicinity("convert", tmp_path / "a.zip", "-o", tmp_path / "b.geojson", status=1)


@given(
    st.sampled_from([ASAP, IMAGESCOPE, GEOJSON]),
    st.lists(
        st.tuples(st.integers(0, 300), st.sampled_from(["", "NaN", "-", "e999", "9" * 400, '"', "²", "\\ud800", "0"])),
        max_size=3,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_slip_in_a_file_gives_regions_or_a_message(tmp_path, text, slips, encoding):
    digits = [place for place, letter in enumerate(text) if letter.isdigit() or letter == "T"]
    for place, slip in sorted(((digits[number % len(digits)], slip) for number, slip in slips), reverse=True):
        text = text[:place] + slip + text[place + 1 :]
    (tmp_path / "a").write_text(text, encoding)
    with suppress(AnnotationFileError):
        found = reading.read_annotations(tmp_path / "a")
        (tmp_path / "b").write_bytes(to_geojson(found.regions, found.classes))
        assert len(loaded_as_qupath_would(tmp_path / "b")) <= 1


def test_an_unexpected_error_is_one_line_and_a_log(vicinity, home, monkeypatch):
    monkeypatch.setattr("vicinity_desktop.cli.slides.is_model_file", lambda _: 1 / 0)
    (line,) = vicinity("info", "a", status=1).splitlines()
    assert "ZeroDivisionError" in line and "Traceback" in (home / "data" / "errors.log").read_text()


def test_an_nvidia_card_that_torch_cannot_use_is_named(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda name: Path(name))
    monkeypatch.setattr(devices.torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices.torch.version, "cuda", None)
    notices = []
    assert not devices.choose_device(monitor=Monitor(notice=notices.append)).is_gpu and "NVIDIA" in notices[0]


def test_nothing_touches_the_network_or_names_a_path(vicinity, tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a network call"))
    (folder := tmp_path / "Jane Doe").mkdir()
    slide = write_slide(folder / "Jane Doe.tif", tissue_pixels(200, 200))
    strokes = write_regions(
        folder / "Jane Doe.geojson", {"A": shapely.box(0, 0, 90, 200), "B": shapely.box(99, 0, 200, 200)}
    )
    vicinity("train", folder, "-o", tmp_path / "a", "--model", tiny_model.path, "--epochs", 1)
    vicinity("teach", slide, strokes, "-o", tmp_path / "b", "--model", tmp_path / "a")
    vicinity("segment", slide, "-o", tmp_path, "--model", tmp_path / "b")
    assert not any(b"Jane" in (tmp_path / name).read_bytes() for name in ("a", "b", "Jane Doe.geojson"))
