"""Finding styles and layout models by name, and storing them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from generator.layout import model as layout_model
from generator.style import style
from scenemill.core.schema import suggest_choice
from scenemill.errors import NotFound
from scenemill.runtime.progress import get_progress_callback
from workers.context import JobContext
from workers.store.artifacts import add_trained_model, get_model_directory
from workers.store.models import LayoutModelRow, StyleRow, TrainedModelRow
from workers.store.store import Store


@dataclass(frozen=True)
class ModelRegistry[ModelT: (style.Style, layout_model.LayoutModel)]:
    model_class: type[ModelT]
    row_class: type[TrainedModelRow]
    bundled_directory: Path
    card_filename: str

    @cached_property
    def bundled_names(self) -> list[str]:
        return sorted(directory.name for directory in self.bundled_directory.iterdir())

    def load_bundled(self, name: str) -> ModelT:
        return self.model_class.load(self.bundled_directory / name)

    def load_stored(self, store: Store, digest: str) -> ModelT:
        with store.files.open_local_directory(get_model_directory(self.row_class, digest)) as directory:
            return self.model_class.load(directory)

    def find_model(self, context: JobContext, name: str) -> ModelT:
        """Resolves `name` as one of the team's models, then as a bundled model, then as a directory."""
        if row := context.store.find(self.row_class, name=name):
            return self.load_stored(context.store, row.digest)
        if name.lower() in self.bundled_names:
            return self.load_bundled(name.lower())
        if not context.is_queued:
            directory = Path(name).expanduser()
            if (directory / self.card_filename).is_file():
                return self.model_class.load(directory)
        raise self._make_not_found_error(context.store, name)

    def require_model(self, store: Store, name: str) -> list[str]:
        """Returns the resource `NOUN NAME` of a team's model, and nothing for a bundled one."""
        if store.find(self.row_class, name=name):
            return [f"{self.row_class.get_noun()} {name}"]
        if name.lower() not in self.bundled_names:
            raise self._make_not_found_error(store, name)
        return []

    def store_model(self, store: Store, model: ModelT, name: str | None = None) -> TrainedModelRow:
        """A batch's models are always stored, so that they survive an upgrade or the deletion of their directory."""
        if not name and (row := store.find(self.row_class, digest=model.digest)):
            return row
        with store.files.create_temp_directory() as directory:
            get_progress_callback().verify_lease()
            card = model.card.model_dump(mode="json")
            return add_trained_model(store, self.row_class, name, model.digest, card, model.save(directory))

    def _make_not_found_error(self, store: Store, name: str) -> NotFound:
        available_names = [*store.list_names(self.row_class), *self.bundled_names]
        remedy = suggest_choice(name[:200], available_names)
        return NotFound(f"there is no {self.row_class.get_noun()} {name!r:.200}; {remedy}")


STYLES = ModelRegistry(style.Style, StyleRow, style.BUNDLED_DIRECTORY, style.CARD_FILENAME)
LAYOUT_MODELS = ModelRegistry(
    layout_model.LayoutModel, LayoutModelRow, layout_model.BUNDLED_DIRECTORY, layout_model.CARD_FILE_NAME
)


def describe_model_row(row: TrainedModelRow) -> dict[str, Any]:
    metadata = {key: row.card[key] for key in ("licence", "conditions", "exemplars") if key in row.card}
    return {row.get_noun().replace(" ", "_"): row.name, "digest": row.digest, **metadata, **row.card["provenance"]}
