"""Decides which parameters (axes) `tune` searches for a model, and lists the grid's points."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from toccf_cli.config.model_specs import ModelSpec, Request
from toccf_cli.config.schema import AUTO, TuneOptions
from toccf_cli.data.view import View
from toccf_cli.errors import UsageError
from toccf_cli.models.base import Grid, Params
from toccf_cli.models.settings import make_params
from toccf_cli.models.weights import TimeWeighted

log = logging.getLogger(__name__)

MAX_POINTS = 10_000


def axis_names(
    spec: ModelSpec, options: TuneOptions, request: Request, signals: bool = False
) -> list[str]:
    """Returns the names of the parameters to search.

    They come from the first of these that names any: the flags (`request`), the model's entry in
    the config, the config's `tune` section (`options`), and the model's defaults. On a log with
    `signals`, a time-weighted model's defaults include `signal_weight`.
    """
    uses_ranges = options.search == "tpe"
    named = [*request.grid, *request.values]
    if not named and (spec.entry.grid is not None or (uses_ranges and spec.entry.ranges)):
        named = [*(spec.entry.grid or {}), *(spec.entry.ranges if uses_ranges else ())]
    elif not named:
        shared = [*options.grid, *(options.ranges if uses_ranges else ())]
        usual = spec.schema.default_axes
        usual += (
            ("signal_weight",)
            if signals and usual and issubclass(spec.schema, TimeWeighted)
            else ()
        )
        defaults = [axis for axis in usual if axis not in spec.fixed]
        named = [axis for axis in shared if axis in spec.keys] or defaults
    epochs = spec.algorithm.epochs
    if epochs and spec.algorithm.patience and epochs not in spec.fixed:
        named.append(epochs)  # it stops early, whatever else is searched
    return [a for a in dict.fromkeys(named) if a in spec.keys and a not in spec.assigned]


def grid_of(spec: ModelSpec, options: TuneOptions, request: Request, train: View) -> Grid:
    """Returns each axis's values. The list is empty if TPE searches a configured range.

    A model may fit its default values to the training data, `train`.
    """
    uses_ranges = options.search == "tpe"
    defaults = spec.schema.axis_values(train)
    values = {
        **options.grid,
        **{axis: [] for axis in options.ranges if uses_ranges},
        **(spec.entry.grid or {}),
        **{axis: [] for axis in spec.entry.ranges if uses_ranges},
        **request.values,
    }
    values = defaults | {
        axis: axis_values for axis, axis_values in values.items() if axis_values != AUTO
    }
    axes = axis_names(spec, options, request, signals=train.all_events is not None)
    for axis in axes:
        if axis not in values:
            raise UsageError(
                f"{spec.name} has no default values for {axis!r}; give --values {axis}=A,B."
            )
    return {axis: values[axis] for axis in axes}


def points_of(spec: ModelSpec, grid: Grid) -> list[Params]:
    """Returns the distinct parameters at every point of a grid."""
    count = math.prod(map(len, grid.values()))
    if count > MAX_POINTS:
        raise UsageError(
            f"The grid of {spec.name} has {count:,} points, over the limit of "
            f"{MAX_POINTS:,}; narrow it, or use --search tpe."
        )
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    distinct = {repr(params): params for params in (params_at(spec, p) for p in points)}
    return list(distinct.values())


def params_at(spec: ModelSpec, point: Mapping[str, Any]) -> Params:
    """Returns the parameters at a point, and refuses a bad value.

    Values that are bad only together are let through, so that the search can report them.
    """
    with suppress(UsageError):
        return spec.params(point)
    compatible: dict[str, Any] = {}
    clashing = {}
    for key, value in {**spec.fixed, **point}.items():
        alone = make_params(spec.kind, {key: value}, spec.name)
        try:
            make_params(spec.kind, compatible | {key: value}, spec.name)
            compatible[key] = value
        except UsageError:
            clashing[key] = getattr(alone, key)
    return make_params(spec.kind, compatible, spec.name).model_copy(update=clashing)


def clash(spec: ModelSpec, params: Params) -> UsageError | None:
    """Returns the model's reason to refuse these values together, if it has one."""
    try:
        make_params(spec.kind, params.model_dump(), spec.name)
    except UsageError as error:
        return error
    return None


def warn_on_edges(name: str, grid: Grid, winner: Mapping[str, Any]) -> None:
    """Warns if the winner lies at the end of an axis, since a wider grid may do better."""
    edges = []
    for axis, values in grid.items():
        numbers = {value for value in values if type(value) in (int, float)}
        # "none" on an axis means no limit, so the highest number is then not an edge.
        unbounded = None in values or "none" in values
        if len(numbers) > 1 and winner[axis] == min(numbers) != 0:  # nothing goes below 0
            edges.append(f"{axis}={winner[axis]:g} is the lowest")
        elif len(numbers) > 1 and winner[axis] == max(numbers) and not unbounded:
            edges.append(f"{axis}={winner[axis]:g} is the highest")
    if edges:
        log.warning(
            "%s won on the edge of its grid (%s); --values widens it.", name, ", ".join(edges)
        )
