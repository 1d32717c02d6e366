import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from tests.support import SHARED, needs_shared, tissue_pixels, write_slide, write_slide_with_bounds
from vicinity_desktop.errors import MissingResolutionError, SlideError
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.slide import Slide

PIXELS = tissue_pixels(384, 256)
WRITERS = {
    "tiled.tif": lambda path: write_slide(path, PIXELS, steps=(1, 2)),
    "strips.tif": lambda path: tifffile.imwrite(path, PIXELS, rowsperstrip=50),
    "planes.tif": lambda path: tifffile.imwrite(
        path, PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "deep.tif": lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint16) * 257),
    "a.ome.tif": lambda path: tifffile.imwrite(path, PIXELS, tile=(128, 128)),
    "срез 1.png": lambda path: Image.fromarray(PIXELS).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_pixels(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with Slide(tmp_path / name) as slide:
        assert (slide.width_px, slide.height_px) == (384, 256)
        assert (slide.read(100, 30, 200, 150) == PIXELS[30:180, 100:300]).all()


def test_ome_tiff_states_its_resolution_in_any_unit(tmp_path):
    sizes = {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", 250), ("Unit", "nm"))}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=sizes)
    with Slide(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == pytest.approx(0.25)


@pytest.mark.parametrize("downsample", [1.37, 2, 4, 5.5])
def test_a_mark_does_not_drift_on_levels_that_are_not_whole(tmp_path, downsample):
    pixels = np.full((1003, 1503, 3), 255, np.uint8)
    pixels[900:940, 1400:1440] = 0
    with Slide(write_slide(tmp_path / "a.tif", pixels, steps=(1, 4))) as slide:
        ink = 255.0 - slide.read(0, 0, *slide.size_at(downsample), downsample=downsample)[..., 0]
    centre = [((axis + 0.5) * ink).sum() / ink.sum() * downsample for axis in np.indices(ink.shape)]
    assert centre == pytest.approx([920, 1420], abs=0.3)


def test_overlapping_reads_agree(slide_path):
    with Slide(slide_path) as slide:
        whole, part = slide.read(0, 0, 300, 200, downsample=1.7), slide.read(101, 53, 80, 70, downsample=1.7)
    assert np.abs(whole[53:123, 101:181].astype(int) - part).max() <= 1


def test_coordinates_start_at_the_bounds(tmp_path):
    with Slide(write_slide_with_bounds(tmp_path / "a.tif", PIXELS)) as slide:
        assert (slide.offset_px, slide.width_px, slide.height_px) == ((256, 128), 384, 256)
        assert (slide.read(0, 0, 384, 256) == PIXELS).all()


def test_transparency_is_background(tmp_path):
    Image.new("RGBA", (20, 20), (0, 0, 0, 0)).save(tmp_path / "a.png")
    with Slide(tmp_path / "a.png") as slide:
        assert (slide.read(-5, -5, 30, 30) == 255).all()


def test_a_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert struct.unpack(">I", swapped[:4])[0] == len(swapped)
    Image.new("RGB", (20, 20), (200, 100, 30)).save(tmp_path / "a.png", icc_profile=swapped)
    with Slide(tmp_path / "a.png") as slide:
        assert slide.read(0, 0, 1, 1)[0, 0].tolist() == pytest.approx([30, 100, 200], abs=2)


@pytest.mark.parametrize("options", [{}, {"dpi": (72, 72)}, {"dpi": (300, 300)}])
def test_a_resolution_is_never_guessed(tmp_path, options):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", **options)
    with Slide(tmp_path / "a.jpg") as slide, pytest.raises(MissingResolutionError, match=r"a\.jpg.*--mpp"):
        slide.require_mpp()


@pytest.mark.parametrize("content", [b"", b"not a slide", b"II*\0\x08\0\0\0"])
def test_a_bad_file_is_named(tmp_path, content):
    (tmp_path / "bad.svs").write_bytes(content)
    with pytest.raises(SlideError, match=r"bad\.svs.*Copy it again"):
        Slide(tmp_path / "bad.svs")


def test_a_slide_is_known_by_its_content(tmp_path):
    other = PIXELS.copy()
    other[100, 100] += 1
    prints = []
    for name, pixels in (("a.tif", PIXELS), ("b.tif", PIXELS), ("c.tif", other)):
        with Slide(write_slide(tmp_path / name, pixels)) as slide:
            prints.append(slide.fingerprint)
    assert prints[0] == prints[1] != prints[2]


def test_an_image_smaller_than_a_patch_is_mirrored(tmp_path):
    with Slide(write_slide(tmp_path / "a.tif", PIXELS[:40, :50])) as slide:
        (patch,) = PatchGrid.over(slide, mpp=1, patch_size=256).read_patches(slide, [(0, 0)])
    assert (patch == np.pad(PIXELS[:40, :50], ((0, 216), (0, 206), (0, 0)), "symmetric")).all()


@needs_shared
def test_real_slides_open():
    for path in sorted((SHARED / "slides").iterdir()):
        with Slide(path) as slide:
            assert slide.thumbnail(64).std() > 0
            assert (slide.mpp is None) == ("no-mpp" in path.name)
