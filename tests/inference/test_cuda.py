"""A real GPU against the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.inference.plain import fast_logits, plain_logits
from tests.support import random_network, small_card, tissue_pixels
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.replay import Replay
from vicinity_desktop.inference.runner import Runner
from vicinity_desktop.networks.maf import MAF

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def assert_agrees_with_the_cpu(network):
    size = network.design.patch_size
    patches = {(seed % 3, seed // 3): tissue_pixels(size, size, seed) for seed in range(7)}
    plain, fast = plain_logits(network, patches), fast_logits(network, choose_device("cuda"), patches).cpu()
    assert (fast - plain).norm() < 0.03 * plain.norm()


@pytest.mark.parametrize(
    "design", [{"architecture": "unet"}, {"architecture": "deeplabv3", "output_stride": 8}, {}], ids=str
)
def test_logits_match_the_plain_procedure(design):
    assert_agrees_with_the_cpu(random_network(small_card(**design)))


def test_a_network_that_cannot_be_recorded_still_runs(monkeypatch):
    encode = MAF.encode
    monkeypatch.setattr(MAF, "encode", lambda network, images: (images.sum().item(), encode(network, images))[1])
    assert_agrees_with_the_cpu(random_network(small_card()))


def test_threads_that_share_a_recording_get_their_own_results():
    runner = Runner(random_network(small_card()), choose_device("cuda"))
    assert isinstance(runner._encoder, Replay)
    size = runner.design.patch_size
    blocks = [np.stack([tissue_pixels(size, size, 16 * n + each) for each in range(n)]) for n in range(1, 17)]

    def scores(patches):
        with runner.working():
            features, embeddings, *_ = runner.encode(patches)
            return runner.scores(features, torch.from_numpy(embeddings).cuda())[0].tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(scores, blocks * 10)) == list(map(scores, blocks)) * 10
