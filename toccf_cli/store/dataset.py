"""Defines `Dataset`, one version of a prepared data set, which makes its views and tasks."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from toccf_cli.data.events import SEGMENT, VALID, VALUE
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.manifest import Manifest, iso
from toccf_cli.data.options import DATABASE_FIELDS, DataOptions
from toccf_cli.data.periods import Period
from toccf_cli.data.tasks import FitData, Task
from toccf_cli.data.timeline import HeldOut, Stage, Timeline, stage_for
from toccf_cli.data.trimmed import Trimmed, trimmed_from
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.metrics import DIVERSITY
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.store.item_tables import ITEM_TABLE, load_item_table
from toccf_cli.store.prepared_data import REMEDY, read_manifest, read_timeline
from toccf_cli.store.workdir import locked

log = logging.getLogger(__name__)

# These options only name and locate the data, so they may change while the data stays the same.
PATH_FIELDS = {"name", "as_", "from_", "train", "valid", "test", "catalog", *DATABASE_FIELDS}


@dataclass(frozen=True)
class Dataset:
    """Gives access to a prepared data set, and caches the views and tasks that it makes."""

    name: str
    folder: Path
    manifest: Manifest
    rules: ListRules = field(default_factory=ListRules)  # applied to lists before they are scored
    _trimmed: dict[Stage, Trimmed | None] = field(default_factory=dict)
    _tasks: dict[HeldOut, Task] = field(default_factory=dict)
    _fit_data: dict[Stage, FitData] = field(default_factory=dict)
    _pooled: dict[int, list[FitData]] = field(default_factory=dict)  # the periods before `valid`
    _catalog: list[ItemTable] = field(default_factory=list)  # empty until it is read

    @property
    def fingerprint(self) -> str:
        """Returns the hash of the split, which identifies this version of the data."""
        return self.manifest.fingerprint

    @property
    def options(self) -> DataOptions:
        return self.manifest.options

    @property
    def results(self) -> Path:
        """Returns the folder for results. Each set of list rules has its own."""
        plain = self.folder / "results"
        return plain / "rules" / self.rules.key if self.rules else plain

    def under(self, rules: ListRules) -> "Dataset":
        """Returns the same data set with other list rules. The two share their caches."""
        return replace(self, rules=rules)

    @property
    def keeps_repeats(self) -> bool:
        return self.options.keeps_repeats

    @property
    def values_key(self) -> str | None:
        """Returns a hash of the events' --value column, or None if there is none."""
        return self.manifest.column_keys.get(VALUE)

    def require_columns(self, metrics: Collection[str], groups: Collection[str] = ()) -> None:
        """Refuses a metric or group that needs values, segments or features that the data lacks."""
        catalog = self.manifest.catalog
        if DIVERSITY in metrics and not (catalog and catalog.has_features):
            raise UsageError(
                f"--metric {DIVERSITY} needs the items' features, which {self.name!r} lacks; run "
                "`toccf prepare` again with --catalog FILE and --features COLUMN added."
            )
        for name, asked, flag in ((VALUE, metrics, "--metric"), (SEGMENT, groups, "--group")):
            if name in asked and getattr(self.options, name) is None:
                raise UsageError(
                    f"{flag} {name} needs each event's {name}, which {self.name!r} lacks; run "
                    f"`toccf prepare` again with --{name} COLUMN added, which keeps every fit."
                )

    @contextmanager
    def lock_if_unchanged(self, events: bool = False) -> Iterator[None]:
        """Locks the data set, and fails if its split has changed since this process opened it.

        With `events`, it also fails if the source or the options have changed. That covers the
        events that are in no part of the split, which the fingerprint does not.
        """
        with locked(self.folder):
            stored = read_manifest(self.folder / "data")
            same = self.has_origin(stored.source_hash, stored.options)
            if stored.fingerprint != self.fingerprint or (events and not same):
                raise ToccfError(
                    f"{self.name!r} was prepared again with other data while this command ran; "
                    "run the command again."
                )
            yield

    def has_origin(self, source_hash: str, options: DataOptions) -> bool:
        """Tells whether it was prepared from a source with that hash, and with those options."""
        stored, other = (o.model_dump(exclude=PATH_FIELDS) for o in (self.options, options))
        return source_hash == self.manifest.source_hash and stored == other

    def differing_options(self, options: DataOptions) -> list[str]:
        """Names the options that have other values than at `prepare`. Paths are not compared."""
        keys = options.model_fields_set - PATH_FIELDS
        return sorted(key for key in keys if getattr(options, key) != getattr(self.options, key))

    def timeline(self) -> Timeline:
        """Reads all events. They are not cached, as they are large and seldom needed."""
        with self.lock_if_unchanged(events=True):
            timeline = read_timeline(self.folder / "data")
        return replace(timeline, catalog=self.catalog())

    def catalog(self) -> ItemTable | None:
        """Returns the table of items, if the data set has one."""
        if self.manifest.catalog and not self._catalog:
            with self.lock_if_unchanged(events=True):
                self._catalog.append(load_item_table(self.folder / "data" / ITEM_TABLE, REMEDY))
        return self._catalog[0] if self._catalog else None

    def stage_for(self, on: HeldOut) -> Stage:
        """Returns the stage at which a model is fitted if it is to be scored on that part."""
        return stage_for(on, self.options)

    def task(self, on: HeldOut) -> Task:
        """Returns the task of predicting a held-out part."""
        if on not in self._tasks:
            if on not in self.manifest.parts:
                raise ToccfError(
                    f"{self.name!r} has no `valid` part to choose or score on; prepare it with "
                    "--valid, --valid-from or three --shares, or use `toccf train` and score on "
                    "`test`."
                )
            task, stage = self.timeline().split_task(on), self.stage_for(on)
            data = self._fit_data.get(stage) or self._with_view(stage, task.train)
            self._tasks[on] = task = replace(task, train=data.view)
            self._fit_data[stage] = replace(data, tasks=(task,)) if on == "valid" else data
        return self._tasks[on]

    def fit_data(self, stage: Stage) -> FitData:
        """Returns what a fit may know at a stage: `train`, `train` and `valid`, or everything."""
        if stage not in self._fit_data:
            self._fit_data[stage] = self._with_view(stage, self.timeline().at(stage).view)
        return self._fit_data[stage]

    def view(self, stage: Stage) -> View:
        return self.fit_data(stage).view

    def trimmed(self, stage: Stage) -> Trimmed | None:
        """Returns the events known at that stage that --window or --k-core left out."""
        if stage not in self._trimmed and self.options.filters:
            timeline = self.timeline()
            past = timeline.at(stage)
            items = timeline.candidates(past)
            self._trimmed[stage] = trimmed_from(timeline.events, past.known, past.learnt, items)
        return self._trimmed.get(stage)

    def fit_data_for(self, on: HeldOut, learns_from_valid: bool = False) -> FitData:
        """Returns what a fit may know if it is to be scored on that part.

        Under --valid-as history, a fit for `test` also gets the task of predicting `valid`, if its
        model `learns_from_valid`.
        """
        stage = self.stage_for(on)
        as_history = on == "test" and self.options.valid_role == "history"
        if learns_from_valid and as_history and self.manifest.has_valid:
            held_out = self.task("valid")
            return replace(self.fit_data(stage), held_out=held_out)
        return self.fit_data(stage)

    def validation(self, periods: int) -> list[FitData]:
        """Returns the data that tuning scores on, in time order.

        That is `valid` and, under a horizon, up to `periods` - 1 periods before it.
        """
        self.task("valid")
        horizon = self.options.task_kind.horizon
        if horizon and periods > 1 and periods not in self._pooled:
            timeline = self.timeline()
            # `valid` is not always the last period but one, since a refresh skips empty periods.
            start = timeline.events.times[timeline.events.parts == VALID].min()
            earlier = [p for p in timeline.periods(horizon, periods + 1) if p.until <= start]
            self._pooled[periods] = period_fit_data(timeline, earlier)
            if (n_periods := len(self._pooled[periods]) + 1) < periods:
                log.info(
                    "Tuning pools %d periods and not %d: no more have events.", n_periods, periods
                )
        return [*self._pooled.get(periods, ()), self.fit_data("train")]

    def _with_view(self, stage: Stage, view: View) -> FitData:
        note = "refitted on train + valid" if stage == "refit" else ""
        return FitData(view, self.options.task_kind, note=note)


def period_fit_data(timeline: Timeline, periods: Sequence[Period]) -> list[FitData]:
    """Returns the view before each period that has a target, with that period's task."""
    tasks = {p: timeline.period_task(p, timeline.before(p.cut)) for p in periods}
    return [
        FitData(task.train, timeline.options.task_kind, (task,), note=f"at {iso(period.cut)}")
        for period, task in tasks.items()
        if task is not None
    ]
