import json
from dataclasses import asdict, replace

import pytest
import safetensors.torch
import torch

from tests.support import small_card
from vicinity_desktop.errors import ModelError
from vicinity_desktop.networks.attention import NeighbourhoodAttention
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.weights import load_network, save_model


def test_a_model_describes_itself_and_is_known_by_its_weights(tmp_path, model):
    network = load_network(model)
    copy = save_model(network, model.card, tmp_path / "copy.safetensors")
    assert replace(copy, path=model.path) == model and copy.card == small_card()
    network.head.bias.data += 1
    other = save_model(network, model.card, tmp_path / "other.safetensors")
    assert other.digest != model.digest


def test_pickles_damage_and_newer_formats_are_refused(tmp_path, model):
    path = tmp_path / "bad.safetensors"
    newer = {"vicinity": json.dumps({"format_version": 99})}
    for write, cause in (
        (lambda: torch.save({"a": torch.ones(1)}, path), "not a Vicinity model"),
        (lambda: path.write_bytes(model.path.read_bytes()[:-9]), "damaged"),
        (lambda: safetensors.torch.save_file({"a": torch.ones(1)}, path, newer), "newer Vicinity"),
    ):
        write()
        with pytest.raises(ModelError, match=rf"bad\.safetensors.*{cause}"):
            ModelFile.open(path)


def test_the_starter_model_is_small_and_knows_the_promised_classes():
    starter = ModelFile.open()
    names = [tissue.name for tissue in starter.card.tissue_classes]
    assert names == ["Tumor", "Stroma", "Immune cells", "Necrosis", "Normal epithelium", "Adipose"]
    assert starter.path.stat().st_size <= 40e6


@pytest.mark.parametrize("position", ["learned", "sinusoidal", "none"])
def test_attention_skips_the_centre_and_absent_slots(position):
    layer = NeighbourhoodAttention(small_card(position=position).design)
    neighbours = torch.full((2, 25), -1)
    neighbours[:, 12], neighbours[0, 3], neighbours[0, 20] = 0, 1, 1
    context, attention = layer(*layer.project(torch.randn(2, 64)), neighbours)
    torch.testing.assert_close(attention[0, :, [3, 20]].sum(dim=1), torch.ones(2))
    assert torch.allclose(attention[0, :, 3], attention[0, :, 20]) == (position == "none")
    assert not context[1].any() and not attention[1].any()


def test_the_cheap_order_for_training_gives_the_same_attention():
    layer, embeddings = NeighbourhoodAttention(small_card().design), torch.randn(40, 64)
    neighbours = torch.randint(-1, 40, (3, 25))
    queries, keys, values = layer.project(embeddings)
    torch.testing.assert_close(
        layer.among(embeddings[:3], embeddings, neighbours), layer(queries[:3], keys, values, neighbours)
    )


def test_a_model_of_format_1_opens_under_its_old_name(tmp_path):
    starter = ModelFile.open()
    tensors = {key: each for key, each in safetensors.torch.load_file(starter.path).items() if "familiar" not in key}
    card = {key: value for key, value in asdict(starter.card).items() if key != "stain_target"}
    safetensors.torch.save_file(
        tensors, tmp_path / "old.safetensors", {"vicinity": json.dumps(card | {"format_version": 1})}
    )
    old = ModelFile.open(tmp_path / "old.safetensors")
    assert old.label == "deeplabv3plus-resnet18-c1803c1bc652" and old.card == starter.card
    assert torch.equal(load_network(old).head.bias, tensors["head.bias"])
