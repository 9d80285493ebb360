"""Turns a plugin's definition into the `Algorithm` that the rest of toccf works with."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import count
from typing import Any

from pydantic import create_model

from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.models.base import Algorithm, Epoch, Job, Params, Solved
from toccf_cli.models.plugins.builtin_scorers import checked_scorer
from toccf_cli.models.plugins.custom_scorer import CLASSES, CustomScorer, PackedScorer, pack
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.models.plugins.event_log import Log, training_log
from toccf_cli.models.plugins.references import relative_reference
from toccf_cli.models.plugins.user_errors import user_code
from toccf_cli.models.scorers import Scorer


def as_algorithm(
    definition: Definition, kind: str, source: str, reads_catalog: bool = False
) -> Algorithm[Any]:
    """Wraps the definition that the reference `kind` names, whose code has the hash `source`.

    From now on, scorers that were saved with that hash may run the definition's scorer class.
    `reads_catalog` tells whether the code reads the table of items.
    """
    model_name = relative_reference(kind)
    if definition.scorer:
        CLASSES[source] = definition.scorer

    def as_scorer(result: object, log: Log, train: View) -> Scorer:
        if not isinstance(result, CustomScorer):
            return checked_scorer(result, log, model_name)
        if type(result) is not definition.scorer:
            name = type(result).__name__
            raise ToccfError(f"{model_name} returned a {name}; give define_model `scorer={name}`.")
        return pack(result, kind, source, train)

    def fit(settings: Sequence[Params], job: Job) -> Iterator[Epoch]:
        (params,), log = settings, training_log(job.train)
        log.may_read_catalog = reads_catalog
        scorer = job.start[0] if job.start else None
        for epoch in count(job.epoch + 1) if definition.epochs else [1]:
            job.check_stop()
            # Each epoch starts from a copy in stored form, so a resumed fit gives the same result.
            epoch_arguments = (epoch, _writable_copy(scorer)) if definition.epochs else ()
            with user_code(f"Fitting {model_name}"):
                result = definition.fit(params, log, job.seed, *epoch_arguments)
                scorer = as_scorer(result, log, job.train)
            yield Solved(scorer)

    return Algorithm(
        _with_grid(definition),
        fit,
        random=definition.random,
        epochs=definition.epochs,
        memory=_memory,
        version=source,
        reads_signals=lambda _: True,  # assumed, since there is no way to tell
        catalog_key=_catalog_key if reads_catalog else None,
        patience=definition.patience,
    )


def _catalog_key(train: View) -> str:
    """Hashes the table's rows for the items known at the cut, since a plugin may read any cell."""
    assert train.catalog is not None
    return train.catalog.cells_key(train.catalog_rows[: train.n_known])


def _memory(train: View, params: Params) -> int:
    """Guesses a fit's bytes: the log's arrays, and a few hundred floats for each user and item."""
    return 64 * len(train.items) + 1000 * (train.n_users + train.n_items)


def _writable_copy(scorer: Scorer | None) -> object:
    """Returns a copy of the last epoch's scorer that the plugin may change."""
    return scorer.unpacked(writable=True) if isinstance(scorer, PackedScorer) else deepcopy(scorer)


def _with_grid(definition: Definition) -> type[Params]:
    """Returns the plugin's parameter class, with its grid as the default for `tune`."""
    base, grid = definition.params, definition.grid
    if not grid:
        return base
    params = create_model(base.__name__, __base__=base, __module__=base.__module__)
    params.default_axes = tuple(grid)
    params.axis_values = classmethod(lambda cls, train: grid)  # type: ignore[assignment]
    return params
