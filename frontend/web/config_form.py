"""A form that is generated from a config class: its validation, and the model that its template renders."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pydantic

from frontend.web.config_schema import FieldSpec, Inputs, iter_field_specs, list_field_specs, parse_inputs, split_list
from scenemill.config.segmenter_training import PRESETS
from scenemill.core.schema import StrictModel, format_validation_error
from workers.services.resource_names import ResourceNames

_OPERATOR_KEYS = ("traffic", "traffic_port", "score.weights", "score.save")
"""A queued job cannot set these."""
_MAX_FLAT_FIELD_COUNT = 4
"""A section with more fields shows only its main ones until it is expanded."""


@dataclass(frozen=True)
class FormField:
    spec: FieldSpec
    value: str
    error: str | None
    suggestions: dict[str, str]
    """Labels by value."""

    @property
    def is_checked(self) -> bool:
        return (self.value or self.spec.default) == "true"


@dataclass(frozen=True)
class FormSection:
    header: FormField | None
    """None for the top level."""
    main_fields: list[FormField]
    other_fields: list[FormField]
    sections: list["FormSection"]
    is_collapsed: bool


@dataclass
class ConfigForm[ConfigT: StrictModel]:
    config_class: type[ConfigT]
    inputs: Inputs
    errors: dict[str, str] = field(default_factory=dict)
    """By the path of a field or section, or by "" for the whole form."""

    @property
    def specs(self) -> tuple[FieldSpec, ...]:
        return list_field_specs(self.config_class)

    def parse_values(self) -> dict[str, Any]:
        return parse_inputs(self.specs, self.inputs)

    def validate(self, values: dict[str, Any]) -> ConfigT | None:
        """Returns None after recording every error."""
        try:
            return self.config_class.model_validate(values)
        except pydantic.ValidationError as validation_error:
            for error in validation_error.errors():
                message = format_validation_error(error | {"loc": ()})
                self.add_error("a value is required" if error["type"] == "missing" else message, error["loc"])
            return None

    def add_error(self, message: str, location: tuple[int | str, ...] = ()) -> None:
        """Attach `message` to the field at `location`. If that is a section, prefer a field that the message names."""
        specs = {spec.path: spec for spec in iter_field_specs(self.specs)}
        prefixes = [".".join(map(str, location[:length])) for length in range(len(location), 0, -1)]
        path = next((prefix for prefix in prefixes if prefix in specs), "")
        if not path or specs[path].type == "section":
            path = self._find_named_field(message, path, specs) or path
        self.errors.setdefault(path, message)

    def build_sections(
        self, names: ResourceNames, main_paths: Collection[str], hidden_paths: Collection[str] = ()
    ) -> FormSection:
        """A field in `hidden_paths` is shown only if it has a value or an error."""
        suggestions = _get_suggestions_by_key(names)

        def is_in_use(spec: FieldSpec) -> bool:
            return any(
                member.path in self.errors or self.inputs.get(member.path, "") not in ("", member.default)
                for member in iter_field_specs((spec,))
            )

        def is_shown(spec: FieldSpec) -> bool:
            is_hidden = spec.path in hidden_paths or spec.path.endswith(_OPERATOR_KEYS)
            is_constant = spec.path == "kind" or len(spec.choices) == 1
            return not is_constant and (not is_hidden or is_in_use(spec))

        def make_field(spec: FieldSpec) -> FormField:
            return FormField(
                spec, self.inputs.get(spec.path, ""), self.errors.get(spec.path), suggestions.get(spec.key, {})
            )

        def make_section(header: FieldSpec | None, specs: tuple[FieldSpec, ...]) -> FormSection:
            shown_specs = [spec for spec in specs if is_shown(spec)]
            leaves = [spec for spec in shown_specs if spec.type != "section"]
            main_leaves = [spec for spec in leaves if spec.is_required or spec.path in main_paths]
            has_main_fields = bool(main_leaves)
            if not has_main_fields or len(leaves) <= _MAX_FLAT_FIELD_COUNT:
                main_leaves = leaves
            main_leaves = [spec for spec in leaves if spec in main_leaves or is_in_use(spec)]
            return FormSection(
                header=make_field(header) if header else None,
                main_fields=[make_field(spec) for spec in main_leaves],
                other_fields=[make_field(spec) for spec in leaves if spec not in main_leaves],
                sections=[make_section(spec, spec.children) for spec in shown_specs if spec.type == "section"],
                is_collapsed=bool(header and not (header.has_toggle or has_main_fields or is_in_use(header))),
            )

        return make_section(None, self.specs)

    def _find_named_field(self, message: str, section_path: str, specs: dict[str, FieldSpec]) -> str | None:
        """Messages name a field by its key, in backticks or before a colon, or by its quoted value."""
        paths = [path for path in specs if path.startswith(section_path) and specs[path].key != "kind"]
        for key in re.findall(r"^[\w.]+(?=:)|(?<=`)[\w.]+(?=`)", message):
            if matches := [path for path in paths if f".{path}".endswith(f".{key}")]:
                return min(matches, key=len)
        quoted_value = re.search(r"(?<!\w)(['\"])(.+?)\1", message)
        for path in paths if quoted_value else ():
            text = self.inputs.get(path, "").strip()
            if quoted_value and quoted_value[2] in (text, *split_list(text)):
                return path
        return None


def _get_suggestions_by_key(names: ResourceNames) -> dict[str, dict[str, str]]:
    values_by_keys = {
        ("style", "start_from"): names.styles,
        ("layout_model",): names.layout_models,
        ("painter",): names.backends,
        ("labels",): names.label_sets,
        ("source",): names.sources,
        ("collection", "collections", "layouts"): names.collections,
        ("selection",): names.selections,
        ("train", "val", "also", "dataset", "labelled", "target"): names.labelled_splits,
        ("unlabelled", "holdout"): names.all_splits,
        ("preset",): list(PRESETS),
    }
    suggestions = {key: dict.fromkeys(values, "") for keys, values in values_by_keys.items() for key in keys}
    return suggestions | dict.fromkeys(("batch", "batches", "on_top_of"), names.batches)
