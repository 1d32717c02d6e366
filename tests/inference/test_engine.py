"""The fast path against the plain one, and what it saves."""

import platform
import threading
from collections import Counter

import numpy as np
import pytest
import shapely
import torch

from tests.inference.plain import fast_logits, plain_logits, two_passes
from tests.support import GLASS, random_network, small_card, tissue_pixels, write_slide
from vicinity_desktop.annotations.proposals import join_tiles
from vicinity_desktop.errors import Cancelled, ModelError
from vicinity_desktop.inference.devices import Device, cpu
from vicinity_desktop.inference.packing import pack_convolutions
from vicinity_desktop.inference.process import ProcessSegmenter
from vicinity_desktop.inference.runner import Runner
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.memory.teaching import SCORE_STEP
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.weights import load_network, save_model
from vicinity_desktop.progress import Monitor
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.sample import sample_slide
from vicinity_desktop.slides.slide import Slide

FORGET = Request(remember=False)
BFLOAT16 = Device(torch.device("cpu"), torch.bfloat16)


@pytest.fixture
def slide(slide_path):
    with Slide(slide_path) as opened:
        yield opened


@pytest.fixture
def segmenter(model):
    return Segmenter(model, device="cpu", float32=True)


@pytest.fixture
def reads(monkeypatch):
    counts, read = Counter(), PatchGrid.read_patches
    monkeypatch.setattr(
        PatchGrid,
        "read_patches",
        lambda grid, slide, cells, gaps=None: counts.update(cells) or read(grid, slide, cells, gaps),
    )
    return counts


def outlines(tiles):
    tiles = list(tiles)
    names = {name for tile in tiles for name in tile.outlines}
    return {name: shapely.normalize(shapely.MultiPolygon(list(join_tiles(tiles, name)))) for name in names}


each_design = pytest.mark.parametrize(
    "design",
    [
        {"architecture": "unet"},
        {"architecture": "unet", "encoder": "tu-edgenext_xx_small"},  # it reads its convolutions' weights
        {"architecture": "unet", "encoder": "tu-ghostnet_050"},  # its first map is taken before BatchNorm
        {"architecture": "deeplabv3", "output_stride": 8},
        {"architecture": "deeplabv3plus", "patch_size": 256},
        {"encoder": "resnet50"},
    ],
    ids=str,
)


@each_design
def test_float32_logits_match_the_plain_procedure(design):
    network = random_network(small_card(**design))
    size = network.design.patch_size
    patches = {
        cell: tissue_pixels(size, size, seed)
        for seed, cell in enumerate([(0, 0), (1, 0), (2, 1), (0, 2), (3, 3), (9, 9)])
    }
    plain = plain_logits(network, patches)
    torch.testing.assert_close(fast_logits(network, cpu(float32=True), patches), plain, atol=5e-3, rtol=1e-3)


@each_design
@pytest.mark.skipif(cpu() != BFLOAT16, reason="emulated bfloat16 is slow")
def test_bfloat16_is_about_as_exact_as_autocast(design):
    """A random network magnifies rounding, so no fixed bound would do."""
    network = random_network(small_card(**design))
    patches = {(col, 0): tissue_pixels(*[network.design.patch_size] * 2, col) for col in range(2)}
    plain = plain_logits(network, patches)
    with torch.autocast("cpu"):
        usual_error = (plain_logits(network, patches) - plain).std()
    assert (fast_logits(network, BFLOAT16, patches) - plain).std() < 1.5 * usual_error


@pytest.mark.skipif(platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_convolutions_are_packed_where_onednn_runs():
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3))
    pack_convolutions(network, cpu(float32=True))
    assert not isinstance(network[0], torch.nn.Conv2d)


def test_the_network_is_the_same_without_onednn(monkeypatch):
    network, patches = random_network(small_card()), {(col, 0): tissue_pixels(64, 64, col) for col in range(2)}
    expected = fast_logits(network, cpu(float32=True), patches)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    torch.testing.assert_close(fast_logits(network, cpu(float32=True), patches), expected, atol=5e-3, rtol=1e-3)


def test_a_patchs_result_does_not_depend_on_the_batches_before_it():
    network, patches = random_network(small_card()), np.stack([tissue_pixels(64, 64, seed) for seed in range(4)])
    runner = Runner(network, cpu())
    with runner.working():
        before, _, after = (runner.encode(patches[:count]).embeddings for count in (1, 4, 1))
    np.testing.assert_array_equal(before, after)


def test_a_model_with_a_weight_that_is_no_number_is_refused(tmp_path, tiny_model, slide):
    network = load_network(tiny_model)
    next(network.encoder.parameters()).data.view(-1)[0] = torch.nan
    broken = save_model(network, tiny_model.card, tmp_path / "broken.safetensors")
    with pytest.raises(ModelError, match=r"broken\.safetensors: some of its weights are not numbers"):
        Segmenter(broken).segment(slide)


def test_16_bits_keep_the_starter_models_labels():
    network = load_network(ModelFile.open())
    with Slide(sample_slide()) as slide:
        grid, cells = PatchGrid.over(slide, mpp=1, patch_size=256), [(3, 4), (6, 5), (8, 4)]
        patches = dict(zip(cells, grid.read_patches(slide, cells), strict=True))
    plain = plain_logits(network, patches)
    narrow = fast_logits(network, BFLOAT16, patches)
    assert (narrow.argmax(dim=1) == plain.argmax(dim=1)).float().mean() >= 0.995


