"""Synscapes (Wrenninge and Unger, 2018): img/class, img/instance, img/depth and meta."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from scenemill.core.camera import Camera
from scenemill.core.frame import Annotation, Frame
from scenemill.core.images import validate_pixel_count
from scenemill.core.masks import read_mask
from scenemill.core.size import Size
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES
from scenemill.datasets.files import IMAGE_EXTENSIONS, index_files_by_name
from scenemill.datasets.mask_encodings import CITYSCAPES_LABEL_IDS
from sim_bridge.boxes import OrientedBox, to_box3ds
from sim_bridge.recordings.raw_images import read_channels
from sim_bridge.recordings.recording import (
    RecordingSource,
    drop_incomplete_frames,
    index_frame_files,
    require_equal_sizes,
    wrap_parse_errors,
)
from sim_bridge.source import SourceConfig

_TO_CAMERA_AXES = np.array([(0, -1, 0), (0, 0, -1), (1, 0, 0)], float)
"""Maps (forward, left, up) to (right, down, forward)."""
_CLASS_NAMES_BY_LABEL_ID = {cityscapes_class.label_id: name for name, cityscapes_class in CITYSCAPES.items()}


class SynscapesSource(RecordingSource):
    class_names = tuple(CITYSCAPES)

    def __init__(self, config: SourceConfig, root: Path) -> None:
        self._mask_paths = index_files_by_name(root / "img/class")
        files_by_directory = {
            root / name: index_frame_files(root / name, extensions)
            for name, extensions in (("img/instance", IMAGE_EXTENSIONS), ("img/depth", (".exr",)), ("meta", (".json",)))
        }
        all_names = sorted(self._mask_paths, key=lambda name: name.zfill(20))
        frame_names, incomplete_count = drop_incomplete_frames(all_names, files_by_directory)
        super().__init__(config, "synscapes", root, frame_names, "PNGs in img/class/", incomplete_count)
        self._instance_paths, self._depth_paths, self._metadata_paths = (
            [files.get(name) for name in frame_names] for files in files_by_directory.values()
        )

    def read_frame(self, index: int) -> Frame:
        mask_path = self._mask_paths[self.frame_names[index]]
        semantic_HW = read_mask(mask_path, CITYSCAPES_LABEL_IDS)
        instance_HW = None
        if instance_path := self._instance_paths[index]:
            instance_HW = read_channels(instance_path).astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
            require_equal_sizes({mask_path: semantic_HW, instance_path: instance_HW})
        depth_HW = None
        if depth_path := self._depth_paths[index]:
            depth_HW = _read_exr(depth_path)
            require_equal_sizes({mask_path: semantic_HW, depth_path: depth_HW})
            depth_HW[(semantic_HW == SOURCE_CLASSES.index("sky")) | ~(depth_HW > 0)] = np.inf
        size = Size.from_array(semantic_HW)
        metadata_path = self._metadata_paths[index]
        if not metadata_path:
            return Frame(size, semantic_HW, instance_HW, depth_HW)
        with wrap_parse_errors(metadata_path):
            metadata = json.loads(metadata_path.read_bytes())
            camera = _parse_camera(metadata["camera"], size)
            return Frame(size, semantic_HW, instance_HW, depth_HW, camera, _parse_annotations(metadata))


def _read_exr(path: Path) -> np.ndarray:
    import OpenEXR

    with wrap_parse_errors(path), OpenEXR.File(str(path), header_only=True) as image:
        for part in image.parts:
            first_corner, last_corner = part.header["dataWindow"]
            validate_pixel_count(Size(*(last_corner.astype(int) - first_corner + 1).tolist()), path)
    with wrap_parse_errors(path), OpenEXR.File(str(path), separate_channels=True) as image:
        channels = image.channels()
        return np.array(channels["Z" if len(channels) > 1 else min(channels)].pixels, np.float32)


def _parse_camera(camera: dict[str, Any], size: Size) -> Camera:
    intrinsics = camera["intrinsic"]
    scale = size.width / intrinsics["resx"]
    return Camera(
        fx=intrinsics["fx"] * scale,
        fy=intrinsics["fy"] * scale,
        cx=intrinsics["u0"] * scale,
        cy=intrinsics["v0"] * scale,
        height=camera["extrinsic"]["z"],
    )


def _parse_annotations(metadata: dict[str, Any]) -> dict[int, Annotation]:
    extrinsics = metadata["camera"]["extrinsic"]
    instances = metadata["instance"]
    # The angles look like radians, but a real record's 3D box projects onto its 2D box only if they are degrees.
    rotation = Rotation.from_euler("ZYX", [extrinsics[name] for name in ("yaw", "pitch", "roll")], degrees=True)
    to_camera_33 = _TO_CAMERA_AXES @ rotation.as_matrix().T
    boxes = {}
    for instance_id, raw_box in instances["bbox3d"].items():
        edges_33 = np.array([raw_box["y"], raw_box["z"], raw_box["x"]])
        size_3 = np.linalg.norm(edges_33, axis=1)
        class_name = _CLASS_NAMES_BY_LABEL_ID.get(instances["class"][instance_id])
        if class_name and size_3.all():
            camera_location = [extrinsics[axis] for axis in "xyz"]
            center_3 = to_camera_33 @ (raw_box["origin"] + edges_33.sum(axis=0) / 2 - camera_location)
            down_3 = -to_camera_33 @ edges_33[1] / size_3[1]
            forward_3 = to_camera_33 @ edges_33[2] / size_3[2]
            axes_33 = np.stack([np.cross(down_3, forward_3), down_3, forward_3], axis=1)
            boxes[instance_id] = OrientedBox(class_name, center_3, axes_33, size_3)
    annotations = {}
    for (instance_id, box), box3d in zip(boxes.items(), to_box3ds(list(boxes.values())), strict=True):
        visible_fraction = round(float(np.clip(1 - instances["occluded"][instance_id], 0, 1)), 3)
        annotations[int(instance_id)] = Annotation(box.class_name, box3d, visible=visible_fraction)
    return annotations
