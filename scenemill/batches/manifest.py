"""The manifest of a batch. It is written last, so a directory without one is an incomplete batch."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from scenemill.batches.samples import SampleRecord
from scenemill.config.generation import ExportFormat, LayoutKind
from scenemill.core.delivered_counts import ResolvedFilter
from scenemill.core.images import ImageFormat
from scenemill.core.labels import LabelSet
from scenemill.core.region_maps import MIN_OBJECT_HEIGHT, MIN_OBJECT_PIXELS
from scenemill.core.schema import StrictModel, compute_digest, make_optional_field
from scenemill.core.size import SizeField

MANIFEST_FILE = "manifest.json"
IMAGE_HASHES_FILE = "seen.txt"
"""Perceptual hashes of the real images used to make a batch, so that any copy of it can be checked for leakage."""


class StyleOrigin(StrictModel):
    name: str
    digest: str
    """Empty if no style was used. `licence` is then that of the augmented images."""
    licence: str

    @classmethod
    def from_licence(cls, licence: str) -> "StyleOrigin":
        """The origin of a batch that uses no style."""
        return cls(name="none", digest="", licence=licence)


class LayoutOrigin(StrictModel):
    kind: LayoutKind
    model: str
    digest: str


class GeneratorOptions(StrictModel):
    backend: str = pydantic.Field("neural", alias="painter")
    """`exemplars` and `mixed` copy patches of the style's training images into the output."""
    check: bool = False
    conditions: dict[str, float] | None = None
    """The fraction of samples per condition. If None, the style's reference images are sampled uniformly."""
    filters: list[ResolvedFilter] | None = make_optional_field()
    """The selection's filters, if the layout model, the back end or `check` could violate them."""
    image_format: ImageFormat | None = make_optional_field()
    """None for PNG."""


class AugmentationPlan(StrictModel):
    """The real images into which objects are inserted."""

    dataset: str
    digest: str
    names_digest: str = pydantic.Field(alias="listing")
    licence: str
    image_count: int = pydantic.Field(alias="photos")
    width: int
    """The maximum image width."""
    add: dict[str, int]
    placement_model: str = pydantic.Field(alias="composer")
    unusable: list[int]
    """Indices of the images that show no ground for the inserted objects."""
    object_source_indices: list[int] = pydantic.Field(alias="donors")
    """Indices of the images that objects are copied from, unless the style supplies the objects."""
    cutout_counts: dict[str, int] | None = make_optional_field(alias="cutouts")
    """The number of entries of each added class in the object bank. None if no bank is used."""


class BatchPlan(StrictModel):
    """Everything that determines a batch's files. Its digest is the batch id."""

    labels: LabelSet
    style: StyleOrigin
    layout: LayoutOrigin | None = None
    """None if every graph has masks and they are used unchanged."""
    generator_options: GeneratorOptions | None = make_optional_field(alias="manner")
    augmentation: AugmentationPlan | None = make_optional_field()
    parts: dict[str, int] | None = make_optional_field()
    """Only in a batch that `improve` combined: the sample count of each remedy."""
    selection: str
    """A digest of the graphs, in order, or of the augmented images."""
    count: int
    size: SizeField
    """Augmented images keep their original sizes; this is the size of the first."""
    seed: int
    compute: str
    scenemill: str
    shard_samples: int = pydantic.Field(ge=1)

    @property
    def batch_id(self) -> str:
        return compute_digest(self)[:12]

    @property
    def image_format(self) -> ImageFormat:
        return (self.generator_options.image_format if self.generator_options else None) or "png"

    @property
    def licence(self) -> str:
        return "; and ".join(dict.fromkeys(origin.licence for origin in (self.style, self.augmentation) if origin))

    @property
    def shards(self) -> list[range]:
        return [
            range(self.count)[start : start + self.shard_samples] for start in range(0, self.count, self.shard_samples)
        ]


class ClassTotal(StrictModel):
    fraction: float = pydantic.Field(alias="share")
    """The fraction of all labelled pixels."""
    samples: int
    objects: int


class MinObjectSize(StrictModel):
    """A smaller person or vehicle is in the semantic masks only."""

    height: int
    pixels: int


class ConsistencySummary(StrictModel):
    agreement: float
    """The mean agreement score of the samples."""
    retried_count: int = pydantic.Field(alias="redrawn")
    """The number of samples that were generated more than once."""
    ignored_regions: int
    low_confidence: dict[str, float] = pydantic.Field(alias="doubted")
    """By class, the fraction of its generated pixels that had low confidence."""
    ignored: dict[str, float]
    """By class, the fraction of its generated pixels that became unlabelled."""


