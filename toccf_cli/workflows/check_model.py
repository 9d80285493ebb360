"""Implements `toccf models --check`, which tests a model's contract on a small synthetic log."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from toccf_cli.config.model_specs import ModelSpec
from toccf_cli.data.events import Events, in_order
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.item_table import ItemTable, Use, row_hashes
from toccf_cli.data.options import DataOptions
from toccf_cli.data.signals import separate, with_kinds
from toccf_cli.data.timeline import Timeline
from toccf_cli.data.view import View
from toccf_cli.data.words import numbered_terms
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import serial_blas
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.scorer_files import read_scorer, write_scorer

USERS, ITEMS, EVENTS, DAYS = 300, 200, 5000, 90
KINDS = ("cart", "view")  # the kinds of signal; the log has EVENTS signals beside its targets
EPOCHS = 3
TOLERANCE = 1e-4  # relative to the largest score; BLAS's rounding depends on the number of rows


@dataclass(frozen=True)
class SampleFits:
    """Fits a model on the synthetic log, and compares other scorers with its first fit."""

    spec: ModelSpec
    train: View

    def fit(self, seed: int = 0, epochs: int = EPOCHS, start: Scorer | None = None) -> Scorer:
        """Fits the model. If `start` holds the fit after one epoch, it continues from there."""
        algorithm, done = self.spec.algorithm, int(start is not None)  # `done` counts epochs
        job = Job(self.train, seed, epoch=done, start=[start] if start else [])
        states = algorithm.fit([self.spec.params()], job)
        return next(islice(states, epochs - done - 1 if algorithm.epochs else 0, None)).scorer(0)

    @cached_property
    def fitted(self) -> Scorer:
        """Returns the first fit, which has the default seed and number of epochs."""
        return self.fit()

    @cached_property
    def expected(self) -> Array:
        """Returns the first fit's scores as users x items, with a last row for a cold user."""
        return self.scores(self.fitted)

    def scores(self, scorer: Scorer, rows: list[int] | None = None) -> Array:
        """Scores the given rows, or by default every user and then row -1, who has no events."""
        chosen = np.array(rows or [*range(self.train.n_users), -1], np.int32)
        return scorer.scores(self.train.take(chosen), chosen)

    def same(self, scorer: Scorer) -> bool:
        """Tells whether the scorer gives exactly the scores of the first fit."""
        return np.array_equal(self.scores(scorer), self.expected)

    def close(self, scores: Array, rows: list[int]) -> bool:
        """Tells whether `scores` match the first fit's scores for `rows`, within the tolerance."""
        margin = TOLERANCE * np.abs(self.expected).max()
        return np.allclose(scores, self.expected[rows], rtol=0, atol=margin)


def check_model(spec: ModelSpec) -> Iterator[tuple[str, str | None]]:
    """Yields each requirement with what is wrong, or with None if the model meets it."""
    if spec.composite:
        raise UsageError(f"{spec.name} is built from other models; check those.")
    fits = SampleFits(spec, _synthetic_view())
    checks: list[tuple[str, Callable[[SampleFits], str | None]]] = [
        ("fits, and gives a finite score for every user and item", _check_scores),
        ("takes every value of its grid", _check_grid),
        ("repeats with the same seed", _check_repeatable),
        ("scores a user alike in any company", _check_independence),
        ("serves a new history, or says that it cannot", _check_new_histories),
        ("saves and loads", _check_saving),
    ]
    if spec.algorithm.epochs:
        checks.append(("continues from a saved epoch", _check_resuming))
    for requirement, check in checks:
        try:
            with serial_blas():
                fault = check(fits)
        except ToccfError as error:
            fault = str(error)
        yield requirement, fault
        if fault and check is _check_scores:  # the other checks would fail for the same reason
            return


def _check_scores(fits: SampleFits) -> str | None:
    if not (fits.fitted.is_finite() and np.isfinite(fits.expected).all()):
        return "The scorer holds NaN or infinite values; look for a division by 0 or a log of 0."
    if not np.ptp(fits.expected, axis=1).any():
        return "Every item has the same score, so the lists would be arbitrary."
    return None


