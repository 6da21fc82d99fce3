"""The placement model's inputs, a coarse category map and a graph, both derived from a semantic mask.

Shapes: N nodes, E edges, R regions, H and W pixels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects

from generator.objects.classes import RIDER_CLASSES
from generator.style.card import StyleCard
from generator.style.image_regions import find_connected_regions
from scenemill.core.images import resize_mask
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.relations import RELATIONS, compute_box_centers, compute_spatial_relations
from scenemill.core.size import Size

CATEGORIES = (
    ("road", "road line", "rail track"),
    ("sidewalk", "ground"),
    ("building", "wall", "bridge"),
    ("fence", "guard rail"),
    ("vegetation", "terrain"),
    ("sky",),
    ("pole",),
    ("traffic sign", "traffic light"),
    ("person",),
    RIDER_CLASSES,
    ("car", "truck", "bus", "train"),
)
"""Classes that some label set merges are in one category, so the network's input does not depend on the label set."""
FIRST_THING_CATEGORY = CATEGORIES.index(("person",))
OTHER_CATEGORY = len(CATEGORIES)
INSERTABLE_CLASSES = {
    "person": ("sidewalk", "ground", "road", "road line"),
    "bicycle": ("sidewalk", "ground", "road", "road line"),
    "rider": ("road", "road line"),
    "motorcycle": ("road", "road line"),
    "car": ("road", "road line"),
    "truck": ("road", "road line"),
    "bus": ("road", "road line"),
    "train": ("rail track", "road", "road line"),
}
"""The valid supporting surfaces of each class. A rider includes its bike."""
MAP_SIZE = Size(128, 64)
_MAX_MASK_WIDTH = 512
_MAX_NODES = 24
_MIN_REGION_PIXELS = 24


def make_category_lookup(source_names: list[str]) -> np.ndarray:
    """Return a (256,) lookup table from indices into `source_names` to indices into CATEGORIES."""
    category_indices = {name: index for index, names in enumerate(CATEGORIES) for name in names}
    lookup = np.full(256, OTHER_CATEGORY, np.uint8)
    lookup[: len(source_names)] = [category_indices.get(name, OTHER_CATEGORY) for name in source_names]
    return lookup


def get_surface_lookup(class_name: str, labels: LabelSet) -> np.ndarray:
    """Return a (256,) table by class index: whether that class can support an object of `class_name`."""
    return labels.make_membership_table(frozenset(INSERTABLE_CLASSES[class_name]))


def can_generate_class(style: StyleCard, class_name: str, labels: LabelSet) -> bool:
    """Return whether the object is a single class of the style, and `class_name` is that class's source name."""
    class_index = style.get_class_index(class_name)
    if class_index == IGNORE or style.labels.classes[class_index].source_name != class_name:
        return False
    return class_name != "rider" or all(
        label_set.get_class_index("bicycle") == label_set.get_class_index("rider")
        for label_set in (labels, style.labels)
    )


@dataclass(frozen=True)
class SceneFeatures:
    aspect_ratio: float
    categories_N: np.ndarray
    boxes_N4: np.ndarray
    """Normalized to [0, 1]."""
    fill_fractions_N: np.ndarray
    """The fraction of its box that each node covers."""
    edges_E3: np.ndarray

    @classmethod
    def from_categories(cls, categories_HW: np.ndarray) -> "SceneFeatures":
        """People and vehicles have priority, because their heights are the strongest perspective cue."""
        size = Size.from_array(categories_HW)
        size = size.scale_to_width(min(size.width, _MAX_MASK_WIDTH))
        layout = find_connected_regions(resize_mask(categories_HW, size), _MIN_REGION_PIXELS)
        areas_R = np.bincount(layout.regions_HW.ravel(), minlength=len(layout.classes_R))
        is_thing_R = (layout.classes_R >= FIRST_THING_CATEGORY) & (layout.classes_R < OTHER_CATEGORY)
        priorities_R = areas_R * np.where(is_thing_R, 50, 1) * (layout.classes_R != IGNORE)
        regions_N = np.argsort(-priorities_R, kind="stable")[: min(_MAX_NODES, np.count_nonzero(priorities_R))]
        extents = find_objects(layout.regions_HW + 1)
        boxes_N4 = np.array([(x.start, y.start, x.stop, y.stop) for y, x in (extents[region] for region in regions_N)])
        return cls(
            aspect_ratio=size.width / size.height,
            categories_N=layout.classes_R[regions_N],
            boxes_N4=(boxes_N4 / (size * 2)).astype(np.float32),
            fill_fractions_N=areas_R[regions_N] / (boxes_N4[:, 2:] - boxes_N4[:, :2]).prod(axis=1),
            edges_E3=_build_neighbor_edges(boxes_N4),
        )


def _build_neighbor_edges(boxes_N4: np.ndarray) -> np.ndarray:
    """Connect each node to its two nearest neighbours."""
    centers_N2 = compute_box_centers(boxes_N4)
    neighbors_NK = np.linalg.norm(centers_N2[:, None] - centers_N2, axis=2).argsort(axis=1)[:, 1:3]
    subjects_E = np.arange(len(boxes_N4)).repeat(neighbors_NK.shape[1])
    objects_E = neighbors_NK.ravel()
    relations = compute_spatial_relations(boxes_N4[subjects_E], boxes_N4[objects_E])
    relations_E = [RELATIONS.index(relation) for relation in relations]
    return np.column_stack([subjects_E, relations_E, objects_E]).astype(np.int64)
