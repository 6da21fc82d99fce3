"""Directories of camera images, as written by CARLA's `save_to_disk`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from scenemill.core.camera import Camera, Vector
from scenemill.core.frame import Frame
from scenemill.core.schema import StrictModel, parse_choice
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.core.size import Size
from scenemill.datasets.files import IMAGE_EXTENSIONS
from scenemill.errors import InputError
from sim_bridge.carla_boxes import BOX_CLASSES, CarlaBox, merge_part_boxes, poses_to_matrices, to_camera_frame
from sim_bridge.carla_client.versions import parse_version
from sim_bridge.carla_frames import decode_carla_frame
from sim_bridge.carla_tags import get_tag_table
from sim_bridge.recordings.raw_images import (
    has_logarithmic_depth,
    read_depth,
    read_tag_image,
    validate_instance_channels,
)
from sim_bridge.recordings.recording import (
    RecordingSource,
    drop_incomplete_frames,
    index_frame_files,
    require_equal_sizes,
)
from sim_bridge.source import SourceConfig

_EXTENSIONS_BY_DIRECTORY = {**dict.fromkeys(("semantic", "instance", "depth"), IMAGE_EXTENSIONS), "boxes": (".json",)}
_DEPTH_SAMPLE_COUNT = 5
_BoxClass = Annotated[str, pydantic.BeforeValidator(lambda name: parse_choice(name, BOX_CLASSES))]


class _WorldPose(StrictModel):
    """A pose in CARLA's world frame."""

    location: Vector
    rotation: Vector
    """Pitch, yaw and roll, in degrees."""


class _DumpedCamera(_WorldPose):
    fov: float = pydantic.Field(gt=0, lt=180)


class _DumpedBox(_WorldPose):
    extra_input_keys = frozenset({"class_name"})

    class_name: _BoxClass = pydantic.Field(alias="class")
    extent: Vector


class _DumpedBoxes(StrictModel):
    camera: _DumpedCamera
    boxes: list[_DumpedBox]


class CarlaDumpSource(RecordingSource):
    supported_options = ("carla_version",)

    def __init__(self, config: SourceConfig, root: Path) -> None:
        version = parse_version(config.capture.carla_version or "")
        if not version:
            raise InputError(
                f"{root}: CARLA's tags changed in 0.9.14 and the files do not show which they use; "
                "state the version that recorded them, as in --carla-version 0.9.15"
            )
        self._tags = get_tag_table(version)
        semantic_files, instance_files, depth_files, boxes_files = (
            index_frame_files(root / name, extensions) for name, extensions in _EXTENSIONS_BY_DIRECTORY.items()
        )
        frame_names = sorted(semantic_files.keys() | instance_files.keys())
        all_files = semantic_files, instance_files, depth_files, boxes_files
        directories = (root / name for name in _EXTENSIONS_BY_DIRECTORY)
        frame_names, incomplete_count = drop_incomplete_frames(
            frame_names, dict(zip(directories, all_files, strict=True))
        )
        super().__init__(config, "carla-dump", root, frame_names, "PNGs in semantic/ or instance/", incomplete_count)
        self._semantic_paths, self._instance_paths, self._depth_paths, self._boxes_paths = (
            [files.get(name) for name in frame_names] for files in all_files
        )
        sampled_indices = get_evenly_spaced_indices(len(frame_names), _DEPTH_SAMPLE_COUNT)
        sampled_paths = filter(None, (self._depth_paths[index] for index in sampled_indices))
        self._has_logarithmic_depth = has_logarithmic_depth(sampled_paths)
        if self._boxes_paths[0] and not self._depth_paths[0]:
            raise InputError(
                f"{root / 'boxes'}: boxes are matched to masks through depth; add depth/, or remove boxes/"
            )

    def read_frame(self, index: int) -> Frame:
        semantic_path = self._semantic_paths[index]
        instance_path = self._instance_paths[index]
        depth_path = self._depth_paths[index]
        boxes_path = self._boxes_paths[index]
        images: dict[Path | None, np.ndarray] = {}
        if semantic_path:
            images[semantic_path] = read_tag_image(semantic_path, self._tags, has_instance_ids=False)
        if instance_path:
            images[instance_path] = read_tag_image(instance_path, self._tags, has_instance_ids=True)
        if depth_path:
            images[depth_path] = read_depth(depth_path, self._has_logarithmic_depth)
        require_equal_sizes(images)
        if semantic_path and instance_path:
            validate_instance_channels(instance_path, images[instance_path], images[semantic_path])
        semantic_HW3, instance_HW3, depth_HW3 = map(images.get, (semantic_path, instance_path, depth_path))
        if boxes_path is None or depth_HW3 is None:
            return decode_carla_frame(self._tags, semantic_HW3, instance_HW3, depth_HW3)
        dump = _DumpedBoxes.from_json(boxes_path)
        world_boxes = [
            CarlaBox.from_reported(box.class_name, box.location + box.rotation, box.extent, is_actor_box=False)
            for box in dump.boxes
        ]
        self.diagnostics["repaired boxes"] += sum(box.is_repaired for box in world_boxes)
        camera = Camera.from_fov(Size.from_array(depth_HW3), dump.camera.fov)
        camera_pose_44 = poses_to_matrices(dump.camera.location + dump.camera.rotation)[0]
        boxes = to_camera_frame(camera_pose_44, merge_part_boxes(world_boxes), camera)
        return decode_carla_frame(self._tags, semantic_HW3, instance_HW3, depth_HW3, camera, boxes)
