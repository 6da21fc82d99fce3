"""The pretrained detector. It misses small objects in a whole image, so it sees an enlarged window around each.

Shapes: Q detector queries.
"""

import threading
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch

from generator.objects.candidates import Candidate
from generator.objects.verification import Detection
from scenemill.core.images import resize_image
from scenemill.core.size import Size
from scenemill.core.source_classes import THINGS
from scenemill.training.backbones import use_model_hub

DETECTOR = "facebook/detr-resnet-50"
_INPUT_SIZE = Size(256, 256)
_CONTEXT_SCALE = 1.9
_MIN_MEAN_BRIGHTNESS = 100
_MAX_BRIGHTNESS_GAIN = 4
_IMAGENET_MEAN = 0.485, 0.456, 0.406
_IMAGENET_DEVIATION = 0.229, 0.224, 0.225
_MIN_SCORE = 0.5
_CENTER_BIAS = 0.012, 0.03
"""At this input size the detector's boxes lie this far to the right and below, as fractions of the window."""
_LOAD_LOCK = threading.Lock()


@torch.inference_mode()
def detect_objects(image_HW3: np.ndarray, candidate: Candidate, device: torch.device) -> list[Detection]:
    """Return the people and vehicles around `candidate`."""
    rows, columns = candidate.box
    extent_2 = np.array(candidate.outline_hw.shape[::-1])
    side = round(_CONTEXT_SCALE * extent_2.max())
    margin_2 = (side - extent_2) // 2
    translation_23 = np.column_stack([np.eye(2), margin_2 - (columns.start, rows.start)])
    window_HW3 = cv2.warpAffine(image_HW3, translation_23, (side, side), borderMode=cv2.BORDER_REPLICATE)
    # The detector misses people at dusk.
    gain = np.clip(_MIN_MEAN_BRIGHTNESS / (window_HW3.mean() + 1), 1, _MAX_BRIGHTNESS_GAIN)
    input_HW3 = np.minimum(resize_image(window_HW3, _INPUT_SIZE) * gain / 255, 1)
    input_3HW = torch.from_numpy((input_HW3 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION).float().permute(2, 0, 1)
    with _LOAD_LOCK:
        network = _load_network(device)
    output = network(pixel_values=input_3HW[None].to(device))
    scores_Q, classes_Q = output.logits[0].softmax(-1)[:, :-1].max(-1)  # The last class is "no object".
    centers_Q2, extents_Q2 = np.split(output.pred_boxes[0].cpu().numpy() * side, 2, axis=1)
    centers_Q2 = centers_Q2 - np.multiply(_CENTER_BIAS, side) - margin_2
    boxes_Q4 = np.hstack([centers_Q2 - extents_Q2 / 2, centers_Q2 + extents_Q2 / 2])
    names_Q = [network.config.id2label[class_index] for class_index in classes_Q.tolist()]
    detections = map(Detection, names_Q, scores_Q.tolist(), boxes_Q4)
    return [detection for detection in detections if detection.class_name in THINGS and detection.score >= _MIN_SCORE]


@cache
def _load_network(device: torch.device) -> Any:
    from transformers import DetrForObjectDetection  # Takes seconds to import.
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    with use_model_hub(DETECTOR):
        network: torch.nn.Module = DetrForObjectDetection.from_pretrained(DETECTOR)
    return network.to(device).eval()
