"""KITTI's object and tracking labels (Geiger, Lenz and Urtasun, 2012): boxes only, so its graphs have no masks."""

import math
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scenemill.core.camera import Camera
from scenemill.core.frame import Annotation, Frame
from scenemill.core.images import open_image
from scenemill.core.size import Size
from scenemill.datasets.files import index_files_by_name
from scenemill.errors import InputError
from sim_bridge.recordings.kitti_labels import parse_label, project_box, resolve_type, split_label, translate_box
from sim_bridge.recordings.recording import RecordingSource, wrap_parse_errors
from sim_bridge.source import SourceConfig

_KITTI_CLASSES = ("car", "truck", "train", "rider", "dynamic", "person")
_IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg")
_KITTI_FRAME_SIZE = Size(1242, 375)
"""Some drives are up to 18 pixels narrower."""
_MAX_PRINCIPAL_POINT_DEVIATION = 0.15


class _LabelledFrame(NamedTuple):
    label_path: Path
    image_stem: Path
    """The image's path without an extension."""
    lines: list[str]
    """Without `DontCare` regions."""


class KittiSource(RecordingSource):
    def __init__(self, config: SourceConfig, root: Path) -> None:
        self._frames: list[_LabelledFrame] = []
        frame_names: list[str] = []
        type_names: set[str] = set()
        directories = [path for path in (root, *root.rglob("label_*2")) if path.name in ("label_2", "label_02")]
        # NVIDIA's DIGITS and TAO name the directories `labels` and `images`.
        for directory in sorted(directories or root.rglob("labels/")):
            for name, label_path in index_files_by_name(directory, extensions=(".txt",)).items():
                with wrap_parse_errors(label_path):
                    lines = [line for line in label_path.read_text("utf-8-sig").splitlines() if line.strip()]
                    images = "images" if directory.name == "labels" else "image_2"
                    is_tracking = directory.name == "label_02"
                    lines_by_image = _group_tracking_lines(name, lines) if is_tracking else {f"{images}/{name}": lines}
                    for image_name, frame_lines in lines_by_image.items():
                        frame_lines = [line for line in frame_lines if line.split()[0].lower() != "dontcare"]
                        type_names.update(split_label(line)[0] for line in frame_lines)
                        self._frames.append(_LabelledFrame(label_path, directory.parent / image_name, frame_lines))
                        frame_names.append(image_name)
        super().__init__(config, "kitti", root, frame_names, "a label_2/, label_02/ or labels/ directory")
        self._classes_by_type = {name: resolve_type(name, config.labels) for name in sorted(type_names)}
        found_classes = list(filter(None, self._classes_by_type.values()))
        if type_names and not found_classes:
            raise InputError(
                f"{root}: none of its types ({', '.join(self._classes_by_type):.200}) is a known class; "
                "give a label set whose classes have these names and a `covers` with --labels"
            )
        self.class_names = tuple(dict.fromkeys([*_KITTI_CLASSES, *found_classes]))

    @property
    def settings(self) -> dict[str, Any]:
        """The types that only `--labels` defines are included, because another label set gives other graphs."""
        declared = {name: value for name, value in self._classes_by_type.items() if value != resolve_type(name, None)}
        return super().settings | {"masks": False} | ({"types": declared} if declared else {})

    def read_frame(self, index: int) -> Frame:
        label_path, image_stem, lines = self._frames[index]
        camera = None
        translation_3 = np.zeros(3)
        calibration_path = label_path.parent.parent / "calib" / label_path.name
        if calibration_path.is_file():
            with wrap_parse_errors(calibration_path):
                camera, translation_3 = _parse_calibration(calibration_path.read_text("utf-8-sig"))
        with wrap_parse_errors(label_path):
            labels = [parse_label(line) for line in lines]
        annotations = []
        for label in labels:
            class_name = self._classes_by_type[label.type_name]
            box3d = translate_box(label.box3d, translation_3) if label.box3d else None
            if not class_name:
                self.diagnostics[f"skipped objects of unknown type {label.type_name:.60}"] += 1
            elif label.box:
                annotations.append(Annotation(class_name, box3d, box=label.box))
            elif not box3d:
                self.diagnostics["skipped objects without a box"] += 1
            elif camera:
                annotations.append(Annotation(class_name, box3d, box=project_box(box3d, camera)))
            else:
                raise InputError(
                    f"{label_path}: a {label.type_name} has a 3D box but no 2D box; "
                    f"add {calibration_path}, from which it is computed"
                )
        size = self._get_frame_size(image_stem, camera)
        return Frame(size, camera=camera, objects=dict(enumerate(annotations, start=1)))

    def _get_frame_size(self, image_stem: Path, camera: Camera | None) -> Size:
        """Without an image, use KITTI's size unless the calibration or the boxes contradict it."""
        for extension in _IMAGE_EXTENSIONS:
            if (image_path := Path(f"{image_stem}{extension}")).is_file():
                with open_image(image_path) as image:
                    return Size(*image.size)
        size_2 = np.array(_KITTI_FRAME_SIZE)
        if camera:
            calibrated_size_2 = np.round([2 * camera.cx, 2 * camera.cy])
            if np.abs(calibrated_size_2 / size_2 - 1).max() > _MAX_PRINCIPAL_POINT_DEVIATION:
                size_2 = calibrated_size_2
        if (np.array(self._box_extent) > size_2 + 2).any():
            size_2 = np.maximum(size_2, self._box_extent)
        return Size(*size_2.astype(int).tolist())

    @cached_property
    def _box_extent(self) -> tuple[int, int]:
        """The largest right and bottom coordinates in the recording."""
        width = height = 0.0
        for label_path, _, lines in self._frames:
            with wrap_parse_errors(label_path):
                for _, numbers in map(split_label, lines):
                    width, height = max(width, numbers[5]), max(height, numbers[6])
        return math.floor(width) + 1, math.floor(height) + 1


def _group_tracking_lines(sequence_name: str, lines: list[str]) -> dict[str, list[str]]:
    """Group by image name, and strip the frame number and track id that tracking labels start with."""
    lines_by_image = defaultdict(list)
    for line in lines:
        frame_number, _, label = line.split(maxsplit=2)
        lines_by_image[f"image_02/{sequence_name}/{int(frame_number):06d}"].append(label)
    return lines_by_image


def _parse_calibration(text: str) -> tuple[Camera, np.ndarray]:
    """Return the left colour camera, and the translation to it from the reference camera, whose frame boxes use."""
    matrices = {fields[0].rstrip(":"): fields[1:] for fields in map(str.split, text.splitlines()) if fields}
    projection_34 = np.array(matrices["P2"], float).reshape(3, 4)
    (fx, _, cx, _), (_, fy, cy, _), _ = projection_34.tolist()
    return Camera(fx=fx, fy=fy, cx=cx + 0.5, cy=cy + 0.5), np.linalg.solve(projection_34[:, :3], projection_34[:, 3])
