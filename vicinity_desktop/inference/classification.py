"""A slide's class by NATMIL, and which tiles it rests on."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.errors import ModelError
from vicinity_desktop.files import csv_bytes
from vicinity_desktop.inference.bags import Bag, bag_of
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.networks.classifier_card import ClassifierFile
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.slide import Slide

if TYPE_CHECKING:
    from vicinity_desktop.networks.natmil import Natmil

_IMPORTANT_EVIDENCE, _IMPORTANT_TILES = 0.5, 0.1


@dataclass(frozen=True, eq=False)
class Verdict:
    chances: dict[str, float]
    importance: NDArray[np.float32]
    """Rows × columns of the grid: each tile's share of the evidence for the predicted class, and NaN off the tissue."""
    grid: PatchGrid

    @property
    def predicted(self) -> str:
        return max(self.chances, key=lambda name: self.chances[name])

    def important_area_px(self) -> shapely.Geometry:
        """The tiles that hold half of the evidence, up to a tenth of all."""
        cells = np.argwhere(~np.isnan(self.importance))
        cells = cells[np.argsort(-self.importance[tuple(cells.T)], kind="stable")]
        enough = np.searchsorted(self.importance[tuple(cells.T)].cumsum(), _IMPORTANT_EVIDENCE)
        corners = cells[: 1 + min(int(enough), int(_IMPORTANT_TILES * len(cells))), ::-1]
        edges = np.hstack([corners, corners + 1]) * self.grid.patch_size
        edges = np.minimum(edges, (self.grid.width, self.grid.height) * 2) * self.grid.downsample
        return shapely.union_all(shapely.box(*edges.round().T))


def judge(network: Natmil, bag: Bag) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The chance of each class, and each tile's share of what favours the likeliest over the next."""
    import torch

    from vicinity_desktop.networks.natmil import Tiles

    with torch.inference_mode():
        logits, parts = network(Tiles.of([(bag.features, bag.cells)], network.design.neighbours, network.mean.device))
        best, second = logits[0].topk(2).indices
        evidence = (parts[:, best] - parts[:, second]).clamp(min=0) + 1e-12
    return logits[0].softmax(dim=0).cpu().numpy(), (evidence / evidence.sum()).cpu().numpy()


class Classifier:
    """Ready for any number of slides. `device` runs the encoder; NATMIL is small, and stays on the CPU."""

    def __init__(self, model: ClassifierFile, *, device: str = "auto") -> None:
        import torch

        from vicinity_desktop.networks.natmil import Natmil

        self.model, self._segmenter = model, Segmenter(model.encoder, device=device)
        self._network = Natmil(model.card.design, len(model.card.classes)).eval()
        try:
            self._network.load_state_dict({key: torch.tensor(each) for key, each in model.weights.items()})
        except RuntimeError as error:
            raise ModelError(f"{model.encoder.path}: its weights do not fit its classifier. Copy it again.") from error

    def classify(self, slide: Slide, monitor: Monitor = UNWATCHED) -> Verdict:
        bag, grid = bag_of(self._segmenter, slide, monitor), self._segmenter.grid(slide)
        chances, shares = judge(self._network, bag)
        importance = np.full(grid.shape, np.nan, np.float32)
        importance[tuple(bag.cells.T[::-1])] = shares
        return Verdict(dict(zip(self.model.card.classes, chances.tolist(), strict=True)), importance, grid)


def scores_csv(outcomes: Iterable[tuple[Path, Verdict | None]], classes: tuple[str, ...]) -> bytes:
    """A slide that could not be classified keeps its row, with no scores. Slides that share a name get their folder."""
    outcomes = list(outcomes)
    distinct = len({path.name for path, _ in outcomes}) == len(outcomes)
    rows = [
        [
            path.name if distinct else f"{path.absolute().parent.name}/{path.name}",
            *(
                [verdict.predicted, *(round(verdict.chances[name], 6) for name in classes)]
                if verdict
                else [""] * (1 + len(classes))
            ),
        ]
        for path, verdict in outcomes
    ]
    return csv_bytes([["slide", "predicted", *(f"score_{name}" for name in classes)], *rows])
