"""Provides `define_model`, with which a user declares a plugin."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from toccf_cli.errors import UsageError, nearest
from toccf_cli.models.base import Grid, Params
from toccf_cli.models.plugins.custom_scorer import CustomScorer

ENTRY_KEYS = ("kind", "grid", "ranges")  # a model's keys in a config, beside its parameters


@dataclass(frozen=True, eq=False)
class Definition:
    """Holds the checked arguments of `define_model`."""

    # Error messages use these two.
    noun: ClassVar[str] = "model"
    usage: ClassVar[str] = "define_model(Params, fit)"

    params: type[Params]
    fit: Callable[..., Any]
    scorer: type[CustomScorer] | None
    grid: Grid
    random: bool
    epochs: str | None
    patience: int | None
    name: str | None


def define_model(
    params: type[Params],
    fit: Callable[..., Any],
    *,
    scorer: type[CustomScorer] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    random: bool = True,
    epochs: str | None = None,
    patience: int | None = None,
    name: str | None = None,
) -> Definition:
    """Declares a model by its parameters and a `fit(params, log, seed)` that returns a scorer.

    scorer: the `CustomScorer` that `fit` returns, if it is not one of toccf's.
    grid: the values that `tune` tries by default.
    random: False if the seed changes nothing, so that one fit serves every seed.
    epochs: the parameter that counts epochs. `fit(params, log, seed, epoch, previous)` then runs
        one epoch. `previous` is the scorer from the epoch before, or None for epoch 1.
    patience: `tune` stops a run after this many values of `epochs` in a row without a gain.
    name: its label, in place of the file's stem.
    """
    if not (isinstance(params, type) and issubclass(params, Params)):
        raise UsageError("define_model: give a subclass of toccf.Params first, and then `fit`.")
    if scorer is not None and not (isinstance(scorer, type) and issubclass(scorer, CustomScorer)):
        raise UsageError("define_model: `scorer` must be a subclass of toccf.CustomScorer.")
    _check_signature(fit, epochs)
    fields = params.model_fields
    for key in fields.keys() & ENTRY_KEYS:
        raise UsageError(f"define_model: {key!r} is a key of the config; rename that parameter.")
    for key, field in fields.items():
        if not (field.is_required() or _is_plain(field.get_default(call_default_factory=True))):
            raise UsageError(
                f"define_model: {key!r} cannot be written in a config; make it a number, text, a "
                "bool, None or a list."
            )
    for key in [*(grid or ()), *([epochs] if epochs else ())]:
        if key not in fields:
            remedy = f"did you mean {nearest(key, fields)!r}?" if fields else "declare it."
            raise UsageError(f"define_model: {key!r} is not in {params.__name__}; {remedy}")
    if epochs and fields[epochs].annotation is not int:
        raise UsageError(f"define_model: {epochs!r} counts epochs; declare it as an int.")
    if patience is not None and not (epochs and patience >= 1):
        raise UsageError("define_model: `patience` must be 1 or more, and needs `epochs`.")
    axes = {axis: _values(axis, values) for axis, values in (grid or {}).items()}
    if epochs and patience and epochs not in axes:
        if fields[epochs].is_required():
            raise UsageError(f"define_model: give {epochs!r} a default, the most epochs to run.")
        axes[epochs] = list(range(1, fields[epochs].default + 1))
    return Definition(params, fit, scorer, axes, random, epochs, patience, name)


def _is_plain(value: Any) -> bool:
    """Tells whether a config can hold the value."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in (int, float, str, bool, type(None))


def _check_signature(fit: Callable[..., Any], epochs: str | None) -> None:
    arguments = ["params", "log", "seed", *(["epoch", "previous"] if epochs else [])]
    try:
        inspect.signature(fit).bind(*arguments)
    except TypeError:
        raise UsageError(f"define_model: write `fit` as fit({', '.join(arguments)}).") from None
    if inspect.isgeneratorfunction(fit):
        raise UsageError(
            "define_model: `fit` must return a scorer, not yield. With epochs=NAME it is called "
            "once for each epoch, as fit(params, log, seed, epoch, previous)."
        )


def _values(axis: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise UsageError(f"define_model: the grid needs a list of values for {axis!r}.")
    return list(values)
