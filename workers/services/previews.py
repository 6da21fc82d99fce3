"""Reducing a recipe to a small batch that shows what the full one will look like."""

from scenemill.config.jobs import dump_explicit_fields
from scenemill.config.recipe import Recipe

PREVIEW_SAMPLE_COUNT = 8
_MAX_CAPTURED_FRAMES = 64


def make_preview_recipe(recipe: Recipe) -> Recipe:
    """The preview is not scored, and captures into a collection of its own."""
    values = {key: value for key, value in dump_explicit_fields(recipe).items() if key not in ("score", "gate")}
    values["name"] = f"{recipe.name:.90} preview"
    sample_count = PREVIEW_SAMPLE_COUNT
    if recipe.capture:
        frame_count = min(recipe.capture.count or _MAX_CAPTURED_FRAMES, _MAX_CAPTURED_FRAMES)
        values["capture"]["count"] = frame_count
        values.pop("collection", None)
        sample_count = min(sample_count, frame_count)
    section = values.setdefault("augment" if recipe.augment else "sample", {})
    section["count"] = min(section.get("count") or sample_count, sample_count)
    return Recipe.parse(values, "the preview")
