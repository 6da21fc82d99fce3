"""One generated image with its masks, as encoded files, and the JSON record that describes it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic

from scenemill.core.camera import Box3D, Camera
from scenemill.core.images import ImageFormat, encode_generated_image, encode_png
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.schema import StrictModel
from scenemill.core.size import SizeField

_MAX_STEM_BYTES = 60

type ObjectFields = Mapping[int, Mapping[str, Any]]
"""By region, the `SampleObject` fields that its mask does not determine."""


class SampleObject(StrictModel):
    extra_input_keys = frozenset({"class_name"})

    instance: int
    """Its value in the sample's instance mask, from 1."""
    class_name: str = pydantic.Field(alias="class")
    box: tuple[int, int, int, int]
    """Left, top, right and bottom of the final visible mask. Right and bottom are exclusive."""
    pixels: int
    crowd: bool | None = None
    """True if the outline is a connected component of a real image's mask, which may be several touching objects."""
    added: bool | None = None
    """Augmented images only: whether the object was inserted."""
    backend: str | None = pydantic.Field(None, alias="painter")
    """Inserted objects only: `exemplars` for a cutout, and `neural` for the style's network."""
    cutout: int | None = None
    """Inserted cutouts only: the index of its entry in the object bank. Equal values are copies of one object."""
    node: str | None = None
    """The id of its node in the sample's graph. A cyclist that is one object has the id of its bike."""
    source_class: str | None = None
    """The class of that node or of an inserted object, which may be finer than `class_name`."""
    distance: float | None = None
    """The median depth of the node's visible pixels, in metres."""
    box3d: Box3D | None = None
    """In the frame of the sample's camera. Only an object with its captured outline has one."""
    visible: float | None = None
    """The fraction of the object that is inside the image and not occluded."""

    @property
    def is_crowd(self) -> bool:
        return bool(self.crowd)


class Agreement(StrictModel):
    """The result of the style's label consistency filter for one sample."""

    score: float
    """The fraction of each class's pixels that do not have low confidence, averaged over the classes."""
    low_confidence: dict[str, int] = pydantic.Field(alias="doubted")
    """Pixel counts by class."""
    ignored: dict[str, int]
    """By class, the number of low-confidence pixels that became unlabelled."""
    ignored_regions: int
    attempts: int = pydantic.Field(1, alias="draws")
    """How many times the sample was generated."""


class SourceImage(StrictModel):
    """The real image that an augmented sample is based on."""

    name: str
    size: SizeField
    object_source_hashes: list[str] = pydantic.Field(alias="donors")
    """Perceptual hashes of the images that the inserted objects were copied from."""
    skipped: list[str]
    """Names of the images that were tried first and had no plausible placement."""


class SampleRecord(StrictModel):
    name: str = pydantic.Field(pattern=re.compile(r"^\w[\w.-]*\Z"))
    """A compiled pattern selects Python's regex engine, whose `\\w` is the one that `make_sample_name` uses."""
    index: int
    retry_index: int = pydantic.Field(0, alias="redraw")
    graph: str | None = None
    camera: Camera | None = None
    """The intrinsics of the delivered image, after cropping and resizing."""
    source: SourceImage | None = None
    image_hash: str | None = pydantic.Field(None, alias="photo")
    """The perceptual hash of the real image that supplied the sample's pixels or layout."""
    condition: str | None = None
    backend: str | None = pydantic.Field(None, alias="painter")
    agreement: Agreement | None = None
    pixels: dict[str, int]
    source_pixels: dict[str, int] | None = None
    """Generated samples only: `pixels` by the classes of the graph's nodes."""
    objects: list[SampleObject]

    @property
    def training_image_hashes(self) -> list[str]:
        """Perceptual hashes of the real images used to make the sample."""
        hashes = [self.image_hash] if self.image_hash else []
        return hashes + (self.source.object_source_hashes if self.source else [])


@dataclass(frozen=True)
class Sample:
    record: SampleRecord
    image: bytes
    """RGB PNG or JPEG."""
    labels: bytes
    """8-bit PNG of class indices."""
    instances: bytes
    """16-bit PNG; 0 where there is no person or vehicle."""


@dataclass(frozen=True)
class EncodedMasks:
    labels: bytes
    instances: bytes
    pixel_counts: dict[str, int]
    objects: list[SampleObject]


def encode_sample(
    batch_id: str,
    index: int,
    image_HW3: np.ndarray,
    layout: Layout,
    labels: LabelSet,
    object_fields: ObjectFields,
    source: SourceImage | None = None,
    image_format: ImageFormat = "png",
    **record_fields: Any,
) -> Sample:
    """`record_fields` are further `SampleRecord` fields."""
    masks = encode_masks(layout, labels, object_fields)
    name = make_sample_name(batch_id, index, source)
    record = SampleRecord(
        name=name, source=source, index=index, pixels=masks.pixel_counts, objects=masks.objects, **record_fields
    )
    return Sample(record, encode_generated_image(image_HW3, image_format), masks.labels, masks.instances)


def encode_masks(layout: Layout, labels: LabelSet, object_fields: ObjectFields) -> EncodedMasks:
    """A region is an object if it is a person or vehicle, has an entry in `object_fields` and is large enough."""
    classes_R = layout.classes_R
    runs = layout.runs
    is_candidate_R = labels.is_thing[classes_R] & runs.meets_min_object_size_R
    regions = [region for region in np.flatnonzero(is_candidate_R).tolist() if region in object_fields]
    instances_R = np.zeros(len(classes_R), np.uint16)
    instances_R[regions] = np.arange(1, len(regions) + 1)
    objects = [
        SampleObject(
            instance=instance,
            class_name=labels.classes[classes_R[region]].name,
            box=runs.boxes_R4[region].tolist(),
            pixels=int(runs.areas_R[region]),
            **object_fields[region],
        )
        for instance, region in enumerate(regions, start=1)
    ]
    return EncodedMasks(
        labels=encode_png(runs.map_regions(classes_R)),
        instances=encode_png(runs.map_regions(instances_R)),
        pixel_counts=labels.name_counts(np.bincount(classes_R, runs.areas_R)),
        objects=objects,
    )


def make_sample_name(batch_id: str, index: int, source: SourceImage | None) -> str:
    """The Cityscapes tools expect names with three parts."""
    if not source:
        return f"{batch_id}_{index // 1_000_000:06d}_{index % 1_000_000:06d}"
    # In a tar shard, a dot ends the sample key and the length of a member name is limited.
    stem = re.sub(r"[^\w-]", "-", source.name.rpartition("/")[2]).encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
    return f"{batch_id}_{index:07d}_{stem}"
