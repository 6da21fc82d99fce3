"""The filters with which templates format values."""

import io
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape
from ruamel.yaml import YAML

from workers.services.score_intervals import clip_reported_intervals


def quote_segment(text: str) -> str:
    return quote(text, safe="")


def format_percent(fraction: float | None, decimal_count: int = 2) -> str:
    return "" if fraction is None else f"{fraction:.{decimal_count}%}"


def _format_time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if time else ""


def _format_code_spans(text: str) -> Markup:
    """Escape `text`, and mark up what is in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _format_yaml(values: Any) -> str:
    yaml = YAML()
    yaml.width = 120
    stream = io.StringIO()
    yaml.dump(values, stream)
    return stream.getvalue()


TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    "quote_segment": quote_segment,
    "format_code_spans": _format_code_spans,
    "format_count": lambda count: f"{count:,}",
    "format_difference": lambda difference: "" if difference is None else f"{difference:+.1f}",
    "format_headline": lambda report: clip_reported_intervals(report["headline"], report),
    "format_iou": lambda iou: "absent" if iou is None else f"{iou:.1f}",
    "format_percent": format_percent,
    "format_time": _format_time,
    "format_yaml": _format_yaml,
    "scale_bar": lambda fraction: round(1 + 98 * fraction**0.5, 1),
}
