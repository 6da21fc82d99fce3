"""`capture.stage`: objects that a simulated source places in the camera's view."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any, Literal, get_args

import pydantic

from scenemill.core.camera import make_range_validators
from scenemill.core.schema import StrictModel, make_choice_validator, parse_choice
from scenemill.core.seeds import sample_low_discrepancy

StageClass = Literal["person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"]
StageSurface = Literal["road", "sidewalk", "crossing"]
STAGE_SURFACES: frozenset[StageSurface] = frozenset(get_args(StageSurface))
MAX_STAGED_OBJECTS = 8
UNPLACED_DIAGNOSTIC = "staged objects not placed"
_CLASS_ALIASES = {"pedestrian": "person", "cyclist": "rider", "bicyclist": "rider", "tram": "train"}
_FOCUS_FRACTION = 0.5
_LARGE_VEHICLE_FOCUS_DISTANCE_M = (8.0, 30.0)


def _parse_class(value: Any) -> str:
    return parse_choice(_CLASS_ALIASES.get(str(value).strip().lower(), value), get_args(StageClass))


class StagedObject(StrictModel):
    class_name: Annotated[StageClass, pydantic.BeforeValidator(_parse_class)] = pydantic.Field(alias="class")
    distance: Annotated[tuple[float, float], *make_range_validators(2, 80)] = (5.0, 20.0)
    """The bounds of the node's `distance`: the median depth of its visible pixels, in metres."""
    where: Annotated[StageSurface, make_choice_validator(StageSurface)] = "road"
    fraction: float = pydantic.Field(1.0, gt=0, le=1)
    """The fraction of frames that show the object."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _parse_shorthand(cls, values: Any) -> Any:
        """Accept `CLASS[:MIN-MAX][:WHERE]`."""
        if not isinstance(values, str):
            return values
        class_name, *parts = values.split(":")
        options = dict(("distance", part.split("-")) if re.search(r"\d", part) else ("where", part) for part in parts)
        if len(options) < len(parts):
            raise ValueError(f"{values!r:.60} is invalid; write CLASS[:MIN-MAX][:WHERE], such as rider:5-20:road")
        return {"class": class_name, **options}

    @pydantic.field_validator("distance")
    @classmethod
    def _validate_distance_span(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[1] - bounds[0] < 1:
            raise ValueError(f"{list(bounds)} spans less than 1 m; give a wider range, such as [5, 20]")
        return bounds


def _parse_stage(value: Any) -> Any:
    """Also accept one entry, or shorthands separated by commas. An empty list is no stage."""
    if isinstance(value, str):
        return [name for name in value.split(",") if name.strip()] or None
    return [value] if isinstance(value, dict) else value or None


Stage = Annotated[
    Annotated[tuple[StagedObject, ...], pydantic.Field(max_length=MAX_STAGED_OBJECTS)] | None,
    pydantic.BeforeValidator(_parse_stage),
]


def select_staged_objects(stage: Sequence[StagedObject] | None, seed: int, frame_index: int) -> list[StagedObject]:
    """Return the entries that apply to one frame."""
    return [
        entry
        for entry_index, entry in enumerate(stage or ())
        if sample_low_discrepancy(f"stage {entry_index}", seed, frame_index)[0] < entry.fraction
    ]


def add_focus_objects(
    stage: Sequence[StagedObject] | None, focus_classes: Iterable[str], surfaces: Collection[StageSurface]
) -> tuple[StagedObject, ...] | None:
    """Append an entry for each person or vehicle class in `focus_classes` that `stage` lacks."""
    entries = list(stage or ())
    class_names = set(focus_classes)
    if "rider" in class_names:  # A staged rider has a bicycle.
        class_names.discard("bicycle")
    class_names -= {entry.class_name for entry in entries}
    for class_name in get_args(StageClass):
        if class_name in class_names:
            values: dict[str, Any] = {"class": class_name, "fraction": _FOCUS_FRACTION}
            if class_name in ("truck", "bus", "train"):
                values["distance"] = _LARGE_VEHICLE_FOCUS_DISTANCE_M
            if class_name == "person" and "sidewalk" in surfaces:
                values["where"] = "sidewalk"
            entries.append(StagedObject.model_validate(values))
    return tuple(entries[:MAX_STAGED_OBJECTS]) or None
