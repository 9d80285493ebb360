"""Defines `Setting`, which is a kind of model with its parameters and seed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, Union, get_args, get_origin

from toccf_cli.data.view import View
from toccf_cli.errors import UsageError
from toccf_cli.models.base import Algorithm, Params
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.plugins.references import is_reference
from toccf_cli.models.plugins.user_errors import user_code
from toccf_cli.models.registry import algorithm_of
from toccf_cli.validation import validated


@dataclass(frozen=True)
class Setting:
    """Identifies a fit, apart from its data. Equal settings give equal fits."""

    kind: str  # a built-in model's name, or a plugin's reference such as FILE.py:NAME
    params: Params = field(compare=False)
    seed: int = 0
    _values: str = field(init=False, repr=False)  # `params` as JSON, since lists have no hash

    def __post_init__(self) -> None:
        object.__setattr__(self, "_values", json.dumps(self.params.model_dump(), sort_keys=True))
        if not self.random:  # every seed gives the same fit
            object.__setattr__(self, "seed", 0)

    @classmethod
    def of(cls, kind: str, params: Mapping[str, Any], seed: int = 0) -> "Setting":
        return cls(kind, make_params(kind, params, kind), seed)

    @property
    def algorithm(self) -> Algorithm[Any]:
        return algorithm_of(self.kind)

    @property
    def epochs(self) -> int:
        """The number of epochs to train for, or 1 if the model has no epochs."""
        return int(getattr(self.params, self.algorithm.epochs)) if self.algorithm.epochs else 1

    @property
    def parts(self) -> list["Setting"]:
        """The settings of the fits that a composite is built from."""
        required = (
            self.params.required_parts() if isinstance(self.params, CompositeParams) else None
        )
        return [Setting.of(part.kind, part.params, self.seed) for part in required or ()]

    @property
    def needs_tuning(self) -> bool:
        """Whether this is a composite whose parts `tune` has yet to choose."""
        return isinstance(self.params, CompositeParams) and self.params.required_parts() is None

    @property
    def algorithms(self) -> list[Algorithm[Any]]:
        """The algorithms of this model and of all its parts."""
        return [
            self.algorithm,
            *(algorithm for part in self.parts for algorithm in part.algorithms),
        ]

    @property
    def kinds(self) -> list[str]:
        """The kinds of this model and of all its parts."""
        return [self.kind, *(kind for part in self.parts for kind in part.kinds)]

    @property
    def reads_signals(self) -> bool:
        """Whether this model or any of its parts learns from signals."""
        return self.algorithm.reads_signals(self.params) or any(p.reads_signals for p in self.parts)

    def catalog_keys(self, view: View) -> list[str]:
        """Hashes what this model and its parts read of the view's table of items, if anything."""
        readers = [] if view.catalog is None else [a.catalog_key for a in self.algorithms]
        return [key_of(view) for key_of in readers if key_of]

    @property
    def random(self) -> bool:
        """Whether the seed changes the fit of this model or of any of its parts."""
        return any(algorithm.random for algorithm in self.algorithms)


def make_params(kind: str, given: Mapping[str, Any], where: str) -> Params:
    """Validates parameters from a flag or a config. `where` names their source in an error."""
    try:
        schema: type[Params] = algorithm_of(kind).params
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    fields = schema.model_fields
    if given and not fields and schema.model_config.get("extra") != "allow":
        raise UsageError(f"{where}: {kind} has no parameters; remove {next(iter(given))!r}.")
    values = dict(given)
    for key in given.keys() & fields.keys():
        types = get_args(fields[key].annotation) or (fields[key].annotation,)
        if values[key] == "none" and type(None) in types:
            values[key] = None
        elif int in types and isinstance(values[key], float) and values[key].is_integer():
            values[key] = int(values[key])  # as in T=1e3
        elif isinstance(values[key], list) and tuple in _base_types(fields[key].annotation):
            values[key] = tuple(values[key])  # JSON and YAML have no tuples
    if not is_reference(kind):
        return validated(schema, values, where)
    with user_code(f"Checking the parameters of {where}"):
        return validated(schema, values, where)


def _base_types(annotation: Any) -> list[Any]:
    """Returns the types that an annotation allows, without arguments: tuple for tuple[int]."""
    union = get_origin(annotation) in (Union, UnionType)
    return [
        get_origin(member) or member for member in (get_args(annotation) if union else [annotation])
    ]


def with_defaults(kind: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Adds any missing defaults to stored parameters, or returns them unchanged if invalid."""
    try:
        return make_params(kind, stored, kind).model_dump()
    except UsageError:
        return stored


def as_text(value: Any) -> str:
    """Writes a parameter's value as `--set` takes it."""
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)
