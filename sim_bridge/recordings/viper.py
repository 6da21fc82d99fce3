"""VIPER (Richter, Hayder and Koltun, 2017): cls and inst. Its box files are too loosely documented to read."""

from pathlib import Path

import numpy as np

from scenemill.core.frame import Frame
from scenemill.core.images import open_image
from scenemill.core.labels import IGNORE
from scenemill.core.masks import MaskEncoding, decode_mask_values
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.datasets.files import index_files_by_name
from scenemill.errors import InputError
from sim_bridge.recordings.raw_images import read_channels
from sim_bridge.recordings.recording import (
    RecordingSource,
    drop_incomplete_frames,
    index_frame_files,
    require_equal_sizes,
)
from sim_bridge.source import SourceConfig

VIPER_IDS = {
    "sky": (2,),
    "road": (3,),
    "sidewalk": (4,),
    "rail track": (5,),
    "terrain": (6,),
    "vegetation": (7, 8),
    "building": (9,),
    "fence": (11,),
    "traffic light": (13,),
    "traffic sign": (14,),
    # VIPER's "infrastructure" mixes poles with bridges and other structures, so it cannot map to pole.
    "static": (10, 12, 16, 17, 19),
    "dynamic": (15, 18, 21, 28, 30, 31),
    "person": (20,),
    "bicycle": (22,),
    "motorcycle": (23,),
    "car": (24, 25),
    "bus": (26,),
    "truck": (27,),
    "train": (29,),
}
_MASK_ENCODING = MaskEncoding(
    "VIPER's classes",
    {0: IGNORE, 1: IGNORE}
    | {value: SOURCE_CLASSES.index(name) for name, values in VIPER_IDS.items() for value in values},
    colors={},
    remedy="download the frame again",
)


class ViperSource(RecordingSource):
    class_names = tuple(VIPER_IDS)

    def __init__(self, config: SourceConfig, root: Path) -> None:
        split_directories = [root] if (root / "cls").is_dir() else sorted(path.parent for path in root.glob("*/cls"))
        self._paths: list[tuple[Path, Path | None]] = []
        incomplete_count = 0
        for split_directory in split_directories:
            mask_paths = index_files_by_name(split_directory / "cls")
            instance_paths = index_frame_files(split_directory / "inst")
            names, dropped_count = drop_incomplete_frames(list(mask_paths), {split_directory / "inst": instance_paths})
            incomplete_count += dropped_count
            self._paths += [(mask_paths[name], instance_paths.get(name)) for name in names]
        frame_names = [str(mask_path.relative_to(root)) for mask_path, _ in self._paths]
        super().__init__(config, "viper", root, frame_names, "PNGs in cls/", incomplete_count)

    def read_frame(self, index: int) -> Frame:
        mask_path, instance_path = self._paths[index]
        with open_image(mask_path) as image:
            if image.mode not in ("L", "P") or image.format == "JPEG":
                raise InputError(f"{mask_path}: is not an indexed 8-bit PNG; use VIPER's original cls files")
            values_HW = np.asarray(image)
        instance_HW = None
        if instance_path:
            image_HW3 = read_channels(instance_path).astype(np.int32)
            require_equal_sizes({mask_path: values_HW, instance_path: image_HW3})
            # The id includes VIPER's class, because cars and vans map to the same source class.
            instance_HW = (image_HW3 @ np.array([1 << 16, 1 << 8, 1], np.int32)) * image_HW3[..., 1:].any(axis=2)
        return Frame(Size.from_array(values_HW), decode_mask_values(values_HW, _MASK_ENCODING, mask_path), instance_HW)
