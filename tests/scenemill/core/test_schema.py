import pydantic
import pytest

from scenemill.core.graph import Node
from scenemill.core.schema import StrictModel, compute_digest, make_optional_field
from scenemill.errors import InputError


class AliasedModel(StrictModel):
    row_count: int = pydantic.Field(alias="rows", ge=1)
    image_hash: str | None = make_optional_field(alias="hash")


class UnaliasedModel(StrictModel):
    rows: int


class ParentModel(StrictModel):
    child: AliasedModel


def test_constructor_accepts_field_names_and_aliases():
    model = AliasedModel(row_count=2)
    assert model == AliasedModel(**model.model_dump()) == AliasedModel.parse({" Rows": 2}, "test")
    assert model.explicit_keys == {"rows"}
    assert model.to_keyed_values() == {"rows": 2, "hash": None}


@pytest.mark.parametrize(
    "validate",
    [
        lambda: AliasedModel.model_validate({"row_count": 2}),
        lambda: AliasedModel.model_validate_json('{"row_count": 2}'),
        lambda: pydantic.TypeAdapter(list[AliasedModel]).validate_python([{"row_count": 2}]),
        lambda: ParentModel(child={"row_count": 2}),
    ],
)
def test_input_data_rejects_names_of_aliased_fields(validate):
    with pytest.raises(pydantic.ValidationError, match="unknown key 'row_count'"):
        validate()


def test_extra_input_key_is_accepted():
    assert Node.parse({"id": "a", "class_name": "car"}, "test") == Node.parse({"id": "a", "class": "car"}, "test")


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [({}, "rows: missing"), ({"rows": 0}, "rows: input should be"), ({"row": 1}, "did you mean 'rows'")],
)
def test_errors_use_serialized_keys(values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        AliasedModel.parse(values, "test")


def test_digest_ignores_field_names_and_unset_optional_fields():
    assert compute_digest(AliasedModel(row_count=2)) == compute_digest(UnaliasedModel(rows=2))
