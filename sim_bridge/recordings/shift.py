"""SHIFT (Sun et al., 2022): CARLA recordings, with one directory of zip archives and Scalabel boxes per view."""

import json
import math
import zipfile
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from scenemill.core.camera import Camera
from scenemill.core.frame import Frame
from scenemill.datasets.files import index_files_by_name
from sim_bridge.boxes import OrientedBox
from sim_bridge.carla_frames import decode_carla_frame
from sim_bridge.carla_tags import OLD_TAGS
from sim_bridge.recordings.raw_images import read_depth, read_tag_image
from sim_bridge.recordings.recording import (
    RecordingSource,
    drop_incomplete_frames,
    require_equal_sizes,
    wrap_parse_errors,
)
from sim_bridge.source import SourceConfig

_SOURCE_CLASSES_BY_CATEGORY = {"pedestrian": "person"} | {
    name: name for name in ("car", "truck", "bus", "motorcycle", "bicycle")
}

ImagePath = Path | zipfile.Path


class ShiftSource(RecordingSource):
    def __init__(self, config: SourceConfig, root: Path) -> None:
        self._frames: list[tuple[Path, str, ImagePath, ImagePath | None]] = []
        view_directories = {path.parent for path in root.rglob("semseg*") if path.name in ("semseg", "semseg.zip")}
        incomplete_count = 0
        for view_directory in sorted(view_directories):
            semantic_paths, depth_paths = (_index_images(view_directory, name) for name in ("semseg", "depth"))
            names, dropped_count = drop_incomplete_frames(list(semantic_paths), {view_directory / "depth": depth_paths})
            incomplete_count += dropped_count
            self._frames += [(view_directory, name, semantic_paths[name], depth_paths.get(name)) for name in names]
        frame_names = [f"{view_directory.relative_to(root)}/{name}" for view_directory, name, _, _ in self._frames]
        super().__init__(
            config, "shift", root, frame_names, "a view's directory with semseg.zip or semseg/", incomplete_count
        )
        # One view's annotations are large, and frames are ordered by view, so only one file is cached.
        self._get_annotations = lru_cache(1)(_read_annotations)

    def read_frame(self, index: int) -> Frame:
        view_directory, name, semantic_path, depth_path = self._frames[index]
        semantic_HW3 = read_tag_image(semantic_path, OLD_TAGS, has_instance_ids=False)
        depth_HW3 = None
        if depth_path:
            depth_HW3 = read_depth(depth_path)
            require_equal_sizes({str(semantic_path): semantic_HW3, str(depth_path): depth_HW3})
        camera, boxes = self._get_annotations(view_directory / "det_3d.json").get(name, (None, []))
        return decode_carla_frame(OLD_TAGS, semantic_HW3, None, depth_HW3, camera, boxes)


def _index_images(view_directory: Path, modality: str) -> dict[str, ImagePath]:
    """Return the images by VIDEO/FRAME, from an extracted directory or from a zip archive."""
    paths: dict[str, ImagePath] = {}
    archive_path = view_directory / f"{modality}.zip"
    if (view_directory / modality).is_dir():
        paths.update(index_files_by_name(view_directory / modality))
    elif archive_path.is_file():
        with wrap_parse_errors(archive_path):
            archive = zipfile.Path(archive_path)
        for name in sorted(archive.root.namelist()):
            if name.endswith(".png") and "/." not in name:
                paths[name] = archive / name
    return {
        _make_frame_name(PurePosixPath(name).parent.name, PurePosixPath(name).name): path
        for name, path in paths.items()
    }


def _make_frame_name(video_name: str, file_name: str) -> str:
    return f"{video_name}/{file_name.partition('_')[0]}"


def _read_annotations(path: Path) -> dict[str, tuple[Camera | None, list[OrientedBox]]]:
    if not path.is_file():
        return {}
    with wrap_parse_errors(path):
        return {
            _make_frame_name(frame["videoName"], frame["name"]): (
                _parse_camera(frame["intrinsics"]),
                [_parse_box(label) for label in frame["labels"] or ()],
            )
            for frame in json.loads(path.read_bytes())["frames"]
        }


def _parse_camera(intrinsics: dict[str, Any]) -> Camera:
    fx, fy = intrinsics["focal"]
    cx, cy = intrinsics["center"]
    return Camera(fx=fx, fy=fy, cx=cx, cy=cy)


def _parse_box(label: dict[str, Any]) -> OrientedBox:
    box = label["box3d"]
    height, width, length = box["dimension"]
    class_name = _SOURCE_CLASSES_BY_CATEGORY[label["category"]]
    return OrientedBox.from_yaw(
        class_name, box["location"], box["orientation"][1] - math.pi / 2, (width, height, length)
    )
