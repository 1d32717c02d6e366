"""Runs in TIAToolbox's own environment. Takes a traced network and a slide, and prints the seconds of the run."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from tiatoolbox.models.engine.io_config import IOSegmentorConfig
from tiatoolbox.models.engine.semantic_segmentor import SemanticSegmentor
from tiatoolbox.models.models_abc import ModelABC


class Traced(ModelABC):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.run = torch.export.load(path).module().forward  # not a submodule, since it refuses `eval`

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.run(pixels)

    @staticmethod
    def infer_batch(model: torch.nn.Module, batch_data: torch.Tensor, *, device: str) -> np.ndarray:
        with torch.inference_mode():
            return model(batch_data.to(device)).softmax(dim=1).permute(0, 2, 3, 1).cpu().numpy()

    @staticmethod
    def postproc(image: np.ndarray) -> np.ndarray:
        return image.argmax(axis=-1)


if __name__ == "__main__":
    resolution, patch = {"units": "mpp", "resolution": 1.0}, [256, 256]
    config = IOSegmentorConfig(
        input_resolutions=[resolution],
        output_resolutions=[resolution],
        patch_input_shape=patch,
        patch_output_shape=patch,
        stride_shape=patch,
        save_resolution=resolution,
    )
    segmentor = SemanticSegmentor(Traced(sys.argv[1]), batch_size=8, verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        segmentor.run(
            [Path(sys.argv[2])],
            ioconfig=config,
            patch_mode=False,
            save_dir=Path(folder, "out"),
            output_type="zarr",
            auto_get_mask=False,
        )
        print(time.perf_counter() - began)
