"""Turns pydantic's validation errors into one-sentence messages."""

from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from toccf_cli.errors import UsageError, suggestion

M = TypeVar("M", bound=BaseModel)


def validated(schema: type[M], values: Any, where: str) -> M:
    """Checks values against a schema. `where` names their origin, such as a file or a model."""
    try:
        return schema.model_validate(values, by_alias=True, by_name=False)
    except ValidationError as error:
        problem = error.errors()[0]
    path = problem["loc"]
    key = ".".join(map(str, _as_written(path, values)))
    if problem["type"] == "extra_forbidden":
        remedy = suggestion(str(path[-1]), _keys_at(schema, path[:-1]))
        raise UsageError(f"{where}: unknown key {key!r}; {remedy}")
    rule = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] in ("model_type", "dict_type"):
        rule = "Input should be `key: value` pairs"
    if rule.startswith("Input "):
        shown_value = f"{problem['input']!r:.60}"
        raise UsageError(
            f"{where}: {key or 'it'} is {shown_value}, but {rule.replace('Input', 'it')}."
        )
    raise UsageError(f"{where}: {key}: {rule}." if key else f"{where}: {rule}.")


def _as_written(path: Sequence[int | str], values: Any) -> list[int | str]:
    """Returns a key's path as the user wrote it.

    A single value may stand for a list of one. pydantic then adds an index, which is left out here.
    """
    steps = []
    for step in path:
        if isinstance(values, list) and isinstance(step, int):
            values = values[step]
        elif isinstance(step, int) and not (isinstance(values, dict) and step in values):
            continue
        elif isinstance(values, dict):
            values = values.get(step)
        steps.append(step)
    return steps


def _keys_at(schema: Any, path: Sequence[int | str]) -> list[str]:
    """Returns the keys that the schema allows at a path."""
    for step in path:
        fields = getattr(schema, "model_fields", None)
        schema = fields[step].annotation if fields else get_args(schema)[-1]
    return [field.alias or name for name, field in schema.model_fields.items()]
