import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import shapely
import timm
import torch

from tests.learning.test_learning import write_set
from tests.support import STROMA, TUMOR, propose_halves, tissue_pixels, write_regions, write_slide
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.errors import Cancelled, ModelError
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning import starting
from vicinity_desktop.learning.datasets import find_labelled_slides
from vicinity_desktop.learning.labels import UNLABELLED
from vicinity_desktop.learning.patches import PatchIndex
from vicinity_desktop.learning.recipes import Recipe, Schedule, preset
from vicinity_desktop.learning.splits import hold_out
from vicinity_desktop.learning.trainer import Trainer
from vicinity_desktop.learning.training import train
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.stain import Stain


def run(folder, recipe, name="new", **options):
    return train(recipe.survey(find_labelled_slides(folder)), folder / f"{name}.safetensors", recipe, **options)


def test_a_cancelled_run_resumes_to_the_very_same_model(tmp_path, tiny_model):
    recipe, notices = (
        Recipe(start=tiny_model, schedule=Schedule(steps=6, batch_size=4, crop_share=0.5), device="cpu"),
        [],
    )
    whole = run(write_set(tmp_path), recipe, "whole").model
    monitor = Monitor(lambda now: now.values and now.done > 0.3 and monitor.cancel.set())
    with pytest.raises(Cancelled):
        run(tmp_path, recipe, monitor=monitor)
    assert run(tmp_path, recipe, monitor=Monitor(notice=notices.append)).model.digest == whole.digest
    assert "33%" in notices[0]


def test_the_papers_preset_cross_validates_and_stops_early(tmp_path, tiny_model, monkeypatch):
    paper = preset("paper", tiny_model)
    assert (paper.design.architecture, paper.design.output_stride, paper.folds, paper.macenko) == (
        "deeplabv3",
        8,
        5,
        True,
    )
    losses, check = iter(range(1000)), Trainer.check
    monkeypatch.setattr(Trainer, "check", lambda trainer, batch: (next(losses), check(trainer, batch)[1]))
    schedule = replace(paper.schedule, patience=1)
    result = run(
        write_set(tmp_path, 6),
        replace(paper, design=tiny_model.card.design, encoder_weights=None, folds=2, schedule=schedule),
    )
    card = result.model.card
    assert card.stain_target == Stain() and card.training["stopped_early"] and card.training["steps"] <= 4
    assert card.scores["slides"] == 6 and card.scores["method"] == "2-fold cross-validation by group"


def test_macenko_gives_training_and_inference_the_same_pixels(tmp_path, model):
    (labelled,) = find_labelled_slides(write_set(tmp_path, 1))
    card = replace(model.card, stain="macenko", stain_target=Stain())
    index, segmenter = (
        PatchIndex([labelled], labelled.labels.names, card, UNWATCHED),
        Segmenter(replace(model, card=card)),
    )
    with Slide(labelled.path, mpp=1) as slide, segmenter.open_memory(slide) as memory:
        (seen,) = segmenter.reader(slide, segmenter.layout(slide, memory, UNWATCHED), memory)([index.patches[4].cell])
        assert np.abs(seen.astype(int) - slide.read(64, 64, 64, 64)).mean() > 3
    np.testing.assert_array_equal(index.whole_patch(4)[..., :3], seen)


def test_one_slide_is_split_into_areas_that_share_no_label(tmp_path, tiny_model):
    recipe, notices = Recipe(start=tiny_model, schedule=Schedule(steps=2, batch_size=2)), []
    survey = recipe.survey(find_labelled_slides(write_set(tmp_path, 1)))
    split = hold_out(survey.censuses, np.eye(2, dtype=bool), seed=0)
    seen, held_out = (
        part[0].slide.labels.load(survey.labels, (192, 192)).read(0, 0, 192, 192, downsample=1) != UNLABELLED
        for part in (split.seen, split.held_out)
    )
    assert (seen ^ held_out).all() and 0.1 < held_out.mean() < 0.3
    assert "areas" in run(tmp_path, recipe, monitor=Monitor(notice=notices.append)).model.card.scores["method"]
    assert "separate areas" in notices[0]


def test_the_survey_counts_files_and_stored_work_and_names_what_is_scarce(tmp_path, model):
    paths = [write_slide(tmp_path / f"{name}.tif", tissue_pixels(256, 256, seed)) for seed, name in enumerate("abc")]
    write_regions(
        tmp_path / "a.geojson", {"tumor ": shapely.box(0, 0, 128, 128), "Necrosis": shapely.box(200, 200, 216, 216)}
    )
    (tmp_path / "groups.csv").write_text("Slide;Group\nA;first\nb.tif;second\n")
    for path in paths[1:]:
        with Slide(path) as slide, Document.open(slide.fingerprint) as document:
            propose_halves(document, 256, 256)
            for tissue, left in ((TUMOR, 0), (STROMA, 128)) if path.stem == "b" else ():
                document.edit(
                    "Brush", lambda draft, t=tissue, x=left: edits.paint(draft, shapely.box(x, 0, x + 128, 64), t)
                )
    survey = Recipe(start=model).survey(find_labelled_slides(tmp_path))
    assert [census.slide.group for census in survey.censuses] == ["first", "second"]
    counts = {count.name.casefold(): count for count in survey.classes}
    assert counts["tumor"].mm2 == pytest.approx(128 * 192 / 1e6, rel=0.06) and counts["tumor"].slides == 2
    assert [counts[name].concern[:10] for name in ("tumor", "necrosis", "stroma")] == ["", "too little", "on one sli"]
    assert "'tumor' and 'Tumor'" in survey.notes()[0]


def test_an_encoder_from_the_hub_loads_by_its_own_architecture(tmp_path, model, monkeypatch):
    published = timm.create_model("test_convnext").state_dict()
    safetensors.torch.save_file(published, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_convnext"}))
    monkeypatch.setattr(starting.huggingface_hub, "hf_hub_download", lambda repository, name: tmp_path / name)
    recipe = starting.resolved(
        Recipe(start=model, design=replace(model.card.design, architecture="unet", encoder="hf-hub:lab/net"))
    )
    network = starting.network_from(recipe, replace(model.card, design=recipe.design))
    assert recipe.design.encoder == "tu-test_convnext"
    assert torch.equal(next(network.encoder.parameters()), published["stem.0.weight"])
    with pytest.raises(ModelError, match="not safetensors weights for resnet18"):
        starting.network_from(recipe, model.card)
    with pytest.raises(ModelError, match="cannot be built on 'resnet19'"):
        starting.network_from(recipe, replace(model.card, design=replace(model.card.design, encoder="resnet19")))


def test_training_runs_in_bfloat16(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    result = run(
        write_set(tmp_path, 2), Recipe(start=tiny_model, schedule=Schedule(steps=2, batch_size=2), device="cpu")
    )
    assert np.isfinite(result.model.card.training["loss"]) and result.scores.confusion.any()
