"""The `ImageGenerator` contract. Every registered back end runs these tests."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from generator.backends.base import GenerationRequest, SampleSeed
from generator.backends.exemplars.index import Exemplars
from generator.backends.registry import BACKENDS, create_backend
from generator.style.color_statistics import compute_color_statistics
from generator.style.style import BUNDLED_DIRECTORY, Style
from scenemill.core.label_sets import CAMVID11
from scenemill.core.layout import Layout
from scenemill.core.size import Size
from scenemill.training.device import DeviceConfig

CLASSES_R = np.array([CAMVID11.names.index(name) for name in ("sky", "road", "car")], np.uint8)
# Not a multiple of any network stride, and narrower than the style's training images.
SIZE = Size(150, 70)
# Convolution kernels round differently from one minibatch size to the next.
MAX_PIXEL_DIFFERENCE = 1


def make_layout(car_left, size=SIZE):
    regions_HW = np.zeros((size.height, size.width), np.uint16)
    regions_HW[size.height // 2 :] = 1
    regions_HW[30:54, car_left : car_left + 36] = 2
    return Layout(regions_HW, CLASSES_R)


def make_requests(seed=0, attempt=0, size=SIZE):
    return [
        GenerationRequest(make_layout(10 + 20 * index, size), SampleSeed(seed, index, attempt)) for index in range(4)
    ]


def assert_same_sample(actual, expected):
    assert np.abs(actual.image_HW3.astype(int) - expected.image_HW3).max() <= MAX_PIXEL_DIFFERENCE
    assert np.array_equal(actual.layout.mask_HW, expected.layout.mask_HW)


@pytest.fixture(scope="module")
def style():
    """The bundled style with two exemplars, at a small training width for speed."""
    masks = [make_layout(car_left, Size(192, 96)).mask_HW for car_left in (20, 100)]
    samples = [(CAMVID11.palette[mask], mask) for mask in masks]
    bundled = Style.load(BUNDLED_DIRECTORY / "camvid")
    return replace(
        bundled,
        card=bundled.card.model_copy(update={"exemplars": len(samples), "width": 192}),
        color_statistics=compute_color_statistics(samples, len(CAMVID11)),
        exemplars=Exemplars.from_images(samples),
    )


@pytest.fixture(scope="module", params=list(BACKENDS))
def backend(request, style):
    return create_backend(request.param, style, DeviceConfig(torch.device("cpu"), "fp32"))


@pytest.mark.parametrize("size", [SIZE, Size(256, 128)])
def test_images_and_masks_have_the_requested_size(backend, size):
    result = backend.generate_images(make_requests(size=size))
    assert (result.images_B3HW.shape, result.images_B3HW.dtype) == ((4, 3, size.height, size.width), torch.uint8)
    assert (result.masks_BHW.shape, result.masks_BHW.dtype) == ((4, size.height, size.width), torch.uint8)


def test_minibatch_size_is_positive_for_large_images(backend):
    assert backend.get_minibatch_size(SIZE) >= backend.get_minibatch_size(Size(4096, 2048)) >= 1


def test_masks_have_the_classes_of_their_layouts(backend):
    requests = make_requests()
    for request, mask_HW in zip(requests, backend.generate_images(requests).masks_BHW.cpu().numpy(), strict=True):
        assert set(np.unique(mask_HW)) == set(CLASSES_R)
        # A back end may change outlines, but it must not move objects.
        for class_index in CLASSES_R:
            assert (mask_HW[request.layout.mask_HW == class_index] == class_index).mean() > 0.5


def test_input_layouts_are_not_modified(backend):
    requests = make_requests()
    backend.generate_images(requests)
    for request, original in zip(requests, make_requests(), strict=True):
        assert np.array_equal(request.layout.regions_HW, original.layout.regions_HW)


def test_output_is_determined_by_the_seed(backend):
    first = backend.generate_images(make_requests())
    for other_requests in (make_requests(seed=1), make_requests(attempt=1)):
        other_B3HW = backend.generate_images(other_requests).images_B3HW
        assert (other_B3HW != first.images_B3HW).flatten(1).any(dim=1).all()
    repeated = backend.generate_images(make_requests())
    assert torch.equal(repeated.images_B3HW, first.images_B3HW)
    assert torch.equal(repeated.masks_BHW, first.masks_BHW)


def test_output_is_independent_of_the_minibatch_and_of_concurrent_calls(backend):
    requests = make_requests()
    batched_images = backend.generate_images(requests).to_images()
    reversed_images = backend.generate_images(requests[::-1]).to_images()[::-1]
    with ThreadPoolExecutor(2) as executor:
        single_images = list(executor.map(lambda request: backend.generate_images([request]).to_images()[0], requests))
    for expected, from_reversed, from_single in zip(batched_images, reversed_images, single_images, strict=True):
        assert_same_sample(from_reversed, expected)
        assert_same_sample(from_single, expected)
