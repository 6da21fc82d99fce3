"""The configs of image generation: a recipe's `generate` section, and `render`."""

from typing import Annotated, Literal, Self

import pydantic

from scenemill.core.fields import (
    ConditionMix,
    Name,
    Seed,
    Text,
    convert_path_to_str,
)
from scenemill.core.schema import StrictModel, make_choice_validator
from scenemill.core.size import SizeField

DEFAULT_STYLE = "camvid"
DEFAULT_LAYOUT_MODEL = "streets"
DETECTION_FORMATS = ("coco", "yolo", "kitti")

ExportFormat = Literal["cityscapes", "bdd100k", "coco", "yolo", "kitti", "shards"]
StoredImageFormat = Literal["png", "jpeg"]
LayoutKind = Literal["exact", "predicted"]
MaskIdKind = Literal["train", "label"]
BackendName = Annotated[Name, pydantic.AfterValidator(str.lower)]
"""Any name is valid here. The job checks it against the registry of image generator back ends."""


class GeneratorConfig(StrictModel):
    style: Text = DEFAULT_STYLE
    layout: Annotated[LayoutKind, make_choice_validator(LayoutKind)] = "exact"
    """`exact` uses the masks that a graph has; `predicted` uses only classes, cells, depth bins and edges."""
    layout_model: Text = DEFAULT_LAYOUT_MODEL
    backend: BackendName | None = pydantic.Field(None, alias="painter")
    """Defaults to `mixed` if the style has exemplars, and otherwise to `neural`."""
    condition: ConditionMix = None
    """Fractions for some of the style's conditions. The others split the remainder by their training image counts."""


class RenderConfig(GeneratorConfig):
    """The back end defaults to `neural`, which preserves every outline and changes only the edited regions."""

    size: SizeField | None = None
    seed: Seed = 0
    start: Annotated[Text | None, pydantic.BeforeValidator(convert_path_to_str)] = None
    """An image into which the graph's additional people and vehicles are inserted."""
    start_mask: Annotated[Text | None, pydantic.BeforeValidator(convert_path_to_str)] = None
    ids: Annotated[MaskIdKind, make_choice_validator(MaskIdKind)] | None = None
    labels: Text | None = None
    """`ids` and `labels` define the encoding of `start_mask`."""
    steps: bool = False

    @pydantic.model_validator(mode="after")
    def _validate_start(self) -> Self:
        if bool(self.start) != bool(self.start_mask):
            raise ValueError("a start needs both an image and its mask; give `start` and `start_mask`")
        inapplicable_keys = (
            {"size", "layout", "layout_model", "condition"} if self.start else {"ids", "labels", "steps"}
        )
        if invalid_keys := self.explicit_keys & inapplicable_keys:
            preposition = "with" if self.start else "without"
            raise ValueError(f"`{min(invalid_keys)}` has no effect {preposition} a `start`; remove it")
        return self


class GenerationConfig(GeneratorConfig):
    size: SizeField | None = None
    """Defaults to the size of a saved selection, or else to 512 pixels wide in the style's aspect ratio."""
    format: Annotated[ExportFormat, make_choice_validator(ExportFormat)] = "cityscapes"
    image_format: Annotated[StoredImageFormat, make_choice_validator(StoredImageFormat)] = "png"
    """JPEG has quality 95. Masks are always PNG."""
    check: bool = False
    """Apply the style's label consistency filter: ignore low-confidence regions and regenerate failed samples."""
    shard_samples: int = pydantic.Field(256, ge=1, le=4096)
    """A shard is one worker's unit of work. An interrupted job retains its completed shards."""

    @property
    def lossy_image_format(self) -> Literal["jpeg"] | None:
        """A plan omits the default, PNG."""
        return "jpeg" if self.image_format == "jpeg" else None

    def apply_format_defaults(self) -> Self:
        """Detection formats default to `neural`, because every object that it generates has a box of its own."""
        if self.backend or self.format not in DETECTION_FORMATS:
            return self
        return self.model_copy(update={"backend": "neural"})
