"""The geometry of the chart of mIoU over time. Coordinates are percentages of the plot area, from its top left."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from workers.services.views import ScoreSummary

_TICK_INTERVAL_COUNT = 4


class ChartPoint(NamedTuple):
    x: float
    y: float
    miou: float
    score: ScoreSummary


@dataclass(frozen=True)
class ChartSeries:
    arm: str
    points: list[ChartPoint]
    segments: list[tuple[ChartPoint, ChartPoint]]
    """They connect only scores of one protocol, because others are not comparable."""


@dataclass(frozen=True)
class MiouChart:
    series: list[ChartSeries]
    y_ticks: dict[int, float]
    oldest: ScoreSummary
    newest: ScoreSummary
    has_self_checks: bool


def build_miou_chart(scores: list[ScoreSummary]) -> MiouChart:
    """`scores` is not empty, and is ordered oldest first."""
    mious = [miou for score in scores for miou in score.miou.values()]
    tick_step = max(1, math.ceil((max(mious) - min(mious)) / _TICK_INTERVAL_COUNT))
    y_min = math.floor(min(mious) / tick_step) * tick_step
    y_max = max(math.ceil(max(mious) / tick_step) * tick_step, y_min + tick_step)
    start_time = scores[0].created_at
    duration = scores[-1].created_at - start_time

    def compute_y(miou: float) -> float:
        return round(100 * (y_max - miou) / (y_max - y_min), 2)

    series: dict[str, ChartSeries] = {}
    last_points: dict[tuple[str, str], ChartPoint] = {}
    for score in scores:
        x = round(100 * (score.created_at - start_time) / duration, 2) if duration else 50
        for arm, miou in score.miou.items():
            point = ChartPoint(x, compute_y(miou), miou, score)
            arm_series = series.setdefault(arm, ChartSeries(arm, [], []))
            arm_series.points.append(point)
            if last_point := last_points.get((arm, score.protocol_id)):
                arm_series.segments.append((last_point, point))
            last_points[arm, score.protocol_id] = point
    return MiouChart(
        series=[series[arm] for arm in sorted(series)],
        y_ticks={tick: compute_y(tick) for tick in range(y_min, y_max + 1, tick_step)},
        oldest=scores[0],
        newest=scores[-1],
        has_self_checks=any(score.kind == "self-check" for score in scores),
    )
