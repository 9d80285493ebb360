"""Picks and words the parameters that a table shows beside a model's scores."""

from collections.abc import Iterable, Sequence

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.report.wording import listing, parameter_value

LONGEST_OTHER = 16  # characters in a table's "other" cell; a longer text goes into a note


def headline(ranked: Ranked) -> list[str]:
    """Returns the model's parameters that get a column of their own."""
    declared = ranked.algorithm.params.table_columns if ranked.algorithm else ()
    return [key for key in declared if key in ranked.params]


def headline_columns(models: Iterable[Ranked]) -> list[str]:
    """Returns the parameters that get a column in a table.

    The model with the most columns sets their order, so that the order of the models does not.
    """
    longest_first = sorted(map(headline, models), key=len, reverse=True)
    return list(dict.fromkeys(key for keys in longest_first for key in keys))


def other_choices(ranked: Ranked) -> str:
    """Spells out a model's tuned parameters that have no column of their own, and its remark.

    A remark is any further note on the fit, such as the weights that a blend chose.
    """
    return _choices(ranked, [key for key in ranked.tuned if key not in headline(ranked)])


def long_choices(evaluation: Evaluation) -> str | None:
    """Returns a note with the `other_choices` that a cell has no room for."""
    entries = [
        f"{evaluation.display(model.name)} ({choices})"
        for model in evaluation.models
        if len(choices := other_choices(model)) > LONGEST_OTHER
    ]
    return f"Other: {listing(entries)}." if entries else None


def all_choices(evaluation: Evaluation) -> str | None:
    """Returns a note with each model's parameters, for a table that has no columns for them."""
    entries = [
        f"{evaluation.display(model.name)} ({choices})"
        for model in evaluation.models
        if (choices := _choices(model, [*headline(model), *model.tuned]))
    ]
    return f"Parameters: {listing(entries)}." if entries else None


def _choices(ranked: Ranked, keys: Sequence[str]) -> str:
    chosen = [
        f"{key}={parameter_value(ranked.params[key])}"
        for key in dict.fromkeys(keys)
        if key in ranked.params
    ]
    return "; ".join(filter(None, [", ".join(chosen), ranked.remark]))
