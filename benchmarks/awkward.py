"""Times `vicinity segment` on inputs that are not a plain pyramid.

python -m benchmarks.awkward SCRATCH_FOLDER [--tissue SLIDE] [--only NAME...]
"""

import math
from pathlib import Path

import torch

from benchmarks import slides, speed
from benchmarks.speed import PATCH_PX
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.weights import load_network, save_model
from vicinity_desktop.slides.slide import Slide


@torch.no_grad()
def noisy(model: ModelFile, path: Path) -> ModelFile:
    """With a random last layer that reads only the finest detail, and favours no class on this slide."""
    torch.manual_seed(0)
    network = load_network(model)
    network.decoder.aspp[2].weight.zero_()
    network.head.reset_parameters()
    with Slide(path) as slide:
        pixels = Segmenter(model).grid(slide).read_patches(slide, [(0, 0), (1, 1), (2, 2)])
    features, pooled = network.encode(network.normalise(torch.from_numpy(pixels)))
    spread, mean = torch.std_mean(network.decode(features, network.embed(pooled)), dim=(0, 2, 3))
    network.head.weight /= spread[:, None, None, None]
    network.head.bias.sub_(mean).div_(spread)
    return save_model(network, model.card, path.with_name("noisy.safetensors"), overwrite=True)


def main() -> None:
    parser = speed.arguments(__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.set_defaults(patches=576)
    options = speed.prepare(parser)
    model, side = speed.model_for(options), math.ceil(math.sqrt(options.patches)) * PATCH_PX

    def fragments(x: float, y: float) -> bool:
        return all(int(share * 4 * side / PATCH_PX) % 12 in (3, 4) for share in (x, y))

    cases = {
        "pyramid": ((side, side), {}),
        "biopsy": ((12 * PATCH_PX, 3 * PATCH_PX), {}),
        "no-pyramid-40x": ((2 * side, 2 * side), {"mpp": 0.25, "steps": (1,)}),
        "jpeg2000": ((side, side), {"codec": "jpeg2000"}),
        "uneven-levels": ((2 * side - 3, 2 * side - 1), {"mpp": 0.2527}),
        "fragments": ((4 * side, 4 * side), {"layout": fragments}),
        "noisy": ((side, side), {}),
        "strip": ((options.patches // 24 * PATCH_PX, 24 * PATCH_PX), {}),
    }
    for name in options.only or [*cases][:-1]:
        size, how = cases[name]
        path = slides.write_slide(options.folder / f"{name}-{options.patches}.tif", size, source=options.tissue, **how)
        patches, seconds, peak = speed.command(path, noisy(model, path) if name == "noisy" else model)
        print(
            f"{name}: {patches} patches in {seconds:.1f} s, {patches / seconds:.1f} a second, {peak:.2f} GB", flush=True
        )


if __name__ == "__main__":
    main()
