"""The network that training begins with."""

import json
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import safetensors.torch
import segmentation_models_pytorch as smp
import timm
import torch
from safetensors import SafetensorError
from torch import Tensor

from vicinity_desktop.errors import ModelError
from vicinity_desktop.inference.devices import first_line
from vicinity_desktop.learning.labels import classes_meant
from vicinity_desktop.learning.recipes import IMAGENET, UNTRAINED, Recipe
from vicinity_desktop.networks.card import Card, ModelFile
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import load_network

_CLASS_LAYERS = ("head.", "helper.")
_HUB, _TIMM = "hf-hub:", "tu-"


def resolved(recipe: Recipe) -> Recipe:
    """With a design that can be built offline, and with weights named for an encoder that the start lacks."""
    design, weights = recipe.design or recipe.start.card.design, recipe.encoder_weights
    if (name := design.encoder.removeprefix(_TIMM)).startswith(_HUB):
        repository = name.removeprefix(_HUB)
        architecture = json.loads(_download(repository, "config.json").read_bytes()).get("architecture")
        design, weights = replace(design, encoder=f"{_TIMM}{architecture}"), weights or repository
    if weights is None and design.encoder != recipe.start.card.design.encoder:
        weights = IMAGENET
    return replace(recipe, design=design, encoder_weights=weights)


@torch.no_grad()
def network_from(recipe: Recipe, card: Card) -> MAF:
    """`recipe` is resolved."""
    design = card.design
    torch.manual_seed(recipe.schedule.seed)
    try:
        network = MAF(design, len(card.classes)).eval()
        features, pooled = network.encode(torch.zeros(1, 3, design.patch_size, design.patch_size))
        network.decode(features, network.embed(pooled))
    except Exception as error:  # each family of encoders has complaints of its own
        raise ModelError(
            f"{design.architecture} cannot be built on '{design.encoder}' ({first_line(error)[:120]}). Name an encoder "
            "of segmentation-models-pytorch, such as resnet50 or tu-convnext_tiny, or try --architecture unet."
        ) from error
    if recipe.encoder_weights is None:
        _inherit(network, card, recipe.start)
    elif recipe.encoder_weights != UNTRAINED:
        _load_encoder(network, recipe.encoder_weights)
    return network


def _inherit(network: MAF, card: Card, start: ModelFile) -> None:
    """Keep all that `start` has learnt and that fits, its classes of the same name included."""
    old, new, theirs = start.network_card.design, card.design, start.network_card
    parts = ["encoder."]
    if new.architecture == old.architecture:
        parts += ["decoder.", "fusion.", "head."]
    if (new.embedding_size, new.heads) == (old.embedding_size, old.heads):
        parts += ["embed.", "attention.", "helper."]
    known = load_network(start).state_dict()
    for key, weights in network.state_dict().items():
        if not key.startswith(tuple(parts)) or key not in known:
            continue
        if key.startswith(_CLASS_LAYERS):
            for row, name in zip(weights, card.class_names, strict=True):
                if len(same := classes_meant(name, theirs.class_names, theirs.aliases)) == 1:
                    row.copy_(known[key][same[0]])
        elif weights.shape == known[key].shape:
            weights.copy_(known[key])


def _load_encoder(network: MAF, source: str) -> None:
    encoder = network.design.encoder
    if source == IMAGENET:
        source = _imagenet_repository(encoder)
    local = Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)
    path = local if local.exists() or local.suffix == ".safetensors" else _download(source, "model.safetensors")

    def plain(key: str) -> str:  # wrappers prefix the keys and flatten their paths
        return key.removeprefix("model.").replace("_", ".")

    try:
        stored: dict[str, Tensor] = {plain(key): each for key, each in safetensors.torch.load_file(path).items()}
        for key, weights in network.encoder.state_dict().items():
            if key.endswith("num_batches_tracked"):
                weights.fill_(1)
            else:
                weights.copy_(stored[plain(key)].view_as(weights))
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise ModelError(
            f"{source}: these are not safetensors weights for {encoder} ({first_line(error)}). Name their own encoder."
        ) from error


def _imagenet_repository(encoder: str) -> str:
    if encoder.startswith(_TIMM) or encoder in ("resnet18", "resnet34", "resnet50"):
        settings = timm.models.get_pretrained_cfg(encoder.removeprefix(_TIMM))
        repository = settings and settings.hf_hub_id
    else:
        repository = smp.encoders.encoders[encoder]["pretrained_settings"].get(IMAGENET, {}).get("repo_id")
    if not repository:
        raise ModelError(f"'{encoder}' has no published ImageNet weights. Give --encoder-weights a file, or 'none'.")
    return str(repository)


def _download(repository: str, name: str) -> Path:
    """Vicinity's only use of the network."""
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # the client passes on those of its transport
        raise ModelError(
            f"{repository}: {name} cannot be fetched from Hugging Face ({first_line(error)[:120]}). "
            "Check the name and the connection, or give --encoder-weights a safetensors file."
        ) from error
