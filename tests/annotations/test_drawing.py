import numpy as np
from shapely import box

from tests.support import NECROSIS, propose_halves
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.drawing import Look, draw


def test_no_cut_shows(document):
    document.edit("Brush", lambda draft: edits.paint(draft, box(1000, 1000, 3000, 3000), NECROSIS))
    layer = draw(document.content, Look(), 400, 400, 200, 200, downsample=4)
    assert len(np.unique(layer.reshape(-1, 4), axis=0)) == 1 and layer[0, 0, 3] > 0


def test_proposals_are_dashed_and_confirmed_regions_solid(document):
    def share_of_edge_drawn():
        return (draw(document.content, Look(fill=False), -10, 10, 20, 200, downsample=2)[..., 3].max(axis=1) > 0).mean()

    propose_halves(document)
    assert 0.4 < share_of_edge_drawn() < 0.9
    document.edit("Accept", lambda draft: edits.accept_within(draft, (0, 0, 1000, 1000)))
    assert share_of_edge_drawn() == 1


def test_a_hidden_class_is_not_drawn(document):
    propose_halves(document)
    layer = draw(document.content, Look(hidden=frozenset({"Tumor"})), 0, 0, 400, 300, downsample=10)
    assert not layer[:, :190].any() and layer[150, 300, 3]
