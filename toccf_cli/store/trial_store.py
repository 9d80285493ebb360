"""Defines a trial, and stores the outcomes of finished trials and the checkpoints of fits."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from toccf_cli.data.events import VALUE
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import FitData
from toccf_cli.data.view import CoreView
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.models.base import Cache
from toccf_cli.models.plugins.references import without_folder
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting
from toccf_cli.store.conversion.trial_names import OlderNames
from toccf_cli.store.encoding import (
    Damaged,
    digest,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.workdir import size_and_time

PROTOCOL_VERSION = 1  # raise it when ranking or a metric changes, so that scores are not reused
PREFIX = 8  # characters of its view's key with which a file's name starts
SHARED = "memo"  # the prefix instead, for cached arrays that belong to no single view
CHECKPOINT_BYTES = 2 * 2**30  # per data set
# Trimming the cache lists every file, so it is done only this often per CHECKPOINT_BYTES written.
TRIMS_PER_FILL = 32


@dataclass(frozen=True)
class Trial:
    """Pairs one setting of a model with the data that it is fitted and scored on."""

    setting: Setting
    data: FitData


@dataclass(frozen=True)
class Outcome:
    """Holds a trial's scores, or the epoch in which it diverged."""

    metrics: dict[str, float] = field(default_factory=dict)  # on `valid`, by names like ndcg@5
    diverged_at: int | None = None  # the epoch


