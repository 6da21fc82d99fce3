from types import SimpleNamespace

import numpy as np
import torch

from downstream.scoring import evaluate_segmenter
from downstream.segmenters import Segmenter
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.training.device import DeviceConfig


class Samples(list):
    labels = CITYSCAPES19
    read_sample = list.__getitem__


def test_minibatches_of_mixed_sizes_score_like_single_images():
    rng = np.random.default_rng(0)
    shapes = [(24, 40)] * 10 + [(48, 80), (32, 32), (24, 40)]
    samples = [
        (rng.integers(256, size=(*shape, 3), dtype="u1"), rng.integers(19, size=shape, dtype="u1")) for shape in shapes
    ]
    torch.manual_seed(0)
    segmenter = Segmenter("fpn-14", 19)
    # Batch statistics make the predictions vary with the image.
    torch.optim.swa_utils.update_bn([torch.rand(4, 3, 32, 32) * 2 - 1], segmenter)
    trainer = SimpleNamespace(
        labels=CITYSCAPES19,
        training_config=SimpleNamespace(width=32),
        device_config=DeviceConfig(torch.device("cpu"), "fp32"),
    )

    def evaluate_samples(subset):
        return evaluate_segmenter(segmenter.eval(), trainer, SimpleNamespace(images=Samples(subset)))

    confusion_CC, mious_N = evaluate_samples(samples)
    confusions, mious = zip(*(evaluate_samples([sample]) for sample in samples), strict=True)
    assert confusion_CC.any(axis=0).sum() > 3
    assert np.abs(confusion_CC - sum(confusions)).sum() <= 4  # Rounding can change the class of a pixel or two.
    np.testing.assert_allclose(mious_N, np.concatenate(mious), atol=0.05)