def test_the_memory_holds_the_plain_procedures_result(segmenter, slide, model):
    segmenter.segment(slide)
    cells = [(col, row) for row in range(7) for col in range(10)]
    patches = dict(zip(cells, segmenter.grid(slide).read_patches(slide, cells), strict=True))
    with segmenter.open_memory(slide) as memory:
        for cell, logits, attention in two_passes(load_network(model), cells, patches.get):
            expected = logits.log_softmax(dim=0).clamp(min=-255 * SCORE_STEP).numpy()
            assert np.abs(memory.scores(cell) * -SCORE_STEP - expected).max() < 1.1 * SCORE_STEP
            assert np.mean(memory.scores(cell).argmin(axis=0) == expected.argmax(axis=0)) > 0.995
            np.testing.assert_allclose(memory.attention(cell), attention, atol=1e-3)


def test_each_patch_is_read_once_and_a_second_run_needs_no_network(segmenter, slide, model, reads):
    first = segmenter.segment(slide)
    assert len(reads) == reads.total() == 70
    again = Segmenter(model, float32=True)
    assert outlines(again.segment(slide)) == outlines(first)
    assert reads.total() == 70 and again.network.device_label is None


def test_features_that_do_not_fit_are_spilled_and_not_read_again(segmenter, slide, reads, monkeypatch):
    expected = outlines(segmenter.segment(slide))
    monkeypatch.setattr(Runner, "feature_budget", lambda _: 0)
    assert outlines(segmenter.segment(slide, FORGET)) == expected
    assert reads.total() == 2 * 70


def test_a_cancelled_run_resumes(tmp_path, segmenter, reads):
    monitor = Monitor()
    with Slide(write_slide(tmp_path / "long.tif", tissue_pixels(3000, 100))) as slide:
        with pytest.raises(Cancelled):
            segmenter.segment(slide, Request(on_tile=lambda _: monitor.cancel.set()), monitor)
        reads.clear()
        resumed = segmenter.segment(slide)
        assert 0 < reads.total() < 94
        assert outlines(resumed) == outlines(segmenter.segment(slide, FORGET))


def test_the_view_comes_first_and_changes_nothing(tmp_path, segmenter):
    arrived = []
    with Slide(write_slide(tmp_path / "long.tif", tissue_pixels(3000, 100))) as slide:
        tiles = segmenter.segment(slide, Request(view_px=lambda: (2320, 0, 2540, 100), on_tile=arrived.append))
        assert arrived[0].frame.contains(shapely.Point(2400, 50)) and not arrived[0].final
        assert outlines(tiles) == outlines(segmenter.segment(slide, FORGET))


def test_a_drawn_area_gets_the_whole_slides_outlines(segmenter, slide):
    area = shapely.box(20, 30, 150, 140)
    part, whole = outlines(segmenter.segment(slide, Request(area_px=area))), outlines(segmenter.segment(slide, FORGET))
    differing = shapely.union_all([part.get(name, shapely.Polygon()) ^ (shape & area) for name, shape in whole.items()])
    assert differing.buffer(-0.5).is_empty  # only by the rounding of vertices


def test_classes_share_their_borders_and_specks_are_gone(segmenter, slide):
    polygons = shapely.get_parts(list(outlines(segmenter.segment(slide, Request(min_area_um2=400))).values()))
    assert len(polygons) > 5 and shapely.is_valid(polygons).all()
    assert shapely.area(polygons).sum() == pytest.approx(shapely.union_all(polygons).area) == 600 * 420
    assert shapely.area(polygons).min() >= 400


def test_glass_gets_no_outline(tmp_path, segmenter):
    pixels = np.full((900, 1200, 3), GLASS, np.uint8)
    with Slide(write_slide(tmp_path / "blank.tif", pixels)) as slide:
        assert segmenter.segment(slide) == []
    pixels[300:500, 500:800] = tissue_pixels(300, 200)
    with Slide(write_slide(tmp_path / "island.tif", pixels)) as slide:
        covered = shapely.union_all(list(outlines(segmenter.segment(slide)).values()))
    assert covered.within(shapely.box(488, 288, 812, 512)) and covered.area > 0.95 * 300 * 200


@pytest.mark.parametrize(("width", "height", "mpp"), [(40, 30, 1), (65, 257, 1), (531, 333, 0.37), (100, 90, 2.6)])
def test_any_size_and_resolution_is_covered(tmp_path, segmenter, width, height, mpp):
    with Slide(write_slide(tmp_path / "a.tif", tissue_pixels(width, height), mpp)) as slide:
        covered = shapely.union_all(list(outlines(segmenter.segment(slide)).values()))
    assert covered.equals(shapely.box(0, 0, width, height))


def test_a_separate_process_gives_the_same_result_and_can_be_cancelled(model, slide):
    apart, arrived, cancelled = ProcessSegmenter(model, device="cpu"), [], threading.Event()
    try:
        with pytest.raises(Cancelled):
            apart.segment(
                slide, FORGET, Monitor(lambda now: now.stage == "Segmenting" and cancelled.set(), cancel=cancelled)
            )
        tiles = apart.segment(slide, Request(on_tile=arrived.append))
    finally:
        apart.close()
    assert (
        outlines(tiles)
        == outlines({tile.frame: tile for tile in arrived}.values())
        == outlines(Segmenter(model, device="cpu").segment(slide, FORGET))
    )
    assert apart.network.device_label == "CPU"
