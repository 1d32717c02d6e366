import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vicinity_desktop.inference.mixing import Mixing


@pytest.mark.parametrize("target", ["nuv", "vnu"])
@given(sizes=st.tuples(*[st.integers(1, 5)] * 6), density=st.sampled_from([0.2, 0.6, 1]), seed=st.integers(0, 99))
def test_values_and_gradients_match_the_dense_einsum(target, sizes, density, seed):
    torch.manual_seed(seed)
    n, y, x, u, v, channels = sizes
    factors = [torch.ones(n), *(torch.randn(shape) * (torch.rand(shape) < density) for shape in ((u, y), (x, v)))]
    maps = torch.randn(n, y, x, channels, requires_grad=True)
    expected = torch.einsum(f"n,uy,xv,nyxc->{target}c", *factors, maps).reshape(-1, channels)
    actual = Mixing(f"n,uy,xv: nyx -> {target}", *factors)(maps.view(-1, channels))
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, maps, weights) for each in (actual, expected)))
