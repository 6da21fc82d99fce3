"""Placement proposals from a trained placement model. Inference always runs on the CPU, one scene at a time.

Shapes: K candidates, C classes, H and W pixels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from generator.blending import Box
from generator.insertion.model import PlacementModel
from generator.insertion.network import PlacementNetwork, SceneFeatureBatch
from generator.insertion.scene_encoding import (
    INSERTABLE_CLASSES,
    MAP_SIZE,
    SceneFeatures,
    get_surface_lookup,
    make_category_lookup,
)
from generator.layout.composition import binarize_outline
from generator.layout.heads import sample_outlines
from generator.objects.bank import ASSUMED_FOV_DEGREES
from scenemill.core.images import resize_mask
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size
from scenemill.training.checkpoint import load_weights

_CPU = torch.device("cpu")
_CANDIDATE_COUNT = 40
_MIN_SCALE = 0.06
"""Frame heights per metre. Below it objects are tiny, and a small horizon error causes a large size error."""
_MIN_CONSTRAINED_SCALE = 0.012
_LOG_SIZE_NOISE = 0.1, 0.03
"""Standard deviations of log width and log height."""
_COST_WEIGHT = 20


@dataclass(frozen=True)
class PlacementProposal:
    box: Box
    distance: float
    """In metres, assuming a typical field of view."""
    horizon: float
    cost: float
    """Of the request's constraints."""
    outline_HW: np.ndarray | None = None
    """None for a cutout, which has its own."""

    @property
    def size(self) -> Size:
        rows, columns = self.box
        return Size(columns.stop - columns.start, rows.stop - rows.start)


@dataclass(frozen=True)
class PlacementRequest:
    class_name: str
    """A key of INSERTABLE_CLASSES."""
    cost_function: Callable[[np.ndarray, np.ndarray, Sequence[PlacementProposal]], np.ndarray] | None = None
    """Maps (K, 4) boxes, (K,) distances and the previous proposals to (K,) costs; 0 if all constraints hold."""


class PlacementPredictor:
    def __init__(self, model: PlacementModel, labels: LabelSet) -> None:
        self.network = load_weights(PlacementNetwork(), model.weights).eval()
        self.category_lookup = make_category_lookup([label_class.source_name for label_class in labels.classes])
        self.surface_lookups = {name: get_surface_lookup(name, labels) for name in INSERTABLE_CLASSES}

    def estimate_perspective(self, mask_HW: np.ndarray) -> tuple[float, float]:
        """Return the horizon and the slope of `SceneEncoding`."""
        session = PlacementSession(self, mask_HW, [PlacementRequest("person")])
        return session.horizon, session.slope