class TrialStore(Cache):
    """Keeps outcomes for good. Checkpoints are a bounded cache: a lost one is computed again.

    Both are named by the content of their data, so that any task with the same past finds them.
    `folder` is the data set's, and `fingerprint` is the hash of its split.
    """

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint
        self.trials = folder / "trials"
        self.checkpoints = folder / "checkpoints"
        self.writable = os.access(folder, os.W_OK)  # if not, work is done and not remembered
        self._room = 0  # bytes to write before the next trim
        self._run_keys: WeakKeyDictionary[FitData, dict[Setting, str]] = WeakKeyDictionary()
        self._older = OlderNames.of(folder)  # None unless files may have an older format's names

    def run_key(self, trial: Trial) -> str:
        """Returns the key of the run that is shared by trials that differ only in their epochs."""
        keys = self._run_keys.setdefault(trial.data, {})
        if trial.setting not in keys:
            key = f"{trial.data.view.key[:PREFIX]}-{digest(_run_identity(trial))}"
            if self._older:
                self._older.rename_run(trial.setting, trial.data, key)
            keys[trial.setting] = key
        return keys[trial.setting]

    def fit_key(self, trial: Trial) -> str:
        """Returns the key of the trial's fit, which is its run's key and its number of epochs."""
        return f"{self.run_key(trial)}-{trial.setting.epochs}"

    def key(self, trial: Trial) -> str:
        """Names the trial's outcome, which also depends on the tasks that it is scored on."""
        run, tasks = self.run_key(trial), [task.key for task in trial.data.tasks]
        key = f"{run[:PREFIX]}-{digest(run, tasks)}-{trial.setting.epochs}"
        if self._older:
            self._older.rename_outcome(trial.setting, trial.data, key)
        return key

    def prefixes(self, view_key: str) -> list[str]:
        """Returns what the names of a view's trials and checkpoints can start with."""
        return [view_key[:PREFIX], *([self.fingerprint[:PREFIX]] if self._older else ())]

    def journal_name(self, search: object, seed: int, fit_data: Sequence[FitData]) -> str:
        """Names the file in which TPE notes the points that it asked for.

        `search` is any JSON value that identifies the search, and `fit_data` what it is scored on.
        """
        tasks = [data.tasks[0].key for data in fit_data]
        name = f"{fit_data[-1].view.key[:PREFIX]}-{digest(search, seed, *tasks)}.json"
        if self._older:
            self._older.rename_journal(
                (search, seed, *tasks[:-1]), fit_data, self.fingerprint, name
            )
        return f"searches/tpe/{name}"

    def outcome(self, trial: Trial) -> Outcome | None:
        """Returns the trial's stored outcome, or None if it is missing or damaged."""
        try:
            record = read_json(self.trials / f"{self.key(trial)}.json")
            metrics = {
                _unversioned(name, trial): value for name, value in record["metrics"].items()
            }
            if record.get("worth") != _values_keys(trial):
                metrics = {key: v for key, v in metrics.items() if not key.startswith(f"{VALUE}@")}
            return Outcome(metrics, record["diverged_at"])
        except (Damaged, KeyError):
            return None

    def record(self, trial: Trial, outcome: Outcome) -> None:
        """Stores an outcome, beside any scores that the trial has at other cut-offs."""
        earlier = self.outcome(trial) or outcome
        metrics = earlier.metrics | outcome.metrics
        content = {
            "fingerprint": self.fingerprint,
            "kind": trial.setting.kind,
            "seed": trial.setting.seed,
            "params": trial.setting.params.model_dump(),
            "metrics": {_versioned(name, trial): value for name, value in metrics.items()},
            "diverged_at": outcome.diverged_at,
            "worth": _values_keys(trial),
            # With these, a later format can work out the trial's key without its data or code.
            "run": _run_identity(trial),
            "tasks": [task.key for task in trial.data.tasks],
        }
        self.write_note(f"trials/{self.key(trial)}.json", content)

    def write_note(self, name: str, content: Mapping[str, Any]) -> None:
        """Writes the JSON file `name` in the data set's folder, unless that is read-only."""
        if self.writable:
            write_json(self.folder / name, content)

    def stored_lists(self, trial: Trial, depth: int) -> dict[str, Array]:
        """Returns the trial's lists of `depth` items from a backtest, by their tasks' keys."""
        with suppress(Damaged):
            return read_arrays(self._lists_path(trial, depth))
        return {}

    def store_lists(self, trial: Trial, depth: int, lists: Mapping[str, Array]) -> None:
        """Stores the lists that `stored_lists` returns, unless the folder is read-only."""
        if self.writable:
            write_arrays(self._lists_path(trial, depth), lists)

    def _lists_path(self, trial: Trial, depth: int) -> Path:
        return self.folder / "backtest" / "lists" / f"{self.fit_key(trial)}-{depth}.npz"

    def recall(self, key: str) -> dict[str, Array] | None:
        """Returns the arrays that a fit cached under `key`, or None if they are gone."""
        with suppress(Damaged):
            return read_arrays(_touched(self.checkpoints / f"{SHARED}-{digest(key)}.npz"))
        return None

    def keep(self, key: str, arrays: Mapping[str, Array]) -> None:
        """Caches arrays for other fits to reuse. They are evicted as checkpoints are."""
        self._write(f"{SHARED}-{digest(key)}.npz", lambda path: write_arrays(path, arrays))

    def latest_checkpoint(self, trial: Trial, after: int = 0) -> tuple[int, Scorer | None]:
        """Returns the epoch and the scorer of the run's latest usable checkpoint, or (0, None).

        Its epoch must be greater than `after`, and at most the trial's number of epochs.
        """
        for epoch, path in sorted(self._stored(trial), reverse=True):
            if after < epoch <= trial.setting.epochs:
                with suppress(Damaged):
                    return epoch, read_scorer(_touched(path))
        return 0, None

    def move_checkpoint(self, trial: Trial, before: int, epoch: int, scorer: Scorer) -> None:
        """Stores the run's state at `epoch`, in place of its state at the epoch `before`."""
        self._write(f"{self.run_key(trial)}-{epoch}.npz", partial(write_scorer, scorer=scorer))
        self._delete(self.checkpoints / f"{self.run_key(trial)}-{before}.npz")

    def keep_fit(self, trial: Trial, scorer: Scorer) -> None:
        """Stores a finished fit, which is not replaced when its run trains for more epochs."""
        self._write(f"{self.fit_key(trial)}.kept.npz", partial(write_scorer, scorer=scorer))

    def hold(self, trial: Trial) -> None:
        """Marks a kept fit as just used, so that it is the last to be evicted."""
        _touched(self.checkpoints / f"{self.fit_key(trial)}.kept.npz")

    def release(self, trial: Trial) -> None:
        """Deletes the fit that `keep_fit` stored."""
        self._delete(self.checkpoints / f"{self.fit_key(trial)}.kept.npz")

    def drop_checkpoints(self, trial: Trial) -> None:
        for _, path in self._stored(trial):
            self._delete(path)

    def drop_outcome(self, trial: Trial) -> None:
        self._delete(self.trials / f"{self.key(trial)}.json")

    def _paths(self, prefix: str = "") -> list[Path]:
        names = os.listdir(self.checkpoints) if self.checkpoints.is_dir() else []  # noqa: PTH208
        return [self.checkpoints / n for n in names if n.startswith(prefix) and n[0] != "."]

    def _stored(self, trial: Trial) -> list[tuple[int, Path]]:
        """Returns the epoch and the path of each checkpoint of the trial's run."""
        paths = self._paths(f"{self.run_key(trial)}-")
        return [(int(path.name.split("-")[2].split(".")[0]), path) for path in paths]

    def _delete(self, path: Path) -> None:
        if self.writable:
            path.unlink(missing_ok=True)

    def _write(self, name: str, write: Callable[[Path], None]) -> None:
        if not self.writable:
            return
        path = self.checkpoints / name
        write(path)
        self._room -= size_and_time(path)[0]
        if self._room < 0:
            self._room = CHECKPOINT_BYTES // TRIMS_PER_FILL
            self._trim(CHECKPOINT_BYTES - self._room, spared=path)

    def _trim(self, limit: int, spared: Path) -> None:
        """Deletes the least recently used checkpoints, but not `spared`, down to `limit` bytes."""
        files = [(*size_and_time(path), path) for path in self._paths()]
        excess = sum(size for size, _, _ in files) - limit
        for size, _, path in sorted(files, key=lambda file: file[1]):
            if excess > 0 and path != spared:
                path.unlink(missing_ok=True)
                excess -= size


