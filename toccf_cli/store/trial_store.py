"""What a trial is, and the store of finished trials and checkpoints."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from toccf_cli.models.base import Params
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.encoding import Damaged, digest, read_json, write_json
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.workdir import Basis, Dataset

PROTOCOL_VERSION = 1  # raise it when ranking or a metric changes, so that scores are not reused
CHECKPOINT_BYTES = 2 * 2**30  # per data set
TRIMS_PER_FILL = 32  # a trim looks at every checkpoint, which is too slow to do on every write


@dataclass(frozen=True)
class Trial:
    kind: str
    params: Params
    seed: int
    basis: Basis = "train"

    def __post_init__(self) -> None:
        if not self.iterative:  # a closed form has no randomness, so all its seeds are one trial
            object.__setattr__(self, "seed", 0)

    @property
    def iterative(self) -> bool:
        return hasattr(self.params, "T")

    @property
    def epochs(self) -> int:
        return int(getattr(self.params, "T", 1))


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, float] = field(default_factory=dict)  # on `valid`, by names like ndcg@5
    diverged_at: int | None = None  # the epoch


class TrialStore:
    """Outcomes last for good. Checkpoints are a bounded cache: a lost one is computed again."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.trials = dataset.folder / "trials"
        self.checkpoints = dataset.folder / "checkpoints"
        self._room = 0  # bytes to write before the next trim

    def run_key(self, trial: Trial) -> str:
        """Shared by trials that differ only in T, which are stops along one run."""
        data = (*self.dataset.version(trial.basis), trial.basis, PROTOCOL_VERSION)
        algorithm = (trial.kind, MODELS[trial.kind].version)
        # Defaults never change and are left out, so that a new parameter orphans no stored trial.
        params = trial.params.model_dump(exclude={"T"}, exclude_defaults=True)
        key = digest(data, algorithm, params, trial.seed)
        return f"{self.dataset.fingerprint[:8]}-{key}"

    def key(self, trial: Trial) -> str:
        return f"{self.run_key(trial)}-{trial.epochs}"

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
            "fingerprint": self.dataset.fingerprint,
            "kind": trial.kind,
            "seed": trial.seed,
            "params": trial.params.model_dump(),
            "metrics": earlier.metrics | outcome.metrics,
            "diverged_at": outcome.diverged_at,
        }
        write_json(self.trials / f"{self.key(trial)}.json", content)

    def latest_checkpoint(self, trial: Trial, after: int = 0) -> tuple[int, Scorer | None]:
        """The furthest stored epoch past `after` on the way to `trial`, or (0, None)."""
        for epoch, path in sorted(self._stored(trial), reverse=True):
            if after < epoch <= trial.epochs:
                with suppress(Damaged):
                    return epoch, read_scorer(_used(path))
        return 0, None

    def move_checkpoint(self, trial: Trial, before: int, epoch: int, scorer: Scorer) -> None:
        """Store the run's state at `epoch`, in place of its state at `before`."""
        self._write(f"{self.run_key(trial)}-{epoch}.npz", scorer)
        (self.checkpoints / f"{self.run_key(trial)}-{before}.npz").unlink(missing_ok=True)

    def keep(self, trial: Trial, scorer: Scorer) -> None:
        """Store a finished fit, which stays when its run goes on."""
        self._write(f"{self.key(trial)}.kept.npz", scorer)

    def hold(self, trial: Trial) -> None:
        """Put a kept fit last in the queue for deletion."""
        _used(self.checkpoints / f"{self.key(trial)}.kept.npz")

    def release(self, trial: Trial) -> None:
        (self.checkpoints / f"{self.key(trial)}.kept.npz").unlink(missing_ok=True)

    def drop_checkpoints(self, trial: Trial) -> None:
        for _, path in self._stored(trial):
            path.unlink(missing_ok=True)

    def drop_outcome(self, trial: Trial) -> None:
        (self.trials / f"{self.key(trial)}.json").unlink(missing_ok=True)

    def _paths(self, prefix: str = "") -> list[Path]:
        names = os.listdir(self.checkpoints) if self.checkpoints.is_dir() else []  # noqa: PTH208
        return [self.checkpoints / n for n in names if n.startswith(prefix) and n[0] != "."]

    def _stored(self, trial: Trial) -> list[tuple[int, Path]]:
        paths = self._paths(f"{self.run_key(trial)}-")
        return [(int(path.name.split("-")[2].split(".")[0]), path) for path in paths]

    def _write(self, name: str, scorer: Scorer) -> None:
        path = self.checkpoints / name
        write_scorer(path, scorer)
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


def _used(path: Path) -> Path:
    with suppress(OSError):  # it is gone, or another user's
        os.utime(path)
    return path


def size_and_time(path: Path) -> tuple[int, float]:
    """Of a file that another command may delete at any moment."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return 0, 0
    return stat.st_size, stat.st_mtime
