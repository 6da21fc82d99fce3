"""The recipe: a validated description of a job. The options of every command map to one of its sections."""

from typing import Annotated, Any, Literal, Self

import pydantic

from scenemill.config.camera_rig import CameraRig
from scenemill.config.class_mix import ClassMix
from scenemill.config.generation import GenerationConfig
from scenemill.config.road_mix import RoadMix
from scenemill.config.sampling import SamplingConfig
from scenemill.config.scoring import GateConfig, ScoreConfig
from scenemill.config.staging import Stage
from scenemill.core.camera import CameraRanges
from scenemill.core.fields import (
    AdditionCounts,
    ClassNames,
    Count,
    Name,
    Names,
    Seed,
    Text,
)
from scenemill.core.schema import StrictModel, make_choice_validator, make_optional_field
from scenemill.core.size import SizeField

MAX_ACTORS = 1000
MAX_ADDITIONS = 20
DEFAULT_SIMULATED_FRAME_COUNT = 1000

TrafficMode = Literal["lanes", "manager"]

GENERATE_KEYS_FOR_AUGMENT = {"style", "painter", "format", "image_format", "shard_samples"}


def parse_lowest_iou_focus(focus: list[str]) -> str | None:
    """Return the score id in `weakest:SCORE`, "" for `weakest`, and None for class names."""
    keyword, _, score_id = ",".join(focus).lower().partition(":")
    return score_id.strip() if keyword.strip() == "weakest" else None


class CaptureConfig(StrictModel):
    source: Text = "streets"
    count: Count | None = None
    """Defaults to all frames of a recording, or to DEFAULT_SIMULATED_FRAME_COUNT."""
    size: SizeField | None = None
    """In a recipe, defaults to `generate.size`."""
    camera: CameraRanges = CameraRanges()
    rig: CameraRig = make_optional_field()
    """In place of `camera`, for a live server: each tick gives one frame per camera."""
    mix: ClassMix = ClassMix()
    roads: RoadMix = make_optional_field()
    """The road types of the built-in streets; defaults to `town`."""
    stage: Stage = make_optional_field()
    carla_version: Text | None = None
    """The CARLA version that recorded a dump, or of a server whose version string contains no number."""
    town: Text | None = None
    """The map that a live server loads; defaults to its current map."""
    traffic: Annotated[TrafficMode, make_choice_validator(TrafficMode)] = "lanes"
    traffic_port: int = pydantic.Field(8000, ge=1, le=65535)
    vehicles: int = pydantic.Field(80, ge=0, le=MAX_ACTORS)
    walkers: int = pydantic.Field(80, ge=0, le=MAX_ACTORS)


class AugmentConfig(StrictModel):
    """Insertion of people or vehicles into real images, instead of generation from graphs."""

    dataset: Text
    add: AdditionCounts
    """The number of objects of each class to insert into every sample."""
    count: Count | None = None
    """Defaults to one sample per image that has visible ground."""

    @pydantic.model_validator(mode="after")
    def _validate_addition_count(self) -> Self:
        total = sum(self.add.values())
        if total > MAX_ADDITIONS:
            raise ValueError(f"{total} additions per image exceed the limit of {MAX_ADDITIONS}; add fewer")
        return self


class ImproveConfig(StrictModel):
    """Finding a baseline's weak classes, and making a batch of the remedies that help."""

    dataset: Text
    unlabelled: Text | None = None
    count: Count = 1000
    start_from: Text | None = None
    """A style to adapt. Without this and `generate.style`, a style is trained from scratch."""
    style_steps: Count | None = None


def _parse_section_toggle(value: Any) -> Any:
    """Map `true` to a section with default values and `false` to no section."""
    return {"true": {}, "yes": {}, "false": None, "no": None, "off": None}.get(str(value).lower(), value)


