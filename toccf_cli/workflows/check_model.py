"""`toccf models --check`: what every model promises, tried on a small synthetic log."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from toccf_cli.config.model_specs import ModelSpec
from toccf_cli.data.events import Events, in_order
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import serial_blas
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.scorer_files import read_scorer, write_scorer

USERS, ITEMS, EVENTS, DAYS = 300, 200, 5000, 90
EPOCHS = 3
TOLERANCE = 1e-4  # of the largest score; BLAS rounds differently for different numbers of rows


@dataclass(frozen=True)
class Specimen:
    spec: ModelSpec
    train: View

    def fit(self, seed: int = 0, epochs: int = EPOCHS, start: Scorer | None = None) -> Scorer:
        """`start` is the fit after one epoch."""
        algorithm, done = self.spec.algorithm, int(start is not None)
        job = Job(self.train, seed, epoch=done, start=[start] if start else [])
        states = algorithm.fit([self.spec.params()], job)
        return next(islice(states, epochs - done - 1 if algorithm.epochs else 0, None)).scorer(0)

    @cached_property
    def fitted(self) -> Scorer:
        return self.fit()

    @cached_property
    def expected(self) -> Array:
        return self.scores(self.fitted)

    def scores(self, scorer: Scorer, rows: list[int] | None = None) -> Array:
        """By default of every user, and last of one without events."""
        chosen = np.array(rows or [*range(self.train.n_users), -1], np.int32)
        return scorer.scores(self.train.take(chosen), chosen)

    def same(self, scorer: Scorer) -> bool:
        return np.array_equal(self.scores(scorer), self.expected)

    def close(self, scores: Array, rows: list[int]) -> bool:
        margin = TOLERANCE * np.abs(self.expected).max()
        return np.allclose(scores, self.expected[rows], rtol=0, atol=margin)


def check_model(spec: ModelSpec) -> Iterator[tuple[str, str | None]]:
    """Each promise, and what is wrong if the model breaks it."""
    if spec.composite:
        raise UsageError(f"{spec.name} is built from other models; check those.")
    specimen = Specimen(spec, _synthetic_view())
    promises: list[tuple[str, Callable[[Specimen], str | None]]] = [
        ("fits, and gives a finite score for every user and item", _scores),
        ("takes every value of its grid", _grid),
        ("repeats with the same seed", _repeats),
        ("scores a user alike in any company", _independent),
        ("serves a new history, or says that it cannot", _histories),
        ("saves and loads", _reloads),
    ]
    if spec.algorithm.epochs:
        promises.append(("continues from a saved epoch", _continues))
    for promise, test in promises:
        try:
            with serial_blas():
                fault = test(specimen)
        except ToccfError as error:
            fault = str(error)
        yield promise, fault
        if fault and test is _scores:  # the others would only say the same
            return


def _scores(specimen: Specimen) -> str | None:
    if not (specimen.fitted.is_finite() and np.isfinite(specimen.expected).all()):
        return "The scorer holds NaN or infinite values; look for a division by 0 or a log of 0."
    if not np.ptp(specimen.expected, axis=1).any():
        return "Every item has the same score, so the lists would be arbitrary."
    return None


def _grid(specimen: Specimen) -> None:
    for axis, values in specimen.spec.schema.axis_values(specimen.train).items():
        for value in values:
            specimen.spec.params({axis: value})


def _repeats(specimen: Specimen) -> str | None:
    remedy = "draw every random number from np.random.default_rng(seed), and change no global."
    if not specimen.same(specimen.fit()):
        return f"Two fits with one seed differ; {remedy}"
    with ThreadPoolExecutor(2) as pool:
        if not all(map(specimen.same, list(pool.map(specimen.fit, (0, 0))))):
            return f"Fits differ when two run side by side, as in `tune`; {remedy}"
    if not specimen.spec.algorithm.random and not specimen.same(specimen.fit(seed=1)):
        return "The seed changes the fit; take random=False out of define_model."
    return None


def _independent(specimen: Specimen) -> str | None:
    for rows in ([5], [-1], [41, -1, 3, 3, 0, 17]):
        if not specimen.close(specimen.scores(specimen.fitted, rows), rows):
            return (
                "A user's scores change with the others in the log; make each row from that "
                "user's events alone, and not from `log.now` or a total over users."
            )
    return None


def _histories(specimen: Specimen) -> str | None:
    rows = np.arange(specimen.train.n_users, dtype=np.int32)
    if specimen.fitted.serves_histories:
        strangers = specimen.fitted.scores(specimen.train.take(rows), np.full_like(rows, -1))
        if not specimen.close(strangers, rows.tolist()):
            return "The scores depend on `log.rows`; set serves_histories = False on the scorer."
    return None


def _reloads(specimen: Specimen) -> str | None:
    same = specimen.same(_reloaded(specimen.fitted))
    return None if same else "The scores change; `scores` must not change the scorer or be random."


def _continues(specimen: Specimen) -> str | None:
    same = specimen.same(specimen.fit(start=_reloaded(specimen.fit(epochs=1))))
    return None if same else "The fit changes; keep all that an epoch needs in the scorer."


def _reloaded(scorer: Scorer) -> Scorer:
    with tempfile.TemporaryDirectory() as folder:
        write_scorer(Path(folder, "scorer.npz"), scorer)
        return read_scorer(Path(folder, "scorer.npz"))


def _synthetic_view() -> View:
    """With repeats, tied times, rare items, and users with one event or hundreds."""
    rng = np.random.default_rng(0)
    users, items = ((n * rng.random(EVENTS) ** 3).astype(np.int32) for n in (USERS, ITEMS))
    times = (20_000 * 24 + rng.integers(DAYS * 24, size=EVENTS)) * (DAY // 24)
    user_ids, item_ids = (np.arange(n).astype(str).astype(object) for n in (USERS, ITEMS))
    events = Events(users, items, times, np.zeros(EVENTS, np.int8), user_ids, item_ids)
    return View.of(in_order(events, 0))