class Manifest(BatchPlan):
    version: Literal[1] = 1
    id: Annotated[str, pydantic.Field(pattern="^[0-9a-f]+$")]
    format: ExportFormat = "shards"
    classes: dict[str, ClassTotal]
    ignored_fraction: float = pydantic.Field(alias="ignored_share")
    source_pixels: dict[str, int] | None = None
    """The labelled pixels by the classes of the graphs' nodes, if every sample was generated from a graph."""
    min_object_size: MinObjectSize | None = None
    """None up to release 0.4.0. An export applies the minimum, and marks crowds, in such a batch."""
    conditions: dict[str, int] | None = None
    """Sample counts by condition."""
    backends: dict[str, int] | None = pydantic.Field(None, alias="painters")
    """Sample counts by generator back end."""
    consistency: ConsistencySummary | None = pydantic.Field(None, alias="checking")
    sources: list[str] | None = None
    """The sources that the graphs were captured from."""
    added: dict[str, int] | None = None
    """Augmented batches only: counts of inserted objects by class."""
    added_by_backend: dict[str, int] | None = pydantic.Field(None, alias="added_by")
    """Augmented batches only: counts of inserted objects by generator back end."""
    skipped: int | None = None
    """Augmented batches only: the number of images in which no plausible placement was found."""
    train_ids: dict[str, int] | None = None
    """By class, its value in the train-id masks of an export."""

    @classmethod
    def from_records(cls, batch_id: str, plan: BatchPlan, records: Iterable[SampleRecord]) -> "Manifest":
        labelled_pixels = Counter[str]()
        source_pixels = Counter[str]()
        low_confidence_pixels = Counter[str]()
        ignored_pixels = Counter[str]()
        sample_counts = Counter[str]()
        object_counts = Counter[str]()
        added_counts = Counter[str]()
        added_backend_counts = Counter[str]()
        condition_counts = Counter[str]()
        backend_counts = Counter[str]()
        skipped_images = set[str]()
        total_pixel_count = retried_count = ignored_region_count = 0
        score_sum = 0.0
        for record in records:
            total_pixel_count += math.prod(record.source.size if record.source else plan.size)
            labelled_pixels.update(record.pixels)
            source_pixels.update(record.source_pixels)
            sample_counts.update(record.pixels.keys())
            object_counts.update(sample_object.class_name for sample_object in record.objects)
            added_counts.update(sample_object.class_name for sample_object in record.objects if sample_object.added)
            added_backend_counts.update(entry.backend for entry in record.objects if entry.backend)
            if record.source:
                skipped_images.update(record.source.skipped)
            if record.condition:
                condition_counts[record.condition] += 1
            if record.backend:
                backend_counts[record.backend] += 1
            if agreement := record.agreement:
                low_confidence_pixels.update(agreement.low_confidence)
                ignored_pixels.update(agreement.ignored)
                score_sum += agreement.score
                retried_count += agreement.attempts > 1
                ignored_region_count += agreement.ignored_regions
        consistency = None
        if plan.generator_options and plan.generator_options.check:
            generated_pixels = labelled_pixels + ignored_pixels
            present_names = [name for name in plan.labels.names if generated_pixels[name]]
            consistency = ConsistencySummary(
                agreement=score_sum / plan.count,
                retried_count=retried_count,
                ignored_regions=ignored_region_count,
                low_confidence={name: low_confidence_pixels[name] / generated_pixels[name] for name in present_names},
                ignored={name: ignored_pixels[name] / generated_pixels[name] for name in present_names},
            )
        classes = {
            name: ClassTotal(
                fraction=labelled_pixels[name] / (labelled_pixels.total() or 1),
                samples=sample_counts[name],
                objects=object_counts[name],
            )
            for name in plan.labels.names
        }
        return cls(
            id=batch_id,
            classes=classes,
            ignored_fraction=1 - labelled_pixels.total() / total_pixel_count,
            source_pixels=source_pixels if source_pixels.total() == labelled_pixels.total() else None,
            min_object_size=MinObjectSize(height=MIN_OBJECT_HEIGHT, pixels=MIN_OBJECT_PIXELS),
            added=added_counts or None,
            added_by_backend=added_backend_counts or None,
            skipped=len(skipped_images) + len(plan.augmentation.unusable) if plan.augmentation else None,
            conditions=condition_counts or None,
            backends=backend_counts or None,
            consistency=consistency,
            **dict(plan),
        )

    def write_file(self, directory: Path) -> None:
        text = self.model_dump_json(indent=2, exclude_none=True)
        (directory / MANIFEST_FILE).write_text(text + "\n", encoding="utf-8")
