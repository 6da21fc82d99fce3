"""The metadata files of an export: its data card, and a dataset config for mmsegmentation."""

import re
from pathlib import Path
from typing import Any

import jinja2

from scenemill.batches.directory_layout import DirectoryLayout
from scenemill.batches.manifest import Manifest
from scenemill.config.segmenter_training import MAX_FINETUNE_CROPS_PER_IMAGE, SegmenterTrainingConfig
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import IGNORE
from scenemill.datasets.mask_encodings import has_cityscapes_ids

DATA_CARD_FILE = "data-card.md"
MMSEG_CONFIG_FILE = "mmseg_dataset.py"


def _escape_markdown(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|])", r"\\\1", " ".join(str(value).split()))


def _to_python_literal(value: object) -> str:
    # mmengine substitutes anything in double braces, even inside a string.
    return ascii(value).replace("{", r"\x7b")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("scenemill.batches"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["escape_markdown"] = _escape_markdown
_TEMPLATES.filters["to_literal"] = _to_python_literal


def write_metadata_files(
    directory: Path, manifest: Manifest, layout: DirectoryLayout | None, report: dict[str, Any] | None
) -> None:
    """`report` is the batch's score report, if it has one."""
    # Only a score with real training images has a mixing schedule, which is already limited by their count.
    protocol = report["protocol"] if report and report.get("train") else {}
    context = {
        "manifest": manifest,
        "report": report,
        "training_config": SegmenterTrainingConfig(**protocol),
        "max_finetune_crops": None if protocol else MAX_FINETUNE_CROPS_PER_IMAGE,
        "ignore_index": IGNORE,
    }
    (directory / DATA_CARD_FILE).write_text(_TEMPLATES.get_template(DATA_CARD_FILE).render(context), encoding="utf-8")
    if layout:
        image_directory, mask_directory = layout.get_directories(Path(), manifest)
        config_text = _TEMPLATES.get_template("mmseg.txt").render(
            context,
            layout=layout,
            image_suffix=layout.get_image_suffix(manifest),
            image_directory=image_directory.as_posix(),
            mask_directory=mask_directory.as_posix(),
            labels=CITYSCAPES19 if has_cityscapes_ids(manifest.labels) else manifest.labels,
        )
        (directory / MMSEG_CONFIG_FILE).write_text(config_text, encoding="utf-8")
