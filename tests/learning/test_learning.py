import numpy as np
import pytest
import shapely
from PIL import Image

from tests.support import STROMA, TUMOR, smooth_noise, tissue_pixels, write_slide
from vicinity_desktop.annotations.formats.export import export_geojson
from vicinity_desktop.annotations.regions import Identity, Region, State, new_id
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.learning.datasets import find_labelled_slides
from vicinity_desktop.learning.labels import UNLABELLED, allowed_classes
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.learning.recipes import Recipe, Schedule
from vicinity_desktop.learning.splits import by_group
from vicinity_desktop.learning.training import train


def write_set(folder, count=4):
    """Dark and light tissue, told apart by their masks."""
    rows = ["image,mask,group,mpp"]
    for number in range(count):
        mask = (smooth_noise(192, 192, 64, number) > 0).astype(np.uint8)
        pixels = tissue_pixels(192, 192, number) // 8 + np.array([(200, 130, 170), (60, 20, 110)], np.uint8)[mask]
        Image.fromarray(pixels).save(folder / f"{number}.png")
        Image.fromarray(mask).save(folder / f"{number}-mask.png")
        rows.append(f"{number}.png,{number}-mask.png,patient {number // 2},1")
    (folder / "index.csv").write_text("\n".join(rows))
    (folder / "classes.csv").write_text("value,name\n0,Light\n1,Dark\n")
    return folder


def test_training_learns_new_classes_and_scores_them_on_held_out_groups(tmp_path, tiny_model):
    recipe = Recipe(
        start=tiny_model, schedule=Schedule(steps=80, batch_size=8, learning_rate=3e-3, crop_share=0), device="cpu"
    )
    result = train(recipe.survey(find_labelled_slides(write_set(tmp_path))), tmp_path / "new.safetensors", recipe)
    trained, scores = result.model, result.scores
    assert trained.card.class_names == ["Light", "Dark"] and trained.card.scores["slides"] == 2
    assert scores.mean_dice > 0.85
    assert tmp_path.name.encode() not in trained.path.read_bytes()


def test_a_group_is_never_split(tmp_path, model):
    survey = Recipe(start=model).survey(find_labelled_slides(write_set(tmp_path, 6)))
    for split in by_group(survey.censuses, 3, seed=0):
        seen, held_out = ({census.slide.group for census in part} for part in (split.seen, split.held_out))
        assert len(held_out) == 1 and len(seen - held_out) == len(seen) == 2


def test_a_table_is_read_as_a_spreadsheet_saves_it(tmp_path):
    (write_set(tmp_path, 1) / "index.csv").write_text(
        "My set\r\nImage;Mask;Group;MPP\r\n;;;\r\n0.png;0-mask.png;a;0,5\r\n", "utf-8-sig"
    )
    assert [slide.mpp for slide in find_labelled_slides(tmp_path)] == [0.5]
    (tmp_path / "index.csv").write_text("image,mask\n0.png,gone.png")
    with pytest.raises(TrainingDataError, match=r"index\.csv, line 2.*gone\.png"):
        find_labelled_slides(tmp_path)


def test_only_a_persons_classified_areas_are_labels(tmp_path):
    write_slide(tmp_path / "a.tif", tissue_pixels(100, 100))
    drawn = [
        (State.DRAWN, "Tumor", shapely.box(10, 10, 20, 20)),
        (State.ACCEPTED, "Stroma", shapely.box(0, 0, 50, 50) - shapely.box(30, 30, 40, 40)),
        (State.PROPOSED, "Tumor", shapely.box(60, 0, 100, 50)),
        (State.DRAWN, "Region*", shapely.box(0, 0, 100, 100)),
    ]
    regions = [Region(Identity(id=new_id(), state=state, class_name=name), shape) for state, name, shape in drawn]
    export_geojson(regions, [TUMOR, STROMA], tmp_path / "a.geojson")
    (slide,) = find_labelled_slides(tmp_path)
    labels = slide.labels.load(["Tumor", "Stroma"], (100, 100)).read(0, 0, 100, 100, downsample=1)
    assert labels[[15, 5, 35, 20, 80], [15, 5, 35, 80, 20]].tolist() == [0, 1, *[UNLABELLED] * 3]


def test_dice_with_a_label_that_only_excludes_a_class():
    labels, classes = ["Tumor", "Not tumor"], ["Tumor", "Stroma", "Necrosis"]
    confusion = np.array([[[80, 10, 0, 10], [20, 50, 30, 0]], [[0, 0, 0, 0], [10, 0, 0, 0]]])
    scores = Evaluation(labels, classes, allowed_classes(labels, classes, {}), confusion)
    assert scores.pooled_dice == {"Tumor": pytest.approx(160 / 210)}
    assert scores.per_slide_dice == {"Tumor": pytest.approx(0.4)}


def test_a_distinct_label_counts_against_a_model_that_lacks_it():
    labels, classes, confusion = ["Stroma", "Keratin"], ["Stroma", "Tumor"], np.array([[[50, 0, 0], [50, 0, 0]]])
    allowed = allowed_classes(labels, classes, {})
    assert Evaluation(labels, classes, allowed, confusion).mean_dice == 1
    assert Evaluation(labels, classes, allowed, confusion, np.ones(2, bool)).mean_dice == pytest.approx(2 / 3)
