"""One camera view from a frame source. It has labels and depth but no colour, which the image generator supplies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from scenemill.core.camera import Box3D, Camera, compute_crop_transform
from scenemill.core.images import resize_binary_mask, resize_mask
from scenemill.core.region_maps import resize_regions
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES


@dataclass(frozen=True)
class Annotation:
    """The metadata that a source provides for one object, apart from its mask."""

    class_name: str
    box3d: Box3D | None = None
    visible: float | None = None
    """The unoccluded fraction of the object."""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right, bottom. Used only in a frame that has no masks."""


@dataclass(frozen=True)
class Frame:
    size: Size
    semantic_HW: np.ndarray | None = None
    """uint8 indices into `class_names`, or IGNORE."""
    instance_HW: np.ndarray | None = None
    """Integer ids; 0 where a pixel belongs to no object."""
    depth_HW: np.ndarray | None = None
    """float32 metres along the optical axis; infinite for sky."""
    camera: Camera | None = None
    objects: Mapping[int, Annotation] = field(default_factory=dict)
    """Keyed by instance id."""
    class_names: tuple[str, ...] = SOURCE_CLASSES
    image_hash: str | None = None
    """The perceptual hash of the real image that this frame's labels annotate, if any."""
    markings_HW: np.ndarray | None = None
    """bool. True on lane markings and crossings. Pixels of the class `road line` are markings without it."""

    def fit_to_size(self, size: Size) -> "Frame":
        """Resize the frame to `size`. A different aspect ratio is centre-cropped, never stretched."""
        if size == self.size:
            return self
        crop = self.size.get_center_crop(size)
        offset, scale = compute_crop_transform(self.size, size)
        semantic_HW, instance_HW, depth_HW = (
            None if array_HW is None else resize_mask(array_HW[crop], size)
            for array_HW in (self.semantic_HW, self.instance_HW, self.depth_HW)
        )
        if self.semantic_HW is not None and scale.min() > 1:
            semantic_HW, instance_HW = self._enlarge_labels(self.semantic_HW, crop, size)
        camera = self.camera.fit_to_size(self.size, size) if self.camera else None
        objects = dict(self.objects)
        for instance_id, annotation in self.objects.items():
            if annotation.box:
                corners_22 = (np.reshape(annotation.box, (2, 2)) - offset) * scale
                objects[instance_id] = replace(annotation, box=tuple(corners_22.ravel()))
        markings_HW = None if self.markings_HW is None else resize_binary_mask(self.markings_HW[crop], size)
        return Frame(
            size, semantic_HW, instance_HW, depth_HW, camera, objects, self.class_names, self.image_hash, markings_HW
        )

    def _enlarge_labels(
        self, semantic_HW: np.ndarray, crop: tuple[slice, slice], size: Size
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Classes and instances are interpolated together, so that their outlines still coincide."""
        keys_HW = semantic_HW[crop].astype(np.int64)
        if self.instance_HW is not None:
            keys_HW |= self.instance_HW[crop].astype(np.int64) << 8
        keys_R, regions_HW = np.unique(keys_HW, return_inverse=True)
        keys_HW = keys_R[resize_regions(regions_HW.astype(np.int32), size)]
        instance_HW = None if self.instance_HW is None else (keys_HW >> 8).astype(self.instance_HW.dtype)
        return keys_HW.astype(np.uint8), instance_HW
