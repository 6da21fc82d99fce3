"""CARLA's two tables of semantic tags."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scenemill.core.labels import IGNORE
from scenemill.core.source_classes import SOURCE_CLASSES
from sim_bridge.carla_client.versions import Version


@dataclass(frozen=True)
class TagTable:
    class_names: tuple[str, ...]
    """Starts at tag 1; tag 0 is unlabelled."""
    has_single_vehicle_tag: bool

    @cached_property
    def class_indices(self) -> np.ndarray:
        """(256,) lookup table from tag to index in SOURCE_CLASSES. Tags that later versions add map to IGNORE."""
        class_indices = np.full(256, IGNORE, np.uint8)
        class_indices[1 : len(self.class_names) + 1] = [SOURCE_CLASSES.index(name) for name in self.class_names]
        return class_indices


OLD_TAGS = TagTable(
    (
        "building",
        "fence",
        "other",
        "person",
        "pole",
        "road line",
        "road",
        "sidewalk",
        "vegetation",
        "car",
        "wall",
        "traffic sign",
        "sky",
        "ground",
        "bridge",
        "rail track",
        "guard rail",
        "traffic light",
        "static",
        "dynamic",
        "water",
        "terrain",
    ),
    has_single_vehicle_tag=True,
)
NEW_TAGS = TagTable(SOURCE_CLASSES, has_single_vehicle_tag=False)


def get_tag_table(version: Version) -> TagTable:
    return OLD_TAGS if version < (0, 9, 14) else NEW_TAGS
