"""Exporting and importing styles as directories."""

from pathlib import Path

from workers.context import JobContext
from workers.jobs.style import transfer
from workers.jobs.style.results import StyleExportResult, StyleResult


def export_style(name: str, output_directory: Path, with_exemplars: bool) -> StyleExportResult:
    return transfer.export_style(JobContext(), name, output_directory, with_exemplars)


def import_style(directory: Path, name: str | None) -> StyleResult:
    return transfer.import_style(JobContext(), directory.expanduser(), name)
