import copy

import numpy as np
import pytest
import torch

from generator.backends.unet.conditioning import (
    InputFormat,
    build_compact_input,
    build_conditioning,
    build_network_input,
    upload_conditionings,
)
from generator.backends.unet.cpu_inference import freeze_for_cpu
from generator.backends.unet.network import GeneratorUNet
from scenemill.core.label_sets import CAMVID11 as LABELS
from scenemill.core.labels import IGNORE
from scenemill.core.layout import Layout
from scenemill.training.device import DeviceConfig


@pytest.mark.parametrize(("size", "has_structure"), [("small", False), ("small", True), ("large", True)])
@torch.inference_mode()
def test_frozen_network_computes_the_same_images(size, has_structure):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    classes_R = np.array([*range(len(LABELS)), IGNORE], np.uint8)
    layouts = [Layout(rng.integers(len(classes_R), size=(32, 96), dtype=np.uint16), classes_R) for _ in range(2)]
    colors_R3 = rng.uniform(0, 255, (len(classes_R), 3))
    conditionings = [build_conditioning(layout, colors_R3, LABELS, rng, layout.size) for layout in layouts]
    tensors = upload_conditionings(conditionings, DeviceConfig(torch.device("cpu"), "fp32"))
    input_format = InputFormat(len(LABELS), has_structure)
    network = GeneratorUNet(input_format, size)
    for parameter in network.parameters():
        parameter += 0.01 * torch.randn_like(parameter)  # Biases start at zero.
    frozen_network = copy.deepcopy(network)
    freeze_for_cpu(frozen_network)
    expected = network(build_network_input(tensors, input_format, torch.float32))
    torch.testing.assert_close(frozen_network(build_compact_input(tensors, input_format)), expected, atol=1e-3, rtol=0)
