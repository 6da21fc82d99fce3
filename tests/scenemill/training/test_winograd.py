import torch
from hypothesis import given
from hypothesis import strategies as st

from scenemill.training.winograd import FrozenWinogradConv2d, WinogradConv2d, convolve_3x3


@given(st.integers(1, 4), st.integers(1, 21), st.integers(1, 21), st.integers(1, 3))
def test_values_and_gradients_match_the_native_convolution(dilation, height, width, batch_size):
    torch.manual_seed(0)
    features = torch.randn(batch_size, 5, height, width, requires_grad=True)
    weights = torch.randn(4, 5, 3, 3, requires_grad=True)
    output_gradient = torch.randn(batch_size, 4, height, width)
    outputs = convolve_3x3(features, weights, dilation), torch.conv2d(features, weights, None, 1, dilation, dilation)
    actual, expected = (
        [output, *torch.autograd.grad(output, (features, weights), output_gradient)] for output in outputs
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_wide_layer_applies_its_bias_and_trains_after_inference():
    layer = WinogradConv2d(128, 3, 3, padding=1)
    features = torch.randn(1, 128, 37, 31)
    with torch.inference_mode():
        torch.testing.assert_close(layer(features), torch.nn.Conv2d.forward(layer, features), atol=1e-4, rtol=0)
    layer(features).sum().backward()
    assert layer.bias.grad.tolist() == [37 * 31] * 3


@given(st.integers(1, 21), st.integers(1, 21), st.integers(1, 3))
def test_frozen_layer_matches_the_native_convolution(height, width, batch_size):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(5, 4, 3, padding=1)
    features = torch.randn(batch_size, 5, height, width)
    torch.testing.assert_close(FrozenWinogradConv2d(conv)(features), conv(features), atol=1e-4, rtol=0)
