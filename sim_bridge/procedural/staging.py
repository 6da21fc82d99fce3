"""Renders frames with staged objects: each is ray-cast alone, and composited into the town's frame by depth.

Shapes: S candidate spots, h and w of an object's window in the image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from scenemill.config.staging import StagedObject, StageSurface
from scenemill.core.camera import CameraRanges
from scenemill.core.frame import Annotation, Frame
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES
from sim_bridge.procedural.models import people, vehicles
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED
from sim_bridge.procedural.raycast import LabelledScene, Raycaster, compute_camera_boxes, compute_ray_components
from sim_bridge.procedural.road_network import Polyline, Pose, RoadNetwork
from sim_bridge.procedural.road_types import ModelFactory
from sim_bridge.procedural.town import VARIANT_COUNT, PlacedObject, Town, compute_model_size, get_model_variant
from sim_bridge.procedural.viewpoints import Viewpoint, sample_viewpoint

_MAX_RENDERED_VIEWPOINTS = 12
_ROAD = SOURCE_CLASSES.index("road")
_MAX_ROAD_ATTEMPTS = 5
_MAX_VIEWPOINT_SAMPLES = 100
_MAX_SPOT_ATTEMPTS = 16
_MIN_VISIBLE_FRACTION = 0.6
_MIN_DEPTH_M = 1.5
_MIN_SIDEWALK_WIDTH_M = 0.9
_CROSSING_CLASSES = ("person", "rider", "bicycle")
"""On a crossing, these move along it. Other classes drive over it."""


def find_stage_spots(network: RoadNetwork, surface: StageSurface) -> np.ndarray:
    """Return the (S, 4) poses on `surface`."""
    if surface == "crossing":
        lines = [Polyline(np.linspace(line.points_N3[0], line.points_N3[-1], 17)[2:-2]) for line in network.crossings]
    elif surface == "sidewalk":
        strips = network.get_strips("sidewalk")
        lines = [s.center for s in strips if s.interpolate_width(s.center.length / 2) > _MIN_SIDEWALK_WIDTH_M]
    else:
        lines = [strip.center for strip in network.get_strips("driving", "biking", "tram")]
    return np.concatenate([np.empty((0, 4)), *(np.column_stack([line.points_N3, line.headings_N]) for line in lines)])


@dataclass
class _StagedFrame:
    frame: Frame
    viewpoint: Viewpoint
    footprints: list[shapely.Polygon]
    """One for each staged object so far."""
    next_instance_id: int


class TownStager:
    def __init__(
        self, town: Town, raycaster: Raycaster, stage: Sequence[StagedObject], min_road_fraction: float
    ) -> None:
        self._min_road_fraction = min_road_fraction
        self._town = town
        self._raycaster = raycaster
        self._spots_S4 = {entry.where: find_stage_spots(town.network, entry.where) for entry in stage}

    def render_frame(
        self, entries: Sequence[StagedObject], size: Size, ranges: CameraRanges, rng: np.random.Generator
    ) -> tuple[Frame, int]:
        """Return the frame, and the number of `entries` for which no position was found."""
        placeable_entries = [entry for entry in entries if len(self._spots_S4[entry.where])]
        attempts = []
        for _ in range(_MAX_RENDERED_VIEWPOINTS):
            viewpoint = self._sample_viewpoint(placeable_entries, size, ranges, rng)
            frame = self._raycaster.render_frame(viewpoint)
            staged = _StagedFrame(frame, viewpoint, [], len(self._town.objects) + 1)
            placed_count = sum(self._try_stage(staged, entry, rng) for entry in placeable_entries)
            road_fraction = np.count_nonzero(staged.frame.semantic_HW == _ROAD) / math.prod(size)
            attempts.append((placed_count, road_fraction, staged.frame))
            # The camera's ranges can exclude the road, so fewer attempts are spent on it.
            is_road_accepted = road_fraction >= self._min_road_fraction or len(attempts) >= _MAX_ROAD_ATTEMPTS
            if placed_count == len(placeable_entries) and is_road_accepted:
                break
        placed_count, _, frame = max(attempts, key=lambda attempt: attempt[:2])
        return frame, len(entries) - placed_count

    def _sample_viewpoint(
        self, entries: Sequence[StagedObject], size: Size, ranges: CameraRanges, rng: np.random.Generator
    ) -> Viewpoint:
        """Prefer a viewpoint that has a spot in view for every entry."""
        for _ in range(_MAX_VIEWPOINT_SAMPLES):
            viewpoint = sample_viewpoint(self._town, size, ranges, rng)
            if all(len(self._select_spots(entry, viewpoint, half_length=0)[0]) for entry in entries):
                break
        return viewpoint

    def _select_spots(
        self, entry: StagedObject, viewpoint: Viewpoint, half_length: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (S, 4) spots in view and in range, and the (S, 2) pixels and (S,) depths 1 m above them."""
        spots_S4 = self._spots_S4[entry.where]
        points_S3 = viewpoint.transform_to_camera(np.add(spots_S4[:, :3], (0, 0, 1)))
        pixels_S2 = viewpoint.camera.project_points(points_S3)
        min_distance, max_distance = entry.distance
        is_selected_S = (points_S3[:, 2] > min_distance) & (points_S3[:, 2] < max_distance + half_length)
        is_selected_S &= ((pixels_S2 >= 0) & (pixels_S2 < viewpoint.size)).all(axis=1)
        return spots_S4[is_selected_S], pixels_S2[is_selected_S].astype(int), points_S3[is_selected_S, 2]

    def _try_stage(self, staged: _StagedFrame, entry: StagedObject, rng: np.random.Generator) -> bool:
        model = get_model_variant(self._get_factory(entry), int(rng.integers(VARIANT_COUNT)))
        length, width, _ = compute_model_size(model)
        spots_S4, pixels_S2, depths_S = self._select_spots(entry, staged.viewpoint, length / 2)
        assert staged.frame.depth_HW is not None
        spots_S4 = spots_S4[staged.frame.depth_HW[pixels_S2[:, 1], pixels_S2[:, 0]] > depths_S]
        for spot_4 in rng.permutation(spots_S4)[:_MAX_SPOT_ATTEMPTS]:
            pose = _sample_pose(Pose(*spot_4), entry, width, rng)
            corners = [
                pose.apply_offset(x * length / 2, y * width / 2)[:2] for x, y in ((1, 1), (1, -1), (-1, -1), (-1, 1))
            ]
            footprint = shapely.Polygon(corners).buffer(0.15, 1)
            if (
                self._town.occupancy.try_reserve(pose, length + 0.6, width + 0.6, OCCUPIED | BUILDING, set_flags=0)
                and not any(footprint.intersects(other) for other in staged.footprints)
                and self._try_composite(staged, [PlacedObject(*part, pose, 1.0) for part in model], entry)
            ):
                staged.footprints.append(footprint)
                return True
        return False

    def _get_factory(self, entry: StagedObject) -> ModelFactory:
        road_type = self._town.parameters.road_type
        is_parked = entry.where == "sidewalk"
        return {
            "person": people.make_pedestrian,
            "rider": people.make_cyclist,
            "bicycle": people.make_bicycle if is_parked else people.make_cyclist,
            "motorcycle": people.make_motorcycle if is_parked else people.make_motorcyclist,
            "car": road_type.make_car,
            "truck": road_type.make_truck,
            "bus": road_type.make_bus,
            "train": vehicles.make_tram,
        }[entry.class_name]

    def _try_composite(self, staged: _StagedFrame, parts: list[PlacedObject], entry: StagedObject) -> bool:
        """Draw `parts` if the one of the entry's class is visible and in range, and they cover no staged object."""
        frame, viewpoint = staged.frame, staged.viewpoint
        assert frame.semantic_HW is not None and frame.instance_HW is not None
        assert frame.depth_HW is not None and frame.markings_HW is not None
        meshes = [part.world_mesh for part in parts]
        points_V3 = viewpoint.transform_to_camera(np.concatenate([mesh.vertices_V3 for mesh in meshes]))
        pixels_V2 = viewpoint.camera.project_points(points_V3)
        start_2, stop_2 = np.floor(pixels_V2.min(axis=0)).astype(int), np.ceil(pixels_V2.max(axis=0)).astype(int)
        if points_V3[:, 2].min() < _MIN_DEPTH_M or math.prod(stop_2 - start_2) > 3 * math.prod(frame.size):
            return False
        # The window extends beyond the image, so that truncation lowers the visible fraction as occlusion does.
        columns_w, rows_h = np.arange(start_2[0], stop_2[0]), np.arange(start_2[1], stop_2[1])
        instance_ids = range(staged.next_instance_id, staged.next_instance_id + len(parts))
        scene = LabelledScene(
            [
                (part.class_name, instance_id, mesh)
                for part, instance_id, mesh in zip(parts, instance_ids, meshes, strict=True)
            ]
        )
        columns_w6, rows_h6 = compute_ray_components(viewpoint, columns_w, rows_h)
        labels_hw, depth_hw = scene.cast_rays(rows_h6[:, None] + columns_w6)

        is_inside_hw = ((rows_h >= 0) & (rows_h < frame.size.height))[:, None] & (
            (columns_w >= 0) & (columns_w < frame.size.width)
        )
        window = np.ix_(rows_h.clip(0, frame.size.height - 1), columns_w.clip(0, frame.size.width - 1))
        is_visible_hw = is_inside_hw & (depth_hw < frame.depth_HW[window])
        if (frame.instance_HW[window][is_visible_hw] > len(self._town.objects)).any():
            return False
        annotations = {}
        for part, instance_id, box3d in zip(parts, instance_ids, compute_camera_boxes(parts, viewpoint), strict=True):
            is_part_hw = labels_hw >> 8 == instance_id
            visible_depths = depth_hw[is_part_hw & is_visible_hw]
            visible_fraction = len(visible_depths) / max(1, int(is_part_hw.sum()))
            if part.class_name == entry.class_name and not (
                visible_fraction >= _MIN_VISIBLE_FRACTION
                and entry.distance[0] + 0.01 < np.median(visible_depths) < entry.distance[1] - 0.01
            ):
                return False
            annotations[instance_id] = Annotation(part.class_name, box3d, round(float(visible_fraction), 2))

        rows, columns = np.nonzero(is_visible_hw)
        pixels = rows_h[rows], columns_w[columns]
        frame.semantic_HW[pixels] = labels_hw[is_visible_hw] & 255
        frame.instance_HW[pixels] = labels_hw[is_visible_hw] >> 8
        frame.depth_HW[pixels] = depth_hw[is_visible_hw]
        frame.markings_HW[pixels] = False
        staged.frame = replace(frame, objects={**frame.objects, **annotations})
        staged.next_instance_id = instance_ids.stop
        return True


def _sample_pose(spot: Pose, entry: StagedObject, width: float, rng: np.random.Generator) -> Pose:
    turn = rng.normal(0, 0.03 if width > 1.2 else 0.15)
    if entry.where == "road":
        lateral_offset = rng.uniform(-1, 1) * max(0.15, 1.3 - width / 1.6)
        if entry.class_name == "person":
            turn = rng.uniform(0, 2 * np.pi)
    else:
        lateral_offset = rng.uniform(-1, 1) * (0.25 if entry.where == "sidewalk" else 1)
        turn += rng.choice([0, np.pi])
        if entry.where == "crossing" and entry.class_name not in _CROSSING_CLASSES:
            turn += np.pi / 2
    return spot.apply_offset(rng.uniform(-0.5, 0.5), lateral_offset, turn)
