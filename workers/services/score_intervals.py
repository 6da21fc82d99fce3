"""Release 0.4.0 stored confidence intervals that exceed any possible difference of two IoUs."""

from typing import Any

from downstream.gain import clip_interval


def clip_reported_intervals(text: str, report: dict[str, Any]) -> str:
    """Replace the impossible intervals of a stored `report` in `text`, which is its headline or its page."""
    gains = [report.get("gain"), report.get("focus_gain"), (report.get("also") or {}).get("gain")]
    for gain in (*gains, *(report.get("class_gains") or {}).values()):
        if gain and (interval := gain["interval"]):
            text = text.replace(_format_interval(*interval), _format_interval(*clip_interval(*interval)))
    return text


def _format_interval(low: float, high: float) -> str:
    return f"{low:+.1f} to {high:+.1f}"
