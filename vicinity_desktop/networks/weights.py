"""A network to and from its one safetensors file. No pickle is ever loaded."""

from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from vicinity_desktop.errors import ModelError
from vicinity_desktop.files import write_atomically
from vicinity_desktop.memory.familiarity import Familiar
from vicinity_desktop.networks.card import Card, ModelFile
from vicinity_desktop.networks.container import FAMILIAR, is_of_network, metadata, prefixed
from vicinity_desktop.networks.maf import MAF


def save_model(
    network: MAF, card: Card, path: Path, *, familiar: Familiar | None = None, overwrite: bool = False
) -> ModelFile:
    """Matrices and kernels are stored in 16 bits. Vectors keep 32, as variances can exceed float16's range."""
    tensors = {
        key: tensor.detach().to("cpu", torch.float16 if tensor.ndim > 1 else tensor.dtype).contiguous()
        for key, tensor in network.state_dict().items()
    }
    facts = asdict(card)
    if familiar:
        facts[FAMILIAR] = {}
        tensors |= prefixed(FAMILIAR, {key: torch.tensor(each) for key, each in vars(familiar).items()})
    write_atomically(path, safetensors.torch.save(tensors, metadata(facts)), overwrite=overwrite)
    return ModelFile.open(path)


def load_network(model: ModelFile) -> MAF:
    """In float32 on the CPU, in evaluation mode."""
    try:
        network = MAF(model.card.design, len(model.network_card.classes))
        tensors = safetensors.torch.load_file(model.path)
        network.load_state_dict({key: each for key, each in tensors.items() if is_of_network(key)})
    except (SafetensorError, OSError, RuntimeError, KeyError, ValueError) as error:
        raise ModelError(
            f"{model.path}: its weights do not fit the network it describes. Copy it again, or train it again."
        ) from error
    # A fused ReLU can turn NaN into zero, so the results might not show it.
    if not all(each.sum().isfinite() for each in network.state_dict().values()):
        raise ModelError(f"{model.path}: some of its weights are not numbers. Copy it again, or train it again.")
    return network.eval()
