"""What a trial is, and the store of finished trials and checkpoints."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from toccf_cli.experiment.scorer_files import read_scorer, write_scorer
from toccf_cli.experiment.stored import Damaged, digest, read_json, write_json
from toccf_cli.experiment.workdir import Basis, Dataset, visible
from toccf_cli.models.base import Params
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer

PROTOCOL_VERSION = 1  # raise it when ranking or a metric changes, so that scores are not reused
CHECKPOINT_BYTES = 2 * 2**30  # per data set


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

    def run_key(self, trial: Trial) -> str:
        """Shared by trials that differ only in T, which are stops along one run."""
        manifest = self.dataset.manifest
        # Events that the split dropped are part of `everything` all the same.
        events = manifest.source_hash if trial.basis == "everything" else ""
        data = (manifest.fingerprint, events, trial.basis, PROTOCOL_VERSION)
        algorithm = (trial.kind, MODELS[trial.kind].version)
        key = digest(data, algorithm, trial.params.model_dump(exclude={"T"}), trial.seed)
        return f"{manifest.fingerprint[:8]}-{key}"

    def key(self, trial: Trial) -> str:
        return f"{self.run_key(trial)}-{trial.epochs}"

    def outcome(self, trial: Trial) -> Outcome | None:
        try:
            record = read_json(self.trials / f"{self.key(trial)}.json")
            return Outcome(record["metrics"], record["diverged_at"])
        except (Damaged, KeyError):
            return None

    def record(self, trial: Trial, outcome: Outcome) -> None:
        identity = {"fingerprint": self.dataset.fingerprint, "kind": trial.kind, "seed": trial.seed}
        content = {**identity, "params": trial.params.model_dump(), **asdict(outcome)}
        write_json(self.trials / f"{self.key(trial)}.json", content)

    def latest_checkpoint(self, trial: Trial) -> tuple[int, Scorer | None]:
        """The furthest stored epoch on the way to `trial`, or (0, None)."""
        for epoch, path in sorted(self._stored(trial), reverse=True):
            if epoch <= trial.epochs:
                with suppress(Damaged, FileNotFoundError):
                    os.utime(path)
                    return epoch, read_scorer(path)
        return 0, None

    def move_checkpoint(self, trial: Trial, before: int, epoch: int, scorer: Scorer) -> None:
        """Store the run's state at `epoch`, in place of its state at `before`."""
        self._write(f"{self.run_key(trial)}-{epoch}.npz", scorer)
        (self.checkpoints / f"{self.run_key(trial)}-{before}.npz").unlink(missing_ok=True)

    def keep(self, trial: Trial, scorer: Scorer) -> None:
        """Store a finished fit, which stays when its run goes on."""
        self._write(f"{self.key(trial)}.kept.npz", scorer)

    def release(self, trial: Trial) -> None:
        (self.checkpoints / f"{self.key(trial)}.kept.npz").unlink(missing_ok=True)

    def drop_checkpoints(self, trial: Trial) -> None:
        for _, path in self._stored(trial):
            path.unlink(missing_ok=True)

    def drop_outcome(self, trial: Trial) -> None:
        (self.trials / f"{self.key(trial)}.json").unlink(missing_ok=True)

    def _stored(self, trial: Trial) -> list[tuple[int, Path]]:
        paths = self.checkpoints.glob(f"{self.run_key(trial)}-*.npz")
        return [(int(path.name.split("-")[-1].split(".")[0]), path) for path in paths]

    def _write(self, name: str, scorer: Scorer) -> None:
        write_scorer(self.checkpoints / name, scorer)
        with suppress(FileNotFoundError):  # another process is trimming the cache too
            stats = [(path.stat(), path) for path in visible(self.checkpoints)]
            excess = sum(stat.st_size for stat, _ in stats) - CHECKPOINT_BYTES
            for stat, path in sorted(stats, key=lambda entry: entry[0].st_mtime):
                if excess > 0 and path.name != name:
                    path.unlink()
                    excess -= stat.st_size
