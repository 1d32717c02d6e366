"""Times `vicinity segment` on inputs that are not a plain pyramid.

python -m benchmarks.awkward SCRATCH_FOLDER [--tissue SLIDE] [--only NAME...]
"""

import math

from benchmarks import slides, speed
from benchmarks.speed import PATCH_PX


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
        "strip": ((options.patches // 24 * PATCH_PX, 24 * PATCH_PX), {}),
    }
    for name in options.only or [*cases][:-1]:
        size, how = cases[name]
        path = slides.write_slide(options.folder / f"{name}-{options.patches}.tif", size, source=options.tissue, **how)
        patches, seconds, peak = speed.command(path, model)
        print(
            f"{name}: {patches} patches in {seconds:.1f} s, {patches / seconds:.1f} a second, {peak:.2f} GB", flush=True
        )


if __name__ == "__main__":
    main()
