"""The models of the gallery and of the sample viewer, which batches and datasets share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Path, Query

from scenemill.core.fields import MAX_COUNT
from scenemill.core.labels import LabelSet
from workers.services.image_layers import get_display_colors

GALLERY_PAGE_SIZE = 24

SampleIndex = Annotated[int, Path(ge=0, le=MAX_COUNT)]
StartPosition = Annotated[int, Query(ge=0, le=MAX_COUNT)]


@dataclass(frozen=True)
class Thumbnail:
    path: str
    """The parent path of the sample's layers."""
    viewer_url: str
    title: str
    captions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pager:
    summary: str
    previous_url: str | None
    next_url: str | None


@dataclass(frozen=True)
class LegendEntry:
    name: str
    color: str
    fraction: float


def make_gallery_pager(start: int, total_count: int, get_page_url: Callable[[int], str]) -> Pager:
    stop = min(start + GALLERY_PAGE_SIZE, total_count)
    return Pager(
        summary=f"{start + 1:,} to {stop:,} of {total_count:,}" if start < stop else f"0 of {total_count:,}",
        previous_url=get_page_url(max(0, start - GALLERY_PAGE_SIZE)) if start else None,
        next_url=get_page_url(stop) if stop < total_count else None,
    )


def make_sample_pager(indices: Sequence[int], position: int, get_sample_url: Callable[[int], str]) -> Pager:
    """`position` is that of the current sample in `indices`."""
    return Pager(
        summary=f"{position + 1:,} of {len(indices):,}",
        previous_url=get_sample_url(indices[position - 1]) if position else None,
        next_url=get_sample_url(indices[position + 1]) if position + 1 < len(indices) else None,
    )


def get_page_start(position: int) -> int:
    return position - position % GALLERY_PAGE_SIZE


def make_legend(labels: LabelSet, pixel_counts: dict[str, int]) -> list[LegendEntry]:
    """List the classes that have pixels, largest first, with their fractions of the labelled pixels."""
    colors = get_display_colors(labels)
    total_count = sum(pixel_counts.values())
    entries = [LegendEntry(name, colors[name], count / total_count) for name, count in pixel_counts.items() if count]
    return sorted(entries, key=lambda entry: -entry.fraction)
