"""The schedule pages and the form that creates or changes a schedule."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response

from frontend.api.jobs import notify_workers
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, OptionalName
from frontend.web.config_form import ConfigForm
from frontend.web.config_schema import format_inputs, list_field_specs
from frontend.web.formatting import quote_segment
from frontend.web.job_examples import list_examples
from frontend.web.jobs import make_job_items
from frontend.web.miou_chart import build_miou_chart
from frontend.web.pages import FormInputs, SessionStore, make_url, redirect_to, render_page
from scenemill.config.jobs import ScheduleConfig
from scenemill.core.fields import Name
from scenemill.core.schema import StrictModel
from scenemill.errors import InputError, NotFound
from workers.services import batches, job_lists, schedules
from workers.services.access import Store
from workers.services.resource_names import ResourceNames, list_resource_names

_MAX_CHART_SCORES = 200
_DEFAULT_VALUES = {"name": "nightly", "cron": "0 2 * * *", "timezone": "UTC", "keep": 7, "paused": False}
router = APIRouter()

_FormName = Annotated[Name, Form()]


class _ScheduleName(StrictModel):
    name: Name


class _NamedScheduleConfig(ScheduleConfig, _ScheduleName):
    """The order of the bases puts `name` first."""


@router.get("/schedules")
def list_schedules(request: Request, store: SessionStore, cursor: Cursor = None) -> Response:
    return render_page(request, "schedules", page=schedules.list_schedules(store, DEFAULT_PAGE_SIZE, cursor))


@router.get("/schedules/{name:path}")
def show_schedule(request: Request, store: SessionStore, name: Name, cursor: Cursor = None) -> Response:
    all_scores = batches.list_scores(store, _MAX_CHART_SCORES, None, None, schedule=name).items
    # A joint score of several batches is not the score of a run.
    scores = [score for score in reversed(all_scores) if len(score.batches) == 1]
    page = job_lists.list_jobs(store, DEFAULT_PAGE_SIZE, cursor, None, name)
    return render_page(
        request,
        "schedule",
        schedule=schedules.get_schedule(store, name),
        page=page,
        jobs=make_job_items(store, page.items),
        chart=build_miou_chart(scores) if scores else None,
    )


@router.post("/schedules/run")
def run_schedule_now(request: Request, store: SessionStore, name: _FormName) -> Response:
    schedules.run_schedule_now(store, name)
    notify_workers(request)
    return _redirect_to_schedule(name)


@router.post("/schedules/pause")
def pause_schedule(store: SessionStore, name: _FormName, paused: Annotated[bool, Form()]) -> Response:
    schedules.set_schedule_paused(store, name, paused)
    return _redirect_to_schedule(name)


@router.post("/schedules/delete")
def delete_schedule(store: SessionStore, name: _FormName) -> Response:
    schedules.delete_schedule(store, name)
    return redirect_to("/schedules")


@router.get("/schedule-form")
def show_schedule_form(request: Request, store: SessionStore, edit: OptionalName = None) -> Response:
    """`edit` names the schedule to change. Without it, the form creates one."""
    inputs = dict(request.query_params)
    if edit:
        values = schedules.get_schedule(store, edit).model_dump(mode="json", exclude={"name"})
        if not values["recipe"].get("augment"):
            values["recipe"].setdefault("score", {})  # A run is scored unless its recipe disables that.
        inputs = format_inputs(list_field_specs(_NamedScheduleConfig), values)
    elif not inputs:
        inputs = next(iter(_list_example_inputs(list_resource_names(store)).values()))
    return _render_schedule_form(request, store, ConfigForm(_NamedScheduleConfig, inputs), edit)


@router.post("/schedule-form")
def submit_schedule_form(
    request: Request, store: SessionStore, inputs: FormInputs, edit: OptionalName = None
) -> Response:
    form = ConfigForm(_NamedScheduleConfig, inputs)
    # An unset key would retain its stored value or enable scoring, which is not what the form shows.
    values: dict[str, Any] = {"timezone": "UTC", "keep": None, "paused": False} | form.parse_values()
    values["recipe"].setdefault("score", None)
    if config := form.validate(values | ({"name": edit} if edit else {})):
        if not edit and _has_schedule(store, config.name):
            form.add_error(f"schedule {config.name!r} already exists; choose another name, or edit it", ("name",))
        else:
            try:
                values.pop("name", None)
                schedules.put_schedule(store, config.name, ScheduleConfig.parse(values, "the schedule"))
                return _redirect_to_schedule(config.name)
            except InputError as error:
                form.add_error(str(error), ("recipe",))
    return _render_schedule_form(request, store, form, edit)


def _has_schedule(store: Store, name: str) -> bool:
    try:
        schedules.get_schedule(store, name)
    except NotFound:
        return False
    return True


def _redirect_to_schedule(name: str) -> Response:
    return redirect_to(f"/schedules/{quote_segment(name)}")


def _list_example_inputs(names: ResourceNames) -> dict[str, dict[str, str]]:
    specs = list_field_specs(_NamedScheduleConfig)
    return {
        title: format_inputs(specs, _DEFAULT_VALUES | {"recipe": {key: recipe[key] for key in recipe if key != "name"}})
        for title, recipe in list_examples("batch", names).items()
    }


def _render_schedule_form(request: Request, store: Store, form: ConfigForm[Any], edited_name: str | None) -> Response:
    names = list_resource_names(store)
    examples = _list_example_inputs(names)
    main_paths = {"recipe.score.on_accepted", *(path for inputs in examples.values() for path in inputs)}
    hidden_paths = ["recipe.seed", "name"] if edited_name else ["recipe.seed"]
    return render_page(
        request,
        "schedule-form",
        422 if form.errors else 200,
        edited_name=edited_name,
        action_url=make_url("/schedule-form", {"edit": edited_name}),
        example_urls={title: make_url("/schedule-form", inputs) for title, inputs in examples.items()},
        root_section=form.build_sections(names, main_paths, hidden_paths),
        errors=form.errors,
    )