class PlacementSession:
    """Decoding state for one scene. Call `predict_locations` once per request, in order, with the current mask."""

    @torch.inference_mode()
    def __init__(
        self, predictor: PlacementPredictor, mask_HW: np.ndarray, requests: Sequence[PlacementRequest]
    ) -> None:
        self.predictor = predictor
        self._requests = requests
        class_indices = [list(INSERTABLE_CLASSES).index(request.class_name) for request in requests]
        features = SceneFeatures.from_categories(cv2.LUT(mask_HW, predictor.category_lookup))
        scenes = SceneFeatureBatch.from_features([features], [class_indices], _CPU)
        self.aspect_ratios_1 = scenes.aspect_ratios_B
        token_1D, self._initial_locations_1Dhw = self._encode_map(mask_HW)
        self._tokens = [token_1D]
        self._encoding = predictor.network.encode_scenes(scenes, token_1D)
        self.horizon, self.slope = self._encoding.horizons_B.item(), self._encoding.slopes_B.item()

    @torch.inference_mode()
    def predict_locations(
        self, mask_HW: np.ndarray, previous_proposals: Sequence[PlacementProposal], rng: np.random.Generator
    ) -> "PlacementLocations":
        network = self.predictor.network
        step_index = len(previous_proposals)
        request = self._requests[step_index]
        locations_1Dhw = self._initial_locations_1Dhw
        if step_index:
            token_1D, locations_1Dhw = self._encode_map(mask_HW)
            self._tokens[step_index:] = [token_1D]
        step_1D = network.decode_steps(self._encoding, torch.stack(self._tokens[: step_index + 1], dim=1))[:, -1]

        is_surface_C = self.predictor.surface_lookups[request.class_name]
        pixels_K2 = np.argwhere(is_surface_C[resize_mask(mask_HW, MAP_SIZE)])[:, ::-1]
        logits_HW = cv2.resize(network.predict_location_logits(step_1D, locations_1Dhw)[0].numpy(), MAP_SIZE)
        scores_K = logits_HW[pixels_K2[:, 1], pixels_K2[:, 0]] + rng.gumbel(size=len(pixels_K2))
        ground_points_K2 = ((pixels_K2 + rng.random(pixels_K2.shape)) / MAP_SIZE).astype(np.float32)
        scales_K = self.slope * (ground_points_K2[:, 1] - self.horizon)
        indices_K = np.flatnonzero(scales_K > (_MIN_CONSTRAINED_SCALE if request.cost_function else _MIN_SCALE))
        indices_K = indices_K[np.argsort(-scores_K[indices_K])]
        return PlacementLocations(
            self,
            request,
            previous_proposals,
            mask_HW,
            step_1D,
            locations_1Dhw,
            ground_points_K2[indices_K],
            scales_K[indices_K],
            scores_K[indices_K],
        )

    def _encode_map(self, mask_HW: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        categories_HW = self.predictor.category_lookup[resize_mask(mask_HW, MAP_SIZE)]
        return self.predictor.network.maps(torch.from_numpy(categories_HW)[None], self.aspect_ratios_1)


@dataclass(frozen=True)
class PlacementLocations:
    """The points at which one object may touch the ground, by decreasing score.

    Its proposals are on a valid surface and entirely within the frame, and also come by decreasing score.
    """

    session: PlacementSession
    request: PlacementRequest
    previous_proposals: Sequence[PlacementProposal]
    mask_HW: np.ndarray
    step_1D: torch.Tensor
    locations_1Dhw: torch.Tensor
    ground_points_K2: np.ndarray
    """Normalized (x, y)."""
    scales_K: np.ndarray
    """Frame heights per metre."""
    scores_K: np.ndarray

    @property
    def size(self) -> Size:
        return Size.from_array(self.mask_HW)

    def propose_boxes(
        self, sizes_K2: np.ndarray, is_allowed_K: np.ndarray, rng: np.random.Generator
    ) -> Iterator[PlacementProposal]:
        """Propose an object of known size. `sizes_K2` is its width and height in pixels at every location."""
        indices_K = self._select_candidates(np.flatnonzero(is_allowed_K), rng)
        return (proposal for _, proposal in self._rank_boxes(indices_K, sizes_K2[indices_K]))

    @torch.inference_mode()
    def propose_outlines(self, rng: np.random.Generator) -> Iterator[PlacementProposal]:
        """Propose an object whose size and outline the network predicts."""
        network, aspect_ratios_1 = self.session.predictor.network, self.session.aspect_ratios_1
        indices_K = self._select_candidates(np.arange(len(self.scores_K)), rng)
        if not len(indices_K):
            return
        ground_points_K2, scales_K = (
            torch.from_numpy(array[indices_K]) for array in (self.ground_points_K2, self.scales_K)
        )
        objects_KD, log_sizes_K2 = network.embed_objects(
            self.step_1D, self.locations_1Dhw, ground_points_K2, scales_K, aspect_ratios_1
        )
        sizes_K2 = np.exp(log_sizes_K2.numpy() + rng.normal(0, _LOG_SIZE_NOISE, (len(indices_K), 2))) * self.size.height
        classes_1 = torch.tensor([list(INSERTABLE_CLASSES).index(self.request.class_name)])
        for index, proposal in self._rank_boxes(indices_K, sizes_K2):
            rows, columns = proposal.box
            box_14 = np.float32(np.divide([(columns.start, rows.start, columns.stop, rows.stop)], self.size * 2))
            logits_1KSS, hypothesis_logits_1K = network.outlines(
                objects_KD[index, None], classes_1, torch.from_numpy(box_14), aspect_ratios_1
            )
            logits_SS = sample_outlines(logits_1KSS, hypothesis_logits_1K, rng)[0]
            yield replace(proposal, outline_HW=binarize_outline(logits_SS, proposal.size))

    def _select_candidates(self, indices_K: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.request.cost_function:
            return indices_K
        # The top-scoring locations are often occupied, so add a uniform sample of the others.
        random_indices = rng.permutation(indices_K[_CANDIDATE_COUNT:])[:_CANDIDATE_COUNT]
        return np.append(indices_K[:_CANDIDATE_COUNT], random_indices)

    def _rank_boxes(self, indices_K: np.ndarray, sizes_K2: np.ndarray) -> Iterator[tuple[int, PlacementProposal]]:
        """Also yield each proposal's index into `indices_K`."""
        size = self.size
        sizes_K2 = sizes_K2.round().clip(2)
        corners_K2 = np.floor(self.ground_points_K2[indices_K] * size + (0.5, 1) - sizes_K2 * (0.5, 1))
        boxes_K4 = np.hstack([corners_K2, corners_K2 + sizes_K2]).astype(int)
        focal_length = size.width / size.height / 2 / math.tan(math.radians(ASSUMED_FOV_DEGREES / 2))
        distances_K = focal_length / self.scales_K[indices_K]
        costs_K = np.zeros(len(indices_K))
        if self.request.cost_function:
            costs_K = self.request.cost_function(boxes_K4, distances_K, self.previous_proposals)
        is_surface_C = self.session.predictor.surface_lookups[self.request.class_name]
        is_in_frame_K = np.hstack([-boxes_K4[:, :2], boxes_K4[:, 2:] - size]).max(axis=1) <= 0
        order_K = np.argsort(_COST_WEIGHT * costs_K - self.scores_K[indices_K])
        for index in order_K[is_in_frame_K[order_K]].tolist():
            left, top, right, bottom = boxes_K4[index].tolist()
            if np.count_nonzero(is_surface_C[self.mask_HW[bottom - 1, left:right]]) > 0.9 * (right - left):
                box = slice(top, bottom), slice(left, right)
                horizon = self.session.horizon * size.height
                yield index, PlacementProposal(box, float(distances_K[index]), horizon, float(costs_K[index]))
