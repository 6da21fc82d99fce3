"""The ORM models. A schema change here needs a migration."""

from workers.store.models.artifacts import (
    GENERATING_STATE,
    BatchRow,
    LayoutModelRow,
    ScoredBatchRow,
    ScoreRow,
    StyleRow,
    TrainedModelRow,
)
from workers.store.models.base import BaseRow, NamedRow, TeamOwnedRow, TeamRow
from workers.store.models.graphs import (
    CaptureRow,
    CollectionRow,
    GraphRow,
    GraphSummaryRow,
    SelectedGraphRow,
    SelectionRow,
)
from workers.store.models.service import (
    ACTIVE_JOB_STATES,
    OPEN_TASK_STATES,
    DatasetRow,
    JobBatchRow,
    JobRow,
    LogLineRow,
    RegistrationRow,
    ScheduleRow,
    SimulatorRow,
    TaskRow,
    TokenRow,
)

__all__ = [
    "ACTIVE_JOB_STATES",
    "GENERATING_STATE",
    "OPEN_TASK_STATES",
    "BaseRow",
    "BatchRow",
    "CaptureRow",
    "CollectionRow",
    "DatasetRow",
    "GraphRow",
    "GraphSummaryRow",
    "JobBatchRow",
    "JobRow",
    "LayoutModelRow",
    "LogLineRow",
    "NamedRow",
    "RegistrationRow",
    "ScheduleRow",
    "ScoreRow",
    "ScoredBatchRow",
    "SelectedGraphRow",
    "SelectionRow",
    "SimulatorRow",
    "StyleRow",
    "TaskRow",
    "TeamOwnedRow",
    "TeamRow",
    "TokenRow",
    "TrainedModelRow",
]
