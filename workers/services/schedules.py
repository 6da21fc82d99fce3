"""Managing schedules and starting their runs."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any

from scenemill.config.jobs import ScheduleConfig, dump_explicit_fields
from scenemill.config.scoring import ScoreConfig
from workers.queue.planner import plan_job
from workers.services.admission import admit_job
from workers.services.jobs import build_job_values, describe_job
from workers.services.views import JobDetail, Page, ScheduleView, make_page
from workers.store import schedules as schedule_store
from workers.store.models import JobRow, ScheduleRow
from workers.store.store import Store


def put_schedule(store: Store, name: str, config: ScheduleConfig) -> ScheduleView:
    """Create or update a schedule. Settings that `config` does not set keep their values."""
    uses = admit_job(store, config.recipe, is_scheduled=True)
    return _update_schedule(store, name, dump_explicit_fields(config), uses)


def set_schedule_paused(store: Store, name: str, is_paused: bool) -> ScheduleView:
    """The recipe is not validated again, so that a schedule whose runs fail can be paused."""
    return _update_schedule(store, name, {"paused": is_paused}, schedule_store.find_schedule(store, name).uses)


def get_schedule(store: Store, name: str) -> ScheduleView:
    return _describe_schedule(schedule_store.find_schedule(store, name))


def list_schedules(store: Store, limit: int, cursor: int | None) -> Page[ScheduleView]:
    rows = store.list_page(ScheduleRow, limit, cursor)
    return make_page([_describe_schedule(row) for row in rows], [row.id for row in rows], limit)


def delete_schedule(store: Store, name: str) -> None:
    schedule_store.delete_schedule(store, schedule_store.find_schedule(store, name))


def run_schedule_now(store: Store, name: str) -> JobDetail:
    schedule = schedule_store.find_schedule(store, name)
    job = schedule_store.start_run(store, schedule, plan_job, _build_run_values(schedule), None)
    return describe_job(store, job)


def start_due_run(store: Store, schedule: ScheduleRow, now: float) -> JobRow:
    """The next run is scheduled after `now`, so any number of missed runs coalesce into this one."""
    return schedule_store.start_run(
        store, schedule, plan_job, _build_run_values(schedule), lambda: _parse_config(schedule).get_next_run_time(now)
    )


def _update_schedule(store: Store, name: str, changes: dict[str, Any], uses: list[str]) -> ScheduleView:
    """An overdue run stays due unless `cron` or `timezone` changes."""
    existing_schedule = store.find(ScheduleRow, name=name)
    request = (existing_schedule.request if existing_schedule else {}) | changes
    config = ScheduleConfig.model_validate(request)
    due = config.get_next_run_time(time.time())
    if existing_schedule and existing_schedule.due and due:
        existing_config = _parse_config(existing_schedule)
        if (existing_config.cron, existing_config.timezone) == (config.cron, config.timezone):
            due = existing_schedule.due
    return _describe_schedule(schedule_store.put_schedule(store, name, request=request, uses=uses, due=due))


def _build_run_values(schedule: ScheduleRow) -> dict[str, Any]:
    recipe = _parse_config(schedule).recipe
    defaults = {"score": None if recipe.augment else ScoreConfig.model_validate({}), "name": schedule.name}
    update = {field: value for field, value in defaults.items() if field not in recipe.model_fields_set}
    return build_job_values(recipe.model_copy(update=update | {"seed": secrets.randbits(32)}), schedule.uses)


def _parse_config(schedule: ScheduleRow) -> ScheduleConfig:
    return ScheduleConfig.model_validate(schedule.request)


def _describe_schedule(schedule: ScheduleRow) -> ScheduleView:
    config = _parse_config(schedule)
    return ScheduleView(
        name=schedule.name or "",
        cron=config.cron,
        timezone=config.timezone,
        keep=config.keep,
        paused=config.paused,
        recipe=schedule.request["recipe"],
        due_at=datetime.fromtimestamp(schedule.due, UTC) if schedule.due else None,
    )