def _check_grid(fits: SampleFits) -> None:
    for axis, values in fits.spec.schema.axis_values(fits.train).items():
        for value in values:
            fits.spec.params({axis: value})


def _check_repeatable(fits: SampleFits) -> str | None:
    remedy = "draw every random number from np.random.default_rng(seed), and change no global."
    if not fits.same(fits.fit()):
        return f"Two fits with one seed differ; {remedy}"
    with ThreadPoolExecutor(2) as pool:
        if not all(map(fits.same, list(pool.map(fits.fit, (0, 0))))):
            return f"Fits differ when two run side by side, as in `tune`; {remedy}"
    if not fits.spec.algorithm.random and not fits.same(fits.fit(seed=1)):
        return "The seed changes the fit; take random=False out of define_model."
    return None


def _check_independence(fits: SampleFits) -> str | None:
    """Checks that a user's scores do not depend on who else is scored in the same call."""
    for rows in ([5], [-1], [41, -1, 3, 3, 0, 17]):
        if not fits.close(fits.scores(fits.fitted, rows), rows):
            return (
                "A user's scores change with the others in the log; make each row from that "
                "user's events alone, and not from `log.now` or a total over users."
            )
    return None


def _check_new_histories(fits: SampleFits) -> str | None:
    """Checks that a history scores the same as a new user's, if the scorer serves new users."""
    rows = np.arange(fits.train.n_users, dtype=np.int32)
    if fits.fitted.serves_histories:
        users, unknown = fits.train.take(rows), np.full_like(rows, -1)
        if users.activity is not None:
            users = users.with_activity(replace(users.activity, model_rows=unknown))
        as_new_users = fits.fitted.scores(users, unknown)
        if not fits.close(as_new_users, rows.tolist()):
            return "The scores depend on `log.rows`; set serves_histories = False on the scorer."
    return None


def _check_saving(fits: SampleFits) -> str | None:
    same = fits.same(_reloaded(fits.fitted))
    return None if same else "The scores change; `scores` must not change the scorer or be random."


def _check_resuming(fits: SampleFits) -> str | None:
    same = fits.same(fits.fit(start=_reloaded(fits.fit(epochs=1))))
    return None if same else "The fit changes; keep all that an epoch needs in the scorer."


def _reloaded(scorer: Scorer) -> Scorer:
    with tempfile.TemporaryDirectory() as folder:
        write_scorer(Path(folder, "scorer.npz"), scorer)
        return read_scorer(Path(folder, "scorer.npz"))


def _synthetic_view() -> View:
    """Builds a log with repeats, tied times, rare items, signals, and users of any size."""
    rng = np.random.default_rng(0)
    users, items = ((n * rng.random(2 * EVENTS) ** 3).astype(np.int32) for n in (USERS, ITEMS))
    times = (20_000 * 24 + rng.integers(DAYS * 24, size=2 * EVENTS)) * (DAY // 24)
    user_ids, item_ids = (np.arange(n).astype(str).astype(object) for n in (USERS, ITEMS))
    events = Events(users, items, times, np.zeros(2 * EVENTS, np.int8), user_ids, item_ids)
    kinds = np.append(np.full(EVENTS, -1), rng.integers(len(KINDS), size=EVENTS))
    targets, signals = separate(in_order(with_kinds(events, kinds, np.array(KINDS)), 0))
    view = Timeline(targets, DataOptions(), signals=signals).at("train").view
    return replace(view, catalog=_synthetic_table(item_ids))


class _AnyColumn(defaultdict[str, Array]):
    """Pretends to have every column, since a user's model may ask for any name."""

    def __contains__(self, name: object) -> bool:
        return True


def _synthetic_table(item_ids: Array) -> ItemTable:
    """Builds a table of items whose every column holds small numbers, as text."""
    cells = (np.arange(ITEMS) % 7).astype(str).astype(object)
    terms = {"kind": numbered_terms([cell] for cell in cells)}
    hashes, uses = row_hashes([cells], ITEMS), dict[str, Use](kind="categories")
    return ItemTable(item_ids, _AnyColumn(cells.copy), uses, terms, {}, hashes, None, 0, None, {})
