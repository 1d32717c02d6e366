"""Convolutions as oneDNN runs them fastest: weights laid out once, and the sum and ReLU done in the same pass."""

from functools import cache

import torch
from torch import Tensor, nn

from vicinity_desktop.inference.devices import Device


class _Packed(nn.Module):
    """The best layout depends on the input and on the thread's cores, so it is made on meeting the largest input.

    The bias keeps float32. Its rounding would shift a whole map.
    """

    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self._form = conv.padding, conv.stride, conv.dilation, conv.groups
        self._bias = None if conv.bias is None else conv.bias.detach()
        self.can_add = conv.bias is None or conv.bias.dtype == dtype  # torch checks the bias's type only with a sum
        self._layout = 0, conv.weight.detach().to(dtype, memory_format=torch.channels_last)

    def forward(self, maps: Tensor, shortcut: Tensor | None = None, *, then: str = "none") -> Tensor:
        size, weight = self._layout
        if maps.numel() > size:
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight.to_dense(), *self._form, maps.shape)
            self._layout = maps.numel(), weight
        conv, ops = (maps, weight, self._bias, *self._form), torch.ops.mkldnn
        result: Tensor = (
            ops._convolution_pointwise.default(*conv, then, [], "")
            if shortcut is None
            else ops._convolution_pointwise_.binary(shortcut, *conv, "add", None, then, [], "")
        )
        return result


def rectified(conv: nn.Module, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """The ReLU of a convolution's result plus the shortcut, which it may overwrite."""
    if isinstance(conv, _Packed) and (shortcut is None or conv.can_add):
        return conv.forward(maps, shortcut, then="relu")
    result: Tensor = conv(maps)
    return (result if shortcut is None else result.add_(shortcut)).relu_()


@cache
def _can_pack(dtype: torch.dtype) -> bool:
    """Tried, since it depends on the processor and on operators that are private to torch."""
    conv, maps = nn.Conv2d(16, 16, 1, device="meta"), torch.ones(1, 4, 4, 16, dtype=dtype).permute(0, 3, 1, 2)
    conv.weight, conv.bias = nn.Parameter(torch.ones(16, 16, 1, 1)), nn.Parameter(torch.ones(16))
    try:
        return bool((rectified(_Packed(conv, dtype), maps) == 17).all())
    except RuntimeError:
        return False


def pack_convolutions(network: nn.Module, device: Device) -> None:
    """Swap those that oneDNN can run on this device. They can then only be called: their attributes are gone."""
    if device.is_gpu or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return
    if torch.ops.mkldnn._is_mkldnn_acl_supported() or not _can_pack(device.dtype):  # Arm's kernels do not fuse
        return
    for name, conv in list(network.named_modules()):
        if type(conv) is nn.Conv2d and conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
            network.set_submodule(name, _Packed(conv, device.dtype))
