"""Exporting styles to directories, and importing them into another store."""

from pathlib import Path

from generator.style.style import CARD_FILENAME, Style
from scenemill.core.fields import Name
from scenemill.core.schema import StrictModel, compute_digest
from scenemill.errors import Conflict, InputError
from scenemill.runtime.outputs import OutputDirectory
from workers.context import JobContext
from workers.jobs.style.lazy_filter import attach_consistency_filter
from workers.jobs.style.results import StyleExportResult, StyleResult
from workers.model_registry import STYLES, describe_model_row
from workers.store.models import StyleRow


class _StyleImportConfig(StrictModel):
    name: Name


def prepare_export(context: JobContext, style: Style) -> Style:
    """Drop the exemplars, after training the consistency filter that needs them."""
    return attach_consistency_filter(context, style).drop_exemplars()


def write_style_files(style: Style, output_directory: OutputDirectory) -> None:
    """The caller must hold the lock of `output_directory`."""
    with output_directory.stage_files(last=CARD_FILENAME) as staging_directory:
        style.save(staging_directory)


def export_style(context: JobContext, name: str, output_path: Path, with_exemplars: bool) -> StyleExportResult:
    stored_style = STYLES.find_model(context, name)
    style = stored_style if with_exemplars else prepare_export(context, stored_style)
    output_directory = OutputDirectory(output_path, compute_digest("style", style.digest))
    with output_directory.acquire_lock():
        write_style_files(style, output_directory)
    exemplar_count = style.card.exemplars or 0
    return StyleExportResult(
        output_directory=str(output_directory.path),
        digest=style.digest,
        exemplar_count=exemplar_count,
        omitted_exemplar_count=(stored_style.card.exemplars or 0) - exemplar_count,
    )


def import_style(context: JobContext, directory: Path, name: str | None) -> StyleResult:
    if not (directory / CARD_FILENAME).is_file():
        raise InputError(f"{directory}: has no {CARD_FILENAME}; give the directory that `style export` wrote")
    style = Style.load(directory)
    name = _StyleImportConfig.parse({"name": name or style.card.name}, "the command").name
    context.store.require_unused_name(StyleRow, name)
    row = STYLES.store_model(context.store, style, name)
    if row.name != name:
        raise Conflict(f"{directory}: this style is already stored as {row.name!r}; use that name")
    return StyleResult.model_validate(describe_model_row(row))
