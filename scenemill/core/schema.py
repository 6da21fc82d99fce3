"""The validated base model for user input (recipes, label sets, cameras) and for stored metadata."""

import difflib
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

import pydantic

from scenemill.errors import InputError

MAX_CONFIG_BYTES = 1 << 20
_REMEDIES_BY_CHARACTER = {
    "\xa0": "replace its no-break spaces with plain ones",
    "\u201c": "replace its curly quotes with straight ones",
}


class StrictModel(pydantic.BaseModel):
    """An immutable model that rejects unknown keys.

    A field's serialized key is its alias if it has one, and otherwise its name. Input data, dumps and error messages
    use serialized keys. Only the constructor also accepts the name of an aliased field.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )

    extra_input_keys: ClassVar[frozenset[str]] = frozenset()
    """Names of aliased fields that input data may use as well as the alias."""

    if not TYPE_CHECKING:

        def __init__(self, /, **values: Any) -> None:
            if aliases := _get_aliases(type(self)):
                values = {aliases.get(name, name): value for name, value in values.items()}
            super().__init__(**values)

        # Without this marker, pydantic routes input data through __init__ too, which would accept field names there.
        __init__.__pydantic_base_init__ = True

    @pydantic.model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        return cls.normalize_keys(values)

    @classmethod
    def normalize_keys(cls, values: Any) -> Any:
        """Return `values` with lower-case keys. Raise ValueError for an unknown or duplicate key."""
        accepted_keys = _get_accepted_keys(cls)
        if not isinstance(values, dict) or values.keys() <= accepted_keys:
            return values
        normalized = {}
        for raw_key, value in values.items():
            key = str(raw_key).strip().lower()
            if key in normalized:
                raise ValueError(f"the key {key!r} is given twice; keep one")
            if key not in accepted_keys:
                choices = [cls.get_serialized_key(name) for name in cls.model_fields]
                raise ValueError(f"unknown key {raw_key!r}; {suggest_choice(key, choices)}")
            normalized[key] = value
        return normalized

    @classmethod
    def get_serialized_key(cls, field_name: str) -> str:
        return _get_aliases(cls).get(field_name, field_name)

    @property
    def explicit_keys(self) -> set[str]:
        """The serialized keys of the fields that were set explicitly."""
        return {self.get_serialized_key(name) for name in self.model_fields_set}

    def to_keyed_values(self) -> dict[str, Any]:
        """Return the field values by serialized key, without converting nested models."""
        return {self.get_serialized_key(name): getattr(self, name) for name in type(self).model_fields}

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validate `values`. An error message starts with `origin`, which names where they came from."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise InputError(f"{origin}: {format_validation_error(error.errors()[0])}") from None

    @classmethod
    def from_yaml(cls, path: str | PathLike[str]) -> Self:
        """Read a user-written YAML or JSON file."""
        path = Path(path).expanduser()
        return cls.parse(read_config_file(path), path)

    @classmethod
    def from_json(cls, path: Path) -> Self:
        """Read a machine-written JSON file."""
        try:
            return cls.parse(json.loads(path.read_bytes()), path)
        except (OSError, RecursionError, ValueError) as error:
            raise InputError(f"{path}: cannot be read ({error}); correct it, or copy it again") from None


@cache
def _get_aliases(model_class: type[StrictModel]) -> dict[str, str]:
    return {name: field.alias for name, field in model_class.model_fields.items() if field.alias}


@cache
def _get_accepted_keys(model_class: type[StrictModel]) -> set[str]:
    return {model_class.get_serialized_key(name) for name in model_class.model_fields} | model_class.extra_input_keys


def make_optional_field(alias: str | None = None) -> Any:
    """Declare a field that earlier releases lack. Dumps omit it while it is None, so existing digests are stable."""
    return pydantic.Field(None, alias=alias, exclude_if=lambda value: value is None)


def read_config_file(path: Path, max_bytes: int = MAX_CONFIG_BYTES) -> Any:
    """Parse a `.json` file as JSON, and any other file as YAML."""
    from ruamel.yaml import YAMLError

    from scenemill.core.bounded_yaml import load_bounded_yaml

    file_format = "JSON" if path.suffix.lower() == ".json" else "YAML"
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MB; is it the right file?")
        data = path.read_bytes()
        if file_format == "JSON":
            return json.loads(data, object_pairs_hook=_reject_duplicate_keys)
        return load_bounded_yaml(data, max_bytes, path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except (RecursionError, TypeError, ValueError, YAMLError) as error:
        cause = " ".join(str(error).split("To suppress")[0].replace('in "<byte string>", ', "at ").split())
        remedies = (remedy for character, remedy in _REMEDIES_BY_CHARACTER.items() if character.encode() in data)
        remedy = next(remedies, "correct it and save it as UTF-8")
        raise InputError(f"{path}: not valid {file_format} ({cause}); {remedy}") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        duplicate_key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {duplicate_key!r} is given twice")
    return values


def compute_digest(*parts: Any) -> str:
    """Return a stable hash of JSON-serializable values and models."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def suggest_choice(value: str, choices: list[str]) -> str:
    """Return the remedy part of an error message for a `value` that is not in `choices`."""
    matches = difflib.get_close_matches(value, choices, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"use one of: {', '.join(choices):.400}"


def parse_choice(value: object, choices: Iterable[str]) -> str:
    """Match `value` against `choices`, ignoring letter case and surrounding whitespace."""
    choice = str(value).strip().lower()
    choices = list(choices)
    if choice not in choices:
        raise ValueError(f"{value!r:.60} is unknown; {suggest_choice(choice, choices)}")
    return choice


def make_choice_validator(literal: Any) -> pydantic.BeforeValidator:
    return pydantic.BeforeValidator(lambda value: parse_choice(value, get_args(literal)))


def format_validation_error(error: Mapping[str, Any]) -> str:
    """Format one entry of `ValidationError.errors()` as a one-line message."""
    location = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "missing":
        problem = "missing; add it"
    elif error["type"] == "model_type":
        problem = f"expected 'key: value' entries, not {error['input']!r:.60}"
    else:
        problem = f"{error['msg'][0].lower()}{error['msg'][1:]}, not {error['input']!r:.60}"
    return f"{location}: {problem}" if location else problem
