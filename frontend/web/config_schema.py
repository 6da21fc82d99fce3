"""The fields of a config class as form inputs, and conversion between a config's values and those inputs.

An input is named by its dotted path of serialized keys, and holds text. An empty input leaves its key unset.
"""

import ast
import csv
import inspect
import itertools
import json
import re
import sys
import textwrap
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

import pydantic
from pydantic.fields import FieldInfo

from scenemill.core.size import Size

FieldType = Literal["section", "choice", "boolean", "list", "range", "objects", "text"]
Inputs = Mapping[str, str]


@dataclass(frozen=True)
class FieldSpec:
    path: str
    type: FieldType
    description: str
    is_required: bool
    default: str
    """As input text. That of a section is "true" if the section is present by default."""
    is_nullable: bool
    choices: tuple[str, ...] = ()
    children: tuple["FieldSpec", ...] = ()

    @property
    def key(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def has_toggle(self) -> bool:
        """Whether this is a section with a checkbox, which is the input at its own path."""
        return self.type == "section" and self.is_nullable


@cache
def list_field_specs(config_class: type[pydantic.BaseModel], prefix: str = "") -> tuple[FieldSpec, ...]:
    docstrings = _read_field_docstrings(config_class)
    return tuple(
        _make_field_spec(prefix + (field.alias or name), field, field.description or docstrings.get(name, ""))
        for name, field in config_class.model_fields.items()
    )


def iter_field_specs(specs: tuple[FieldSpec, ...]) -> Iterator[FieldSpec]:
    """Yield `specs` and all their descendants."""
    for spec in specs:
        yield spec
        yield from iter_field_specs(spec.children)


def format_inputs(specs: tuple[FieldSpec, ...], values: Mapping[str, Any]) -> dict[str, str]:
    """`values` is a config's explicit fields, as JSON values."""
    inputs = {}
    for spec in specs:
        if spec.key not in values:
            continue
        value = values[spec.key]
        if spec.type != "section":
            is_json = spec.type == "objects" and isinstance(value, list)
            inputs[spec.path] = json.dumps(value, ensure_ascii=False) if is_json else _format_value(value)
            continue
        if spec.has_toggle:
            inputs[spec.path] = _format_value(value is not None)
        inputs |= format_inputs(spec.children, value or {})
    return inputs


def parse_inputs(specs: tuple[FieldSpec, ...], inputs: Inputs) -> dict[str, Any]:
    """Return the values for the config class to validate. It converts numbers and booleans from their text."""
    values: dict[str, Any] = {}
    for spec in specs:
        text = inputs.get(spec.path, "").strip()
        if spec.type != "section":
            # A checkbox is always submitted, but some checks depend on which keys are set.
            if text and not (spec.type == "boolean" and text == spec.default):
                values[spec.key] = _parse_text(spec.type, text)
        elif spec.has_toggle and (text or spec.default) != "true":
            if spec.default == "true":
                values[spec.key] = None
        elif (section := parse_inputs(spec.children, inputs)) or spec.has_toggle or spec.is_required:
            values[spec.key] = section
    return values


def split_list(text: str) -> list[str]:
    """Split on commas. As in CSV, an item in double quotes may contain one."""
    try:
        (items,) = csv.reader([text], skipinitialspace=True)
    except csv.Error:
        return [text]
    return [item.strip() for item in items if item.strip()]


def _parse_text(field_type: FieldType, text: str) -> Any:
    if field_type == "objects":
        with suppress(RecursionError, ValueError):  # Any other text is for the field's own shorthand.
            return json.loads(text)
    return split_list(text) if field_type == "list" or (field_type == "range" and "," in text) else text


def _format_value(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case dict():
            return ", ".join(f"{key}={item}" for key, item in value.items())
        case list() | tuple() if not isinstance(value, Size):
            return ", ".join(_quote_item(_format_value(item)) for item in value)
    return str(value)


def _quote_item(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _make_field_spec(path: str, field: FieldInfo, description: str) -> FieldSpec:
    members = list(_iter_union_members(field.annotation))
    is_nullable = types.NoneType in members
    members = [member for member in members if member is not types.NoneType]
    origins = {typing.get_origin(member) for member in members}
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    default_text = _format_value(default)
    field_type: FieldType = "text"
    choices: tuple[str, ...] = ()
    children: tuple[FieldSpec, ...] = ()
    if _is_model_class(members[0]):
        field_type, default_text = "section", _format_value(default is not None)
        children = list_field_specs(members[0], f"{path}.")
    elif origins == {Literal}:
        field_type = "choice"
        choices = tuple(_format_value(choice) for member in members for choice in typing.get_args(member))
    elif members == [bool]:
        field_type, choices = "choice" if default is None else "boolean", ("true", "false")
    elif any(_is_model_class(argument) for argument in typing.get_args(members[0])):
        field_type = "objects"
    elif origins == {list}:
        field_type = "list"
    elif origins == {tuple}:
        field_type = "range"
    return FieldSpec(path, field_type, description, field.is_required(), default_text, is_nullable, choices, children)


def _is_model_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel)


def _iter_union_members(annotation: Any) -> Iterator[Any]:
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        yield from _iter_union_members(typing.get_args(annotation)[0])
    elif origin in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from _iter_union_members(member)
    else:
        yield annotation


def _read_field_docstrings(config_class: type[pydantic.BaseModel]) -> dict[str, str]:
    """Pydantic can read them too, but only while a class is defined, which would slow the start of every command."""
    docstrings = {}
    for base in reversed(config_class.__mro__):
        if not (issubclass(base, pydantic.BaseModel) and base.model_fields):
            continue
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        assert isinstance(definition, ast.ClassDef)
        for statements in itertools.pairwise(definition.body):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                    docstrings[name] = _expand_constants(" ".join(docstring.split()), sys.modules[base.__module__])
    return docstrings


def _expand_constants(text: str, module: types.ModuleType) -> str:
    """Replace the names of the module's constants, which mean nothing to a user, with their values."""
    return re.sub(r"\b[A-Z]+(_[A-Z]+)+\b", lambda match: str(getattr(module, match[0], match[0])), text)