def _versioned(name: str, trial: Trial) -> str:
    """Returns the name that a score such as ndcg@5 is stored under, with its metric's version.

    The version follows a space, so a name with a space already has one.
    """
    metric = METRICS.get(name.partition("@")[0])
    return (
        name if " " in name or not metric else f"{name} {metric.version(trial.data.view)}".strip()
    )


def _unversioned(stored: str, trial: Trial) -> str:
    """Takes the version off a score's name, only if it is the present one."""
    name = stored.partition(" ")[0]
    return name if _versioned(name, trial) == stored else stored


def _values_keys(trial: Trial) -> list[str | None]:
    """Returns hashes of the tasks' --value columns, on which only the `value` metric depends.

    An outcome's file has them under the key `worth`.
    """
    return [task.values_key for task in trial.data.tasks]


def _run_identity(trial: Trial) -> dict[str, Any]:
    """Returns everything that affects a fit, except its number of epochs."""
    setting, data = trial.setting, trial.data
    algorithms = setting.algorithms
    reads_kind = any(algorithm.reads_task_kind for algorithm in algorithms)
    reads_valid = any(algorithm.learns_from_valid for algorithm in algorithms)
    view = data.view
    # A model that builds its own training tasks (`reads_task_kind`) takes a new k-core at each of
    # its cuts, so its fit also depends on the events outside this view's core.
    key_of = attrgetter("full_key" if setting.reads_signals else "key")
    unfiltered = (
        [key_of(view.unfiltered), view.k] if reads_kind and isinstance(view, CoreView) else []
    )
    return {
        "protocol": PROTOCOL_VERSION,
        "view": [key_of(view), *unfiltered] if unfiltered else key_of(view),
        "task_kind": repr(data.task_kind) if reads_kind else None,
        "held_out": data.held_out.key if data.held_out and reads_valid else None,
        "code": [without_folder(setting.kind), *(algorithm.version for algorithm in algorithms)],
        "params": setting.params.model_dump(exclude={setting.algorithm.epochs or ""}),
        "seed": setting.seed,
        **({"catalog": keys} if (keys := setting.catalog_keys(view)) else {}),
    }


def _touched(path: Path) -> Path:
    """Marks a file as just used, for `_trim`, and returns its path."""
    with suppress(OSError):  # it is gone, or another user's
        os.utime(path)
    return path
