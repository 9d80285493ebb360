"""What a trial is, and the store of finished trials and checkpoints."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import FitData
from toccf_cli.models.base import Cache
from toccf_cli.models.plugins.references import without_folder
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting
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
MEMO = "memo"  # in their place, for arrays that belong to no one view
CHECKPOINT_BYTES = 2 * 2**30  # per data set
TRIMS_PER_FILL = 32  # a trim looks at every checkpoint, which is too slow to do on every write


@dataclass(frozen=True)
class Trial:
    setting: Setting
    data: FitData


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, float] = field(default_factory=dict)  # on `valid`, by names like ndcg@5
    diverged_at: int | None = None  # the epoch


class TrialStore(Cache):
    """Outcomes last for good. Checkpoints are a bounded cache: a lost one is computed again.

    Both are named by the content of their data, so that any task with the same past finds them.
    """

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint
        self.trials = folder / "trials"
        self.checkpoints = folder / "checkpoints"
        self.writable = os.access(folder, os.W_OK)  # if not, work is done and not remembered
        self._room = 0  # bytes to write before the next trim
        self._run_keys: WeakKeyDictionary[FitData, dict[Setting, list[str]]] = WeakKeyDictionary()

    def run_key(self, trial: Trial) -> str:
        """Shared by trials that differ only in their epochs, which are stops along one run."""
        return self._names(trial)[0]

    def fit_key(self, trial: Trial) -> str:
        return f"{self.run_key(trial)}-{trial.setting.epochs}"

    def key(self, trial: Trial) -> str:
        """That of its outcome. If format 1 stored it, that name stays."""
        run, *former = self._names(trial)
        tasks = [task.key for task in trial.data.tasks]
        for name in (f"{each}-{trial.setting.epochs}" for each in former):
            if (self.trials / f"{name}.json").exists():
                return name
        return f"{run[:PREFIX]}-{digest(run, tasks)}-{trial.setting.epochs}"

    def _names(self, trial: Trial) -> list[str]:
        """Its run's key, and then the one that format 1 gave it, if that had the right data."""
        known = self._run_keys.setdefault(trial.data, {})
        if trial.setting not in known:
            known[trial.setting] = _run_keys(trial.setting, trial.data)
        return known[trial.setting]

    def outcome(self, trial: Trial) -> Outcome | None:
        try:
            record = read_json(self.trials / f"{self.key(trial)}.json")
            return Outcome(record["metrics"], record["diverged_at"])
        except (Damaged, KeyError):
            return None

    def record(self, trial: Trial, outcome: Outcome) -> None:
        """Scores stored earlier, at other cut-offs, stay."""
        earlier = self.outcome(trial) or outcome
        content = {
            "fingerprint": self.fingerprint,
            "kind": trial.setting.kind,
            "seed": trial.setting.seed,
            "params": trial.setting.params.model_dump(),
            "metrics": earlier.metrics | outcome.metrics,
            "diverged_at": outcome.diverged_at,
        }
        self.write_note(f"trials/{self.key(trial)}.json", content)

    def write_note(self, name: str, content: Mapping[str, Any]) -> None:
        if self.writable:
            write_json(self.folder / name, content)

    def stored_lists(self, trial: Trial, depth: int) -> dict[str, Array]:
        """The lists that its fit made for a backtest, by the keys of their tasks."""
        with suppress(Damaged):
            return read_arrays(self._lists_path(trial, depth))
        return {}

    def store_lists(self, trial: Trial, depth: int, lists: Mapping[str, Array]) -> None:
        if self.writable:
            write_arrays(self._lists_path(trial, depth), lists)

    def _lists_path(self, trial: Trial, depth: int) -> Path:
        return self.folder / "backtest" / "lists" / f"{self.fit_key(trial)}-{depth}.npz"

    def recall(self, key: str) -> dict[str, Array] | None:
        with suppress(Damaged):
            return read_arrays(_used(self.checkpoints / f"{MEMO}-{digest(key)}.npz"))
        return None

    def keep(self, key: str, arrays: Mapping[str, Array]) -> None:
        self._write(f"{MEMO}-{digest(key)}.npz", lambda path: write_arrays(path, arrays))

    def latest_checkpoint(self, trial: Trial, after: int = 0) -> tuple[int, Scorer | None]:
        """The furthest stored epoch past `after` on the way to `trial`, or (0, None)."""
        for epoch, path in sorted(self._stored(trial), reverse=True):
            if after < epoch <= trial.setting.epochs:
                with suppress(Damaged):
                    return epoch, read_scorer(_used(path))
        return 0, None

    def move_checkpoint(self, trial: Trial, before: int, epoch: int, scorer: Scorer) -> None:
        """Store the run's state at `epoch`, in place of its state at `before`."""
        self._write(f"{self.run_key(trial)}-{epoch}.npz", partial(write_scorer, scorer=scorer))
        self._delete(self.checkpoints / f"{self.run_key(trial)}-{before}.npz")

    def keep_fit(self, trial: Trial, scorer: Scorer) -> None:
        """Store a finished fit, which stays when its run goes on."""
        self._write(f"{self.fit_key(trial)}.kept.npz", partial(write_scorer, scorer=scorer))

    def hold(self, trial: Trial) -> None:
        """Put a kept fit last in the queue for deletion."""
        _used(self.checkpoints / f"{self.fit_key(trial)}.kept.npz")

    def release(self, trial: Trial) -> None:
        self._delete(self.checkpoints / f"{self.fit_key(trial)}.kept.npz")

    def drop_checkpoints(self, trial: Trial) -> None:
        for _, path in self._stored(trial):
            path.unlink(missing_ok=True)

    def drop_outcome(self, trial: Trial) -> None:
        (self.trials / f"{self.key(trial)}.json").unlink(missing_ok=True)

    def _paths(self, prefix: str | tuple[str, ...] = "") -> list[Path]:
        names = os.listdir(self.checkpoints) if self.checkpoints.is_dir() else []  # noqa: PTH208
        return [self.checkpoints / n for n in names if n.startswith(prefix) and n[0] != "."]

    def _stored(self, trial: Trial) -> list[tuple[int, Path]]:
        paths = self._paths(tuple(f"{name}-" for name in self._names(trial)))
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
        """Delete the checkpoints that were used longest ago."""
        files = [(*size_and_time(path), path) for path in self._paths()]
        excess = sum(size for size, _, _ in files) - limit
        for size, _, path in sorted(files, key=lambda file: file[1]):
            if excess > 0 and path != spared:
                path.unlink(missing_ok=True)
                excess -= size


def _run_keys(setting: Setting, data: FitData) -> list[str]:
    algorithms = setting.algorithms
    data_key: list[object] = [data.view.key, PROTOCOL_VERSION]
    if any(each.reads_task_kind for each in algorithms):
        data_key.append(repr(data.task_kind))
    if data.held_out and any(each.learns_from_valid for each in algorithms):
        data_key.append(data.held_out.key)
    code = (without_folder(setting.kind), *(each.version for each in algorithms))
    # Defaults never change and are left out, so that a new parameter orphans no stored trial.
    epochs = {setting.algorithm.epochs or ""}
    rest = (code, setting.params.model_dump(exclude=epochs, exclude_defaults=True), setting.seed)
    keys = [f"{data.view.key[:PREFIX]}-{digest(data_key, *rest)}"]
    if data.former:
        keys.append(f"{data.former[0][:PREFIX]}-{digest((*data.former, PROTOCOL_VERSION), *rest)}")
    return keys


def _used(path: Path) -> Path:
    with suppress(OSError):  # it is gone, or another user's
        os.utime(path)
    return path
