"""MAF⁺ (Ester et al. 2023) around a segmentation-models-pytorch network."""

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from vicinity_desktop.networks.attention import NeighbourhoodAttention
from vicinity_desktop.networks.card import Design

Features = dict[int, Tensor]
"""The encoder's maps, by depth; each B × channels × height × width."""

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
DEEPEST = 5
_DEPTHS_READ = {"unet": (1, 2, 3, 4, 5), "deeplabv3": (5,), "deeplabv3plus": (2, 5)}


class Fusion(nn.Module):
    """A 1×1 convolution over the deepest map and the repeated context. The context's share is one bias a patch."""

    def __init__(self, channels: int, context_size: int) -> None:
        super().__init__()
        self.of_map = nn.Conv2d(channels, channels, 1, bias=False)
        self.of_context = nn.Linear(context_size, channels, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(channels)
        # Start as the network without context.
        nn.init.dirac_(self.of_map.weight)
        nn.init.zeros_(self.of_context.weight)

    def forward(self, deepest: Tensor, context: Tensor) -> Tensor:
        return torch.relu(self.norm(self.of_map(deepest) + self.of_context(context)[..., None, None]))


class MAF(nn.Module):
    """A slide goes through in three steps: `encode` each patch, `attention` among them, `decode` each patch."""

    mean: Tensor
    std: Tensor

    def __init__(self, design: Design, class_count: int) -> None:
        super().__init__()
        self.design = design
        self.depths_read = _DEPTHS_READ[design.architecture]
        options = {} if design.architecture == "unet" else {"encoder_output_stride": design.output_stride}
        base = smp.create_model(design.architecture, design.encoder, None, classes=class_count, **options)
        channels = base.encoder.out_channels[-1]
        self.encoder: nn.Module = base.encoder
        self.embed = nn.Linear(channels, design.embedding_size)
        self.attention = NeighbourhoodAttention(design)
        self.fusion = Fusion(channels, design.embedding_size)
        self.decoder: nn.Module = base.decoder
        self.head: nn.Module = base.segmentation_head[0]  # without its upsampling, which comes after stitching
        self.helper = nn.Sequential(nn.Dropout(0.25), nn.Linear(design.embedding_size, class_count))
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(_IMAGENET_STD), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """B × size × size × RGB bytes as the encoder's input, which comes out channels-last."""
        mean, std = (each.repeat(pixels.shape[2], 1) for each in (self.mean, self.std))  # whole rows are vectorised
        return pixels.float().sub_(mean).div_(std).permute(0, 3, 1, 2)

    def encode(self, images: Tensor) -> tuple[Features, Tensor]:
        """The maps, and the average of the deepest (B × C), which `embed` takes."""
        features = dict(enumerate(self.encoder(images)[1:], start=1))
        return features, features[DEEPEST].mean(dim=(2, 3), dtype=torch.float32)

    def decode(self, features: Features, context: Tensor) -> Tensor:
        """Logits, B × classes × height × width at the decoder's stride."""
        return self.decode_fused(features | {DEEPEST: self.fusion(features[DEEPEST], context)})

    def decode_fused(self, fused: Features) -> Tensor:
        # U-Net reads the input's size and nothing else of it.
        no_image = fused[DEEPEST].new_empty(0, 0, *(side << DEEPEST for side in fused[DEEPEST].shape[2:]))
        logits: Tensor = self.head(self.decoder([fused.get(depth, no_image) for depth in range(DEEPEST + 1)]))
        return logits
