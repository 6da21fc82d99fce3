import pytest
import torch

from generator.backends.unet.repetition import compute_texture_correlation


@pytest.mark.parametrize("shared_fraction", [0, 0.25, 1])
def test_correlation_is_the_shared_fraction_of_the_texture_energy(shared_fraction):
    torch.manual_seed(0)
    shared, own = torch.randn(1, 3, 64, 64), torch.randn(4, 3, 64, 64)
    images = 2 * (shared_fraction**0.5 * shared + (1 - shared_fraction) ** 0.5 * own) + torch.randn(4, 1, 1, 1)
    assert compute_texture_correlation(images).item() == pytest.approx(shared_fraction, abs=0.03)


def test_a_single_image_has_no_repetition():
    assert compute_texture_correlation(torch.rand(1, 3, 32, 32)).item() == 0
