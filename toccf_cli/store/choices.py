"""Stores each model's chosen parameters, with the command and the config that chose them.

The record is kept when the fits or the data change. So a final fit can take the last choice, and
`evaluate -c` can take the choices that were made under that config, whatever has been fitted since.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from toccf_cli.models.plugins.registry import code_record, is_edited
from toccf_cli.models.settings import Setting, as_text, make_params, with_defaults
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, read_json, write_json
from toccf_cli.store.metric_records import MetricRecord, changed_metrics

CHOICES = "choices.json"
REMEDY = "delete it, and `toccf train --final` takes the parameters of the saved models"

# "train" means a fit with the default parameters. "train --set" also covers values from a config.
Command = Literal["tune", "train", "train --set", "train --final --set", "backtest", "refresh"]
# The commands whose fits `evaluate` scores.
EVALUATED: tuple[Command, ...] = ("tune", "train", "train --set")


@dataclass(frozen=True)
class Choice:
    """Holds a model's chosen parameters and seeds, and how they were found."""

    name: str
    kind: str
    params: dict[str, Any]
    seeds: list[int]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)  # its method and objective, if tuned
    valid_score: float | None = None
    config_key: str | None = None  # a hash of what the config file said of the model, if any

    def setting(self, seed: int = 0) -> Setting:
        """Returns the model's kind and chosen parameters, with one seed."""
        return Setting(self.kind, make_params(self.kind, self.params, self.name), seed)

    @cached_property
    def settings(self) -> list[Setting]:
        """Returns one setting for each seed."""
        return [self.setting(seed) for seed in self.seeds]

    @property
    def metric_record(self) -> MetricRecord:
        """Returns the hashes of the objective's code and of the table of items, if it uses them."""
        return dict(self.search.get("metric_record", {}))

    @property
    def objective(self) -> tuple[str | None, ...]:
        """Identifies the tuning metric. Scores on `valid` are comparable only if this is equal."""
        sources = [entry.get("source") for entry in self.metric_record.values()]
        return self.search.get("metric"), *sources

    @property
    def signed_score(self) -> float:
        """Returns the score on `valid`, negated if lower is better."""
        return (self.valid_score or 0) * (-1 if self.search.get("lower_is_better") else 1)

    def objective_is_current(self, dataset: Dataset) -> bool:
        """Tells whether the objective's inputs are unchanged.

        These are the --value column, the table of items and the metric's code.
        """
        same_values = self.search.get("values") in (None, dataset.values_key)
        return same_values and not changed_metrics(self.metric_record, dataset)

    def summary(self) -> str:
        """Lists the parameters that were searched or, without a search, all that have a value."""
        if model_summary := self.setting().params.summary():
            return model_summary
        keys = self.grid if self.search else [k for k, v in self.params.items() if v is not None]
        return " ".join(f"{key}={as_text(self.params[key])}" for key in keys)


@dataclass(frozen=True)
class RecordedChoice:
    """Holds a choice, with the command that made it and the data that it was made on."""

    choice: Choice
    command: Command
    fingerprint: str  # of the data on which it was made
    code: dict[str, Any]  # the hashes of any plugin's source

    def is_current(self, dataset: Dataset) -> bool:
        """Tells whether it was made on this version of the data, the objective and any plugin."""
        same_data = self.fingerprint == dataset.fingerprint and self.choice.objective_is_current(
            dataset
        )
        return same_data and not is_edited(self.code)


def read_choices(folder: Path) -> list[RecordedChoice]:
    """Returns the choices recorded in a data set's folder, oldest first."""
    path = folder / CHOICES
    try:
        entries = read_json(path, REMEDY)["choices"] if path.exists() else []
        return [RecordedChoice(**entry | {"choice": _choice(entry["choice"])}) for entry in entries]
    except (KeyError, TypeError):
        raise Damaged(path, REMEDY) from None


def _choice(stored: dict[str, Any]) -> Choice:
    choice = Choice(**stored)
    return replace(choice, params=with_defaults(choice.kind, choice.params))


def write_choices(folder: Path, recorded: Iterable[RecordedChoice]) -> None:
    """Writes the record, with only the latest choice of each command for each model and config."""
    latest: dict[tuple[str | None, ...], RecordedChoice] = {}
    for entry in recorded:
        # `refresh` keeps a choice for each version of the data, so that a rollback finds the last.
        version = entry.fingerprint if entry.command == "refresh" else None
        key = entry.choice.name, entry.command, entry.choice.config_key, version
        latest.pop(key, None)
        latest[key] = entry
    write_json(folder / CHOICES, {"choices": [asdict(entry) for entry in latest.values()]})


def record_choices(dataset: Dataset, choices: Iterable[Choice], command: Command) -> None:
    """Adds a command's choices to the data set's record."""
    new = [
        RecordedChoice(choice, command, dataset.fingerprint, code_record(choice.setting().kinds))
        for choice in choices
    ]
    if new:
        with dataset.lock_if_unchanged():
            write_choices(dataset.folder, [*read_choices(dataset.folder), *new])


def undo_retuning(dataset: Dataset) -> None:
    """Forgets what `refresh --retune` chose on this data. The caller holds the lock."""
    recorded = read_choices(dataset.folder)
    kept = [e for e in recorded if (e.command, e.fingerprint) != ("refresh", dataset.fingerprint)]
    if kept != recorded:
        write_choices(dataset.folder, kept)
