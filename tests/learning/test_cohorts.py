import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_cohort
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.inference.bags import Bag, bag_of
from vicinity_desktop.inference.classification import judge
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.cohorts import training
from vicinity_desktop.learning.cohorts.cohort import read_cohort
from vicinity_desktop.learning.cohorts.fitting import fit_classifier
from vicinity_desktop.networks.classifier_card import ClassifierDesign
from vicinity_desktop.networks.natmil import Natmil
from vicinity_desktop.networks.weights import load_network
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide

CELLS = np.argwhere(np.ones((9, 9)))


def arranged(clustered, rng):
    """Nine odd tiles among 81, together or apart."""
    col, row = (CELLS - rng.integers(7 if clustered else 3, size=2)).T
    odd = (col >= 0) & (col < 3) & (row >= 0) & (row < 3) if clustered else (col % 3 == 0) & (row % 3 == 0)
    assert odd.sum() == 9
    return Bag((rng.normal(0, 0.2, (81, 16)) + odd[:, None]).astype(np.float16), CELLS)


@pytest.mark.parametrize(("blocks", "separates"), [(2, True), (0, False)], ids=["NATMIL", "gated pooling"])
def test_only_neighbourhood_attention_tells_clustered_from_scattered(blocks, separates):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    bags, design = [arranged(label, rng) for label in labels], ClassifierDesign(features=16, width=64, blocks=blocks)
    network = fit_classifier(design, bags[:40], labels[:40], 2, seed=0, target=torch.device("cpu"), monitor=UNWATCHED)
    accuracy = np.mean([judge(network, bag)[0].argmax() for bag in bags[40:]] == labels[40:])
    assert accuracy > 0.95 if separates else accuracy < 0.7


@pytest.mark.parametrize("count", [1, 2, 5000])
def test_a_slide_of_any_size_is_judged(count):
    bag = Bag(np.random.default_rng(0).random((count, 16)).astype(np.float16), np.argwhere(np.ones((100, 50)))[:count])
    chances, shares = judge(Natmil(ClassifierDesign(features=16), 3).eval(), bag)
    assert chances.sum() == pytest.approx(1) and shares.sum() == pytest.approx(1, abs=1e-4) and len(shares) == count


def test_features_come_from_the_memory_of_a_segmented_slide(slide_path, model):
    with Slide(slide_path) as slide:
        encoded = bag_of(Segmenter(model, float32=True), slide)
        Segmenter(model).segment(slide)
        remembered = bag_of(segmenter := Segmenter(model), slide)
    assert segmenter.network.device_label is None and len(remembered.cells) == 70
    np.testing.assert_allclose(remembered.features, encoded.features, atol=0.1)


def test_simclr_tunes_the_last_stage_and_lowers_its_loss(tmp_path, tiny_model, brief_classifier_training):
    trained = training.train_classifier(
        write_cohort(tmp_path), tmp_path / "c.safetensors", encoder=tiny_model, folds=1, simclr_steps=25
    )
    before, after = (load_network(each).state_dict() for each in (tiny_model, trained.encoder))
    changed = {key.split(".")[2] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"layer4"} and trained.card.training["simclr_loss"][1] < trained.card.training["simclr_loss"][0]


def test_patients_and_copies_of_a_slide_stay_in_one_fold(tmp_path):
    table = write_cohort(tmp_path)
    (tmp_path / "copy.tif").write_bytes((tmp_path / "pale 0.tif").read_bytes())
    table.write_text(table.read_text() + "\ncopy,pale,")
    cases, groups = training._grouped(read_cohort(table), table, UNWATCHED)
    assert groups[-1] == groups[0] and len(set(groups)) == 3
    splits = training._folds(cases, groups, 3, 0, table)
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(7))
    assert all(not set(groups[seen]) & set(groups[held]) for seen, held in splits)


def test_a_table_is_read_as_spreadsheets_save_it(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("a.svs", "b 1.2.ome.tif", "ç.ndpi"):
        (tmp_path / "scans" / name).touch()
    rows = [
        "Cohort of 2026",
        "",
        "Label\tSLIDE\tGroup",
        "Benign\tD:\\old\\A.SVS\t1",
        "\t\t",
        "benign\tb 1.2\t2",
        "Bad\tscans/ç\t",
        "Bad\tgone\t3",
    ]
    (table := tmp_path / "labels.csv").write_text("\r\n".join([*rows, "Benign\ta\t1"]), "utf-8-sig")
    notices = []
    assert [(case.path.name[0], case.label) for case in read_cohort(table, monitor=Monitor(notice=notices.append))] == [
        ("a", "Benign"),
        ("b", "Benign"),
        ("ç", "Bad"),
    ]
    assert "line 8" in notices[-1] and "'gone'" in notices[-1]
    table.write_text("\n".join([*rows, "Bad\ta\t1"]), "utf-8")
    with pytest.raises(TrainingDataError, match="'a' on lines 4 and 9"):
        read_cohort(table)
    (tmp_path / "scans" / "b 1.2.svs").touch()
    with pytest.raises(TrainingDataError, match=r"'b 1\.2' could be"):
        read_cohort(table)


@given(
    st.lists(
        st.sampled_from(
            [b"a", b"a.svs", b",", b";", b"\n", b"\r", b'"', b"\0", b"\xff", b"/", b"..", b"nan", b"x" * 300]
        ),
        max_size=30,
    )
)
def test_any_table_gives_cases_or_a_message(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("fuzz")
    (folder / "a.svs").touch()
    (folder / "t.csv").write_bytes(b"slide,label,mpp\n" + b"".join(parts))
    with contextlib.suppress(TrainingDataError):
        assert all(case.path.is_file() and case.label for case in read_cohort(folder / "t.csv"))
