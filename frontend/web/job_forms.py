"""The pages that submit a job of any registered kind, and that preview a recipe."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from frontend.api.jobs import notify_workers
from frontend.web.config_form import ConfigForm
from frontend.web.config_schema import format_inputs, list_field_specs
from frontend.web.job_examples import list_examples
from frontend.web.jobs import list_thumbnail_paths, make_job_items
from frontend.web.pages import FormInputs, SessionStore, make_url, redirect_to, render_page
from scenemill.config.recipe import Recipe
from scenemill.core.schema import suggest_choice
from scenemill.errors import InputError, NotFound
from scenemill.queue_client import ID_PATTERN
from workers.services import job_configs, jobs
from workers.services.access import Store
from workers.services.job_configs import JobConfig
from workers.services.previews import PREVIEW_SAMPLE_COUNT, make_preview_recipe
from workers.services.resource_names import list_resource_names
from workers.services.views import JobDetail

_HIDDEN_PATHS = {
    "batch": ("augment", "improve", "score.on_accepted"),
    "augment": ("capture", "collection", "focus", "selection", "sample", "improve", "score.on_accepted"),
    "improve": ("capture", "collection", "selection", "sample", "augment", "score.on_accepted"),
    "score": ("score.on_accepted",),
}
"""Fields that a kind's config class has, but that the kind rejects."""
_PREVIEW_KINDS = ("batch", "augment")
router = APIRouter()

_JobId = Annotated[str | None, Query(pattern=ID_PATTERN)]


def make_job_form_url(kind: str, values: dict[str, Any], **parameters: str) -> str:
    """Return the URL of the kind's form, filled in with `values`."""
    return make_url(f"/new/{kind}", format_inputs(list_field_specs(_get_config_class(kind)), values) | parameters)


@router.get("/new/{kind}")
def show_job_form(
    request: Request, store: SessionStore, kind: str, copy: _JobId = None, preview: _JobId = None
) -> Response:
    """The inputs are those of the job `copy`, or else the query's, or else those of the kind's first example."""
    config_class = _get_config_class(kind)
    specs = list_field_specs(config_class)
    inputs = dict(request.query_params)
    if copy:
        inputs = format_inputs(specs, jobs.get_job(store, copy).request)
    elif not inputs:
        inputs = format_inputs(specs, next(iter(list_examples(kind, list_resource_names(store)).values()), {}))
    preview_job = jobs.get_job(store, preview) if preview else None
    return _render_job_form(request, store, kind, ConfigForm(config_class, inputs), preview_job)


@router.post("/new/{kind}")
def submit_job_form(
    request: Request, store: SessionStore, kind: str, inputs: FormInputs, preview: bool = False
) -> Response:
    form = ConfigForm(_get_config_class(kind), inputs)
    values = form.parse_values()
    if config := form.validate(values | {"kind": kind}):
        try:
            job = _submit_config(store, config, preview and kind in _PREVIEW_KINDS)
        except InputError as error:
            form.add_error(str(error))
        else:
            notify_workers(request)
            return redirect_to(make_job_form_url(kind, values, preview=job.id) if preview else f"/jobs/{job.id}")
    return _render_job_form(request, store, kind, form, None)


def _submit_config(store: Store, config: JobConfig, is_preview: bool) -> JobDetail:
    if is_preview and isinstance(config, Recipe):
        config = make_preview_recipe(config)
    job, _ = jobs.submit_job(store, config, None)
    return job


def _get_config_class(kind: str) -> type[JobConfig]:
    config_classes = job_configs.list_form_config_classes()
    if kind not in config_classes:
        raise NotFound(f"there is no job kind {kind!r:.60}; {suggest_choice(kind, list(config_classes))}")
    return config_classes[kind]


def _render_job_form(
    request: Request, store: Store, kind: str, form: ConfigForm[Any], preview_job: JobDetail | None
) -> Response:
    names = list_resource_names(store)
    examples = {title: format_inputs(form.specs, values) for title, values in list_examples(kind, names).items()}
    main_paths = {path for inputs in examples.values() for path in inputs}
    return render_page(
        request,
        "job-form",
        422 if form.errors else 200,
        kind=kind,
        tabs=[(name, f"/new/{name}", name == kind) for name in job_configs.list_form_config_classes()],
        description=job_configs.describe_job_kind(kind),
        example_urls={title: make_url(f"/new/{kind}", inputs) for title, inputs in examples.items()},
        root_section=form.build_sections(names, main_paths, _HIDDEN_PATHS.get(kind, ())),
        errors=form.errors,
        preview_sample_count=PREVIEW_SAMPLE_COUNT if kind in _PREVIEW_KINDS else None,
        preview=make_job_items(store, [preview_job])[0] if preview_job else None,
        thumbnail_paths=list_thumbnail_paths(preview_job) if preview_job else [],
    )
