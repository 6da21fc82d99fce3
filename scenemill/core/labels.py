"""Label sets: ordered lists of classes, and conversion from finer sets to coarser ones."""

import colorsys
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from scenemill.core.fields import wrap_in_list
from scenemill.core.schema import StrictModel, suggest_choice
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES, THINGS
from scenemill.errors import InputError

IGNORE = 255
MAX_CLASSES = 254

Byte = Annotated[int, pydantic.Field(ge=0, le=255)]
MaskValue = Annotated[int, pydantic.Field(ge=0, le=65535)]


def normalize_class_name(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


ClassName = Annotated[
    str, pydantic.StringConstraints(min_length=1, max_length=64), pydantic.AfterValidator(normalize_class_name)
]
_SCALAR_OR_LIST = pydantic.BeforeValidator(wrap_in_list)


class LabelClass(StrictModel):
    name: ClassName
    id: MaskValue | None = None
    """The value in the masks of a plain directory dataset. The label set provides defaults for this and the rest."""
    export_id: Byte | None = None
    """The value in exported `labelIds` masks."""
    color: tuple[Byte, Byte, Byte] | None = None
    covers: Annotated[tuple[ClassName, ...], _SCALAR_OR_LIST] | None = None
    """The source classes that map to this class."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @pydantic.field_validator("covers")
    @classmethod
    def _validate_source_classes(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if name not in SOURCE_CLASSES:
                raise ValueError(f"{name!r} is not a source class; {suggest_choice(name, list(SOURCE_CLASSES))}")
        return names

    @property
    def source_classes(self) -> frozenset[str]:
        """The names that conversion compares. A class with no `covers` matches only a class of the same name."""
        return frozenset(self.covers or (self.name,))

    @property
    def source_name(self) -> str:
        """The class's name in graphs, whose rules identify people and vehicles by source class name."""
        return self.name if self.name in self.source_classes else (self.covers or (self.name,))[0]

    @property
    def is_thing(self) -> bool:
        return self.source_classes <= THINGS


class LabelSet(StrictModel):
    """An ordered list of classes. A mask in memory contains indices into it, or IGNORE."""

    version: Literal[1] = 1
    name: str = "custom"
    classes: tuple[LabelClass, ...] = pydantic.Field(min_length=1, max_length=MAX_CLASSES)
    ignore: Annotated[tuple[MaskValue, ...], _SCALAR_OR_LIST] = (IGNORE,)
    """The values that mean "unlabelled" in the masks of a plain directory dataset."""

    @pydantic.field_validator("classes")
    @classmethod
    def _fill_defaults(cls, classes: tuple[LabelClass, ...]) -> tuple[LabelClass, ...]:
        ids = [index if label_class.id is None else label_class.id for index, label_class in enumerate(classes)]
        export_ids = ids if max(ids) < IGNORE else range(len(classes))
        covered_names = {name for label_class in classes for name in label_class.covers or ()}
        completed_classes = []
        for index, label_class in enumerate(classes):
            class_name = label_class.name
            default_covers = (class_name, "road line") if class_name == "road" else (class_name,)
            fallback_color = tuple(map(round, colorsys.hsv_to_rgb(index * 0.618 % 1, 0.7, 230)))
            defaults = {
                "id": ids[index],
                "export_id": export_ids[index],
                "color": CITYSCAPES[class_name].color if class_name in CITYSCAPES else fallback_color,
                "covers": tuple(
                    name for name in default_covers if name in SOURCE_CLASSES and name not in covered_names
                ),
            }
            completed_classes.append(
                label_class.model_copy(update=defaults | label_class.model_dump(exclude_none=True))
            )
        return tuple(completed_classes)

    @pydantic.model_validator(mode="after")
    def _validate_distinct_classes(self) -> Self:
        for field in ("name", "id", "export_id", "color", "covers"):
            names_by_value: dict[Any, str] = {}
            for label_class in self.classes:
                values = (label_class.covers or ()) if field == "covers" else [getattr(label_class, field)]
                for value in values:
                    if value in names_by_value:
                        raise ValueError(
                            f"{names_by_value[value]!r} and {label_class.name!r} share {field} {value!r}; change one"
                        )
                    names_by_value[value] = label_class.name
        for label_class in self.classes:
            if label_class.id in self.ignore:
                raise ValueError(f"{label_class.name!r} has id {label_class.id}, which is also in `ignore`; change one")
            if label_class.export_id == IGNORE:
                raise ValueError(f"{label_class.name!r} has export_id {IGNORE}, which means unlabelled; use another")
        return self

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def names(self) -> list[str]:
        return [label_class.name for label_class in self.classes]

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        indices = {name: index for index, name in enumerate(self.names)}
        for index, label_class in enumerate(self.classes):
            indices |= dict.fromkeys(label_class.covers or (), index)
        return indices

    def get_class_index(self, name: str) -> int:
        """Look up a class name of this set or a source class name. Return IGNORE if the set has no such class."""
        return self._class_indices.get(name, IGNORE)

    @property
    def is_thing(self) -> np.ndarray:
        """(256,) booleans by class index: whether the class's objects have instance ids."""
        return self.make_membership_table(THINGS)

    def make_membership_table(self, source_classes: frozenset[str]) -> np.ndarray:
        """Return (256,) booleans by class index: whether the class covers only a subset of `source_classes`."""
        table = np.zeros(256, bool)
        table[: len(self)] = [label_class.source_classes <= source_classes for label_class in self.classes]
        return table

    def name_counts(self, counts_C: np.ndarray) -> dict[str, int]:
        """Return the non-zero counts by class name."""
        return {name: int(count) for name, count in zip(self.names, counts_C, strict=False) if count}

    @property
    def palette(self) -> np.ndarray:
        """(256, 3) uint8 RGB by class index; black for IGNORE."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = np.array([label_class.color for label_class in self.classes])
        return palette

    def find_split_classes(self, target: "LabelSet") -> list[str]:
        """Return the names of the classes that `target` subdivides, which therefore cannot be converted to it."""
        return [
            label_class.name
            for label_class in self.classes
            if any(
                label_class.source_classes & target_class.source_classes
                and not label_class.source_classes <= target_class.source_classes
                for target_class in target.classes
            )
        ]

    def make_conversion_table(self, target: "LabelSet") -> np.ndarray:
        """Return a (256,) uint8 lookup table from this set's class indices to those of `target`."""
        if split_names := self.find_split_classes(target):
            raise InputError(
                f"label set {self.name} cannot be converted to {target.name}, which divides its "
                f"{', '.join(split_names)}; use --labels {self.name} or a coarser set"
            )
        table = np.full(256, IGNORE, np.uint8)
        for index, label_class in enumerate(self.classes):
            table[index] = target.get_class_index(min(label_class.source_classes))
        return table

    def make_conversion_matrix(self, target: "LabelSet") -> np.ndarray:
        """Return the conversion table as a (len(self), len(target)) boolean matrix, for converting counts."""
        return self.make_conversion_table(target)[: len(self), None] == np.arange(len(target))


def find_common_label_set(preferred: LabelSet, *others: LabelSet) -> LabelSet:
    """Return the first of the label sets to which all of them can be converted."""
    label_sets = (preferred, *others)
    for candidate in label_sets:
        if not any(labels.find_split_classes(candidate) for labels in label_sets):
            return candidate
    names = " and ".join(dict.fromkeys(labels.name for labels in label_sets))
    raise InputError(f"label sets {names} divide each other's classes; give a coarser set with --labels")
