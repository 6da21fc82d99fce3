import numpy as np
import torch

from downstream.teacher import TeacherModel
from scenemill.training.device import select_device

PATCH_SIDE = 12


def make_sample(seed):
    """A patch has class 1 in its left third or its top third. Only its features tell which."""
    kinds = np.random.default_rng(seed).integers(2, size=(3, 4))
    patterns = np.zeros((2, PATCH_SIDE, PATCH_SIDE), np.uint8)
    patterns[0, :, :4] = patterns[1, :4] = 1
    mask = np.block([[patterns[kind] for kind in row] for row in kinds])
    return np.dstack([200 * mask + 20] * 3), mask


def extract_features(_teacher, image):
    rows, columns = image.shape[0] // PATCH_SIDE, image.shape[1] // PATCH_SIDE
    patches = torch.tensor(image[..., 0]).float().view(rows, PATCH_SIDE, columns, PATCH_SIDE)
    return patches.transpose(1, 2).flatten(2)


def test_teacher_resolves_structures_smaller_than_a_patch(monkeypatch):
    monkeypatch.setattr("downstream.teacher.load_pretrained", lambda *args, **kwargs: torch.nn.Identity())
    monkeypatch.setattr("downstream.teacher._STEP_COUNT", 60)
    monkeypatch.setattr(TeacherModel, "_extract_features", extract_features)
    teacher = TeacherModel(2, select_device("cpu"))
    samples = list(map(make_sample, range(4)))
    teacher.fit_heads(samples, [[]], [image for image, _ in samples], seed=0)
    image, mask = make_sample(9)
    assert (teacher.predict_masks(image)[0] == mask).mean() > 0.95