class Recipe(StrictModel):
    version: Literal[1] = 1
    kind: Literal["batch", "augment", "improve"] = "batch"
    name: Name = "unnamed"
    seed: Seed = 0
    labels: Text | None = None
    """A label set's name or file. It decodes plain directory datasets, and scoring uses it where possible."""
    capture: CaptureConfig | None = None
    collection: Names | None = None
    """One or more collections to sample graphs from. `capture`, if given, adds to the first."""
    focus: ClassNames = pydantic.Field([])
    """Classes to capture more of. Half of the graphs are sampled for them."""
    selection: Name | None = None
    sample: SamplingConfig = SamplingConfig()
    augment: AugmentConfig | None = None
    improve: ImproveConfig | None = make_optional_field()
    generate: GenerationConfig = GenerationConfig()
    score: Annotated[ScoreConfig | None, pydantic.BeforeValidator(_parse_section_toggle)] = None
    gate: GateConfig | None = None

    @property
    def focuses_on_lowest_iou(self) -> bool:
        return parse_lowest_iou_focus(self.focus) is not None

    @property
    def collections(self) -> list[str]:
        return self.collection or []

    @pydantic.model_validator(mode="after")
    def _validate_improve(self) -> Self:
        if (self.kind == "improve") != bool(self.improve):
            raise ValueError("`kind: improve` and the section `improve` belong together; give both or neither")
        if not self.improve:
            return self
        if invalid_keys := self.explicit_keys & {"capture", "collection", "selection", "sample", "augment"}:
            raise ValueError(f"`improve` chooses its own `{min(invalid_keys)}`; remove that")
        if "style" in self.generate.explicit_keys and (self.improve.start_from or self.improve.style_steps):
            raise ValueError("`generate.style` is used as it is; remove it, or `start_from` and `style_steps`")
        if self.focuses_on_lowest_iou and parse_lowest_iou_focus(self.focus):
            raise ValueError(
                "`improve` finds the weakest classes without any score's validation images; remove `focus`"
            )
        if not self.score:
            return self
        if self.score.epochs:
            raise ValueError(
                "`improve` gives all remedies equal steps, which `score.epochs` does not; set `score.steps`"
            )
        datasets = {"train": self.improve.dataset, "unlabelled": self.improve.unlabelled}
        if self.score.val and {"train": self.score.train, "unlabelled": self.score.unlabelled} != datasets:
            raise ValueError(
                "`improve` is scored against its own datasets; remove `score.train` and `score.unlabelled`"
            )
        return self

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_score_from_improve(cls, values: Any) -> Any:
        values = cls.normalize_keys(values)
        if not (
            isinstance(values, dict)
            and isinstance(values.get("improve"), dict)
            and isinstance(values.get("score"), dict)
        ):
            return values
        improve, score = ImproveConfig.normalize_keys(values["improve"]), ScoreConfig.normalize_keys(values["score"])
        if not score.get("val"):
            return values
        return values | {"score": {"train": improve.get("dataset"), "unlabelled": improve.get("unlabelled")} | score}

    @pydantic.model_validator(mode="after")
    def _validate_gate(self) -> Self:
        if not self.gate:
            return self
        if not (self.score and self.score.train):
            raise ValueError("a `gate` evaluates a gain, which needs `score.train` and `score.val`; add them")
        if self.gate.classes == "focus" and not (self.focus or self.augment or self.improve):
            raise ValueError("the `gate` is on the focus classes, but there is no `focus`; add one")
        if self.gate.require_significance and self.score.run_count < 2:
            raise ValueError("one run cannot show a significant gain; raise `score.repeats`, or remove `gate.clear`")
        return self

    @pydantic.model_validator(mode="after")
    def _validate_augment(self) -> Self:
        if not self.augment:
            if self.kind == "augment":
                raise ValueError("`augment` is missing; add it, with the keys `dataset` and `add`")
            return self
        invalid_keys = self.explicit_keys & {"capture", "collection", "focus", "selection", "sample"}
        invalid_keys |= {f"generate.{key}" for key in self.generate.explicit_keys - GENERATE_KEYS_FOR_AUGMENT}
        if invalid_keys:
            raise ValueError(f"`{min(invalid_keys)}` is for generating from graphs, not for `augment`; remove it")
        if self.score and not self.score.val:
            raise ValueError("augmented images are scored on real images; add `score.val`")
        return self

    @pydantic.model_validator(mode="after")
    def _validate_graph_source(self) -> Self:
        if not (self.capture or self.collection or self.selection or self.augment or self.improve):
            raise ValueError(
                "there are no graphs to generate from; give `capture`, `collection`, `selection` or `augment`"
            )
        if self.selection and (self.capture or self.collection):
            raise ValueError(f"selection {self.selection!r} already lists its graphs; remove the collection or capture")
        if self.selection and (self.focus or self.sample.explicit_keys - {"count"}):
            raise ValueError(
                f"selection {self.selection!r} is already sampled; remove `focus` and every `sample` key except `count`"
            )
        return self
