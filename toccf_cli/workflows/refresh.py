"""Reads a data set's sources again and replaces its final models: all of them, or none.

The final models are those fitted on every event. A delivery is the log as it has just been read,
which is checked against the stored log.
"""

import logging
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

from toccf_cli import atomic
from toccf_cli.config.model_specs import ModelSpec, Request, require_keys
from toccf_cli.config.schema import Config, ModelEntry
from toccf_cli.data.catalog_checks import broken_catalog
from toccf_cli.data.database_tables import DatabaseTable, engine_of
from toccf_cli.data.delivery import Delivery
from toccf_cli.data.delivery_checks import (
    CHECKS,
    Check,
    RowCounts,
    failed_checks,
    failed_target_checks,
    missing_kind,
)
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.options import DATABASE_FIELDS, DataOptions
from toccf_cli.data.outlier_times import present_time
from toccf_cli.data.read.known_datasets import ARCHIVES
from toccf_cli.data.read.reader import COPIES, RETURNS
from toccf_cli.data.read.side_tables import Source
from toccf_cli.data.signals import joined
from toccf_cli.data.timeline import Timeline
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.fits import fit_and_save
from toccf_cli.fitting.runner import open_runner
from toccf_cli.store import generations
from toccf_cli.store.audience_files import read_audience
from toccf_cli.store.catalog_snapshots import CatalogSnapshot, write_snapshot
from toccf_cli.store.choices import record_choices, undo_retuning
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json, write_json
from toccf_cli.store.forgotten import read_forgotten, require_same_forgotten
from toccf_cli.store.opening import open_folder
from toccf_cli.store.prepared_data import write_manifest
from toccf_cli.store.refresh_record import COLUMNS, extend_refresh_record
from toccf_cli.store.result_store import Row
from toccf_cli.store.saved_models import SavedModel, model_folder, saved_models
from toccf_cli.store.source_paths import (
    catalog_is_log,
    cut_off_files,
    find_catalog,
    find_sources,
    is_catalog_cut_off,
    note_sources,
    sources_of,
    with_sources,
)
from toccf_cli.store.trial_store import TrialStore
from toccf_cli.store.workdir import visible
from toccf_cli.tuning.retune import Verdict
from toccf_cli.workflows.audience import refit_audience
from toccf_cli.workflows.build_data import build
from toccf_cli.workflows.forget import finish_forgetting
from toccf_cli.workflows.list_rules import table_columns
from toccf_cli.workflows.previous_models import baseline_spec, score_previous_models
from toccf_cli.workflows.retune import retune
from toccf_cli.workflows.served_rules import rules_as_served

log = logging.getLogger(__name__)

SUCCESSOR = "successor.json"  # kept with the previous data; names the data that replaced it


@dataclass(frozen=True)
class RefreshRequest:
    """Holds what one refresh is asked to do, beyond the config."""

    sources: Sequence[str] = ()  # in place of those that the data set was prepared from
    frame: object | None = None  # a data frame, in place of those sources
    search: Request | None = None  # what --retune searches; None keeps the parameters
    force: Collection[str] = ()  # the names of the checks to override, or "all"
    catalog: Source | None = None  # in place of the data set's table of items, if it has one
    table: str | None = None  # in place of the table or the query that gave the log
    query: str | None = None


@dataclass(frozen=True)
class Changes:
    """Tells how the log has changed since it was last read."""

    added: int = 0  # the number of new events
    gone: int = 0  # the number of old events that are no longer in the log
    overridden: Mapping[Check, str] = field(default_factory=dict)  # why each forced check failed
    catalog: bool = False  # whether the table of items has changed


@dataclass(frozen=True)
class RefreshResult:
    """Tells what a refresh or a rollback did."""

    dataset: Dataset  # as it is now
    status: Literal["refreshed", "unchanged", "rolled back"]
    changes: Changes = Changes()
    scores: Sequence[Row] = ()  # of the previous models
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # --retune's outcome, by model

    def as_dict(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        finals = saved_models(self.dataset, final=True)
        return {
            "dataset": self.dataset.name,
            "status": self.status,
            "fingerprint": self.dataset.fingerprint,
            "new_events": self.changes.added,
            "gone_events": self.changes.gone,
            "overridden": list(self.changes.overridden.values()),
            "overridden_checks": list(self.changes.overridden),
            "models": {name: {"params": model.choice.params} for name, model in finals.items()},
            "retuned": {
                name: {"changed": verdict.won, "params": verdict.candidate.params}
                | {key: getattr(verdict, key) for key in ("metric", "present", "searched", "p")}
                for name, verdict in self.verdicts.items()
            },
            "scores": [{column: row[column] for column in COLUMNS} for row in self.scores],
        }


def refresh(old: Dataset, config: Config, request: RefreshRequest) -> RefreshResult:
    """Reads and checks the new data, scores the final models on it, and then refits them.

    The models are scored under the list rules in `old.rules`.
    """
    forced = _forced_checks([*config.refresh.force, *request.force])
    old = finish_forgetting(old, config).under(old.rules)
    forgotten = read_forgotten(old.folder.parent).users
    finals = saved_models(old, final=True)
    if not finals and read_audience(old.folder / "data") is None:
        raise ToccfError(f"{old.name!r} has no final model; run `toccf train --final` first.")
    _check_search(request.search, finals)
    baseline, options = baseline_spec(config, finals), _options_to_read(old, request)
    options, catalog = _with_catalog(old, options, request.catalog)
    with atomic.scratch_folder(old.folder / "generation") as staged:
        new = _read_again(old, options, request.frame, staged, catalog)
        timeline, stored = new.timeline(), old.timeline()
        changes = _check_delivery(old, stored, new, timeline, forced)
        known_until = stored.end
        del stored
        # Whether every model was fitted on the stored data, and with its present code.
        current = all(model.is_current(old) for model in finals.values())
        needs_refit = (
            changes.added
            or changes.gone
            or changes.catalog
            or not current
            or old.manifest.kinds != new.manifest.kinds  # some rows have another kind now
            or old.manifest.column_keys != new.manifest.column_keys  # or another value or segment
        )
        if not needs_refit:
            log.info("No new events, so the final models are up to date.")
        scores: list[Row] = []
        if needs_refit:
            served = old.under(rules_as_served(old.rules, finals.values()))
            scores = score_previous_models(served, known_until, timeline, finals, baseline, config)
        choices, verdicts = [model.choice for model in finals.values()], dict[str, Verdict]()
        with open_runner(new, config.tune.workers, config.tune.scheduler) as runner:
            # Cache outside `staged`, so later runs reuse a ranker's training rows for past cuts.
            runner.store = TrialStore(old.folder, new.fingerprint)
            if request.search:
                verdicts = retune(runner, timeline, choices, config, request.search, old.rules)
            del timeline
            winners = {name: verdict.candidate for name, verdict in verdicts.items() if verdict.won}
            if not (needs_refit or winners):
                moved = request.sources or request.table or request.query
                kept = _store_sources(old, options) if moved or request.catalog is not None else old
                return RefreshResult(kept, "unchanged", changes, verdicts=verdicts)
            choices = [winners.get(choice.name, choice) for choice in choices]
            if failures := fit_and_save(runner, choices, final=True):
                raise ToccfError(f"{' '.join(failures.values())} No final model was replaced.")
        refit_audience(old, new, config)
        require_same_forgotten(old.folder.parent, forgotten)
        _swap_in(old, new, finals, scores, config.evaluate.raw)
    refreshed = Dataset(old.name, old.folder, new.manifest)
    record_choices(refreshed, winners.values(), "refresh")
    return RefreshResult(refreshed, "refreshed", changes, scores, verdicts)


def roll_back(dataset: Dataset, force: bool = False) -> RefreshResult:
    """Restores the final models from before the latest refresh.

    The data goes back too, so that the next refresh compares its data with a trusted log.
    `force` allows a rollback even if the data set was prepared again after that refresh.
    """
    previous = dataset.folder / generations.PREVIOUS
    with dataset.lock_if_unchanged(events=True):
        if dataset.name in read_forgotten(dataset.folder.parent).unfinished:
            raise ToccfError(
                "A rollback would bring back users who are being forgotten; run `toccf forget` to "
                "finish that."
            )
        if not previous.is_dir():
            raise ToccfError(
                f"{dataset.name!r} has no previous final models: only those of the latest "
                "`toccf refresh` are kept, until they are restored or users are forgotten."
            )
        if not force and read_json(previous / SUCCESSOR)["fingerprint"] != dataset.fingerprint:
            raise ToccfError(
                f"{dataset.name!r} was prepared again since its last refresh, and a rollback would "
                "undo that too; add --force if it should."
            )
        undo_retuning(dataset)
        generations.go_back(dataset.folder)
        return RefreshResult(open_folder(dataset.name, dataset.folder), "rolled back")


def _forced_checks(names: Sequence[str]) -> set[str]:
    """Returns the checks that `names` override, and refuses an unknown name."""
    if unknown := [name for name in names if name not in (*CHECKS, "all")]:
        raise UsageError(
            f"There is no check named {unknown[0]!r} for --force; choose from {', '.join(CHECKS)}."
        )
    return set(CHECKS if "all" in names else names)


def _check_search(search: Request | None, finals: Mapping[str, SavedModel]) -> None:
    """Refuses a search along an axis that no final model has."""
    blank = ModelEntry.model_validate({})
    specs = [ModelSpec(name, model.choice.kind, blank) for name, model in finals.items()]
    require_keys(specs, search.grid if search else (), "--grid")
    require_keys(specs, search.values if search else (), "--values")


def _options_to_read(old: Dataset, request: RefreshRequest) -> DataOptions:
    """Returns the data set's options, with the sources that are to be read now."""
    options = old.options
    if (request.sources or request.frame is not None) and options.given_parts:
        raise UsageError(
            f"{old.name!r} is a split of your own, so --from cannot replace its files; update "
            "them in place, or run `toccf prepare` with --from."
        )
    # Options for one kind of source, such as a file's separator, do not apply to another.
    is_database = any(map(engine_of, request.sources))
    if request.frame is not None or is_database:
        options = _with_defaults(options, "from_", "encoding", "separator", "no_quotes", "sheet")
    if request.frame is not None or (request.sources and not is_database):
        options = _with_defaults(options, "table", "query")
    if request.table or request.query:
        options = options.model_copy(update={"table": request.table, "query": request.query})
    if request.frame is not None:
        return options
    if request.sources:
        return with_sources(options, request.sources)
    if not sources_of(options) and options.name not in (*ARCHIVES, "demo"):
        raise ToccfError(
            f"{old.name!r} was prepared from a data frame; name the whole log with --from, or "
            "pass a frame to `refresh` in Python."
        )
    return with_sources(options, find_sources(old))


def _with_defaults(options: DataOptions, *keys: str) -> DataOptions:
    """Returns the options with those keys reset to their defaults."""
    return options.model_copy(update={key: getattr(DataOptions(), key) for key in keys})


def _with_catalog(
    old: Dataset, options: DataOptions, catalog: Source | None
) -> tuple[DataOptions, Source | None]:
    """Returns the options with the path of the table of items, and the table if it is a frame."""
    if old.manifest.catalog is None:
        return options, None
    if catalog is None:
        location = {"catalog": find_catalog(old, options.from_)}
        if catalog_is_log(old):
            rows = {"catalog_table": options.table, "catalog_query": options.query}
            options = options.model_copy(update=rows)
        return options.model_copy(update=location), None
    options = _with_defaults(options, "catalog_table", "catalog_query")
    if isinstance(catalog, DatabaseTable):
        rows = {"catalog_table": catalog.table, "catalog_query": catalog.query}
        return options.model_copy(update={"catalog": catalog.location, **rows}), None
    if isinstance(catalog, str | PathLike):
        return options.model_copy(update={"catalog": fspath(catalog)}), None
    return options.model_copy(update={"catalog": None}), catalog


def _read_again(
    old: Dataset, options: DataOptions, frame: object | None, staged: Path, catalog: Source | None
) -> Dataset:
    """Prepares the data set anew in the folder `staged`."""
    (staged / "data").mkdir()
    forgotten = read_forgotten(old.folder.parent).users
    try:
        # A week in which the shop was closed must not stop the job.
        manifest = build(
            options, staged / "data", frame, skip_empty=True, catalog=catalog, forgotten=forgotten
        )
    except ToccfError as error:
        remedy = (
            " Flags on reading belong to `toccf prepare`: run it again with the new flag beside "
            "your earlier ones, and then `toccf refresh`, which keeps the models' parameters."
        )
        raise ToccfError(f"{error} Nothing was changed.{remedy * ('--' in str(error))}") from None
    note_sources(staged / "data", options, old.folder)
    _log_new_warnings(old.manifest, manifest)
    return Dataset(old.name, staged, manifest)


def _log_new_warnings(before: Manifest, now: Manifest) -> None:
    """Shows only the new warnings, since the same ones each week would soon go unread."""
    familiar = {re.sub(r"[\d,.]+", "", warning) for warning in before.warnings}
    for warning in now.warnings:
        if re.sub(r"[\d,.]+", "", warning) not in familiar:
            log.warning("%s", warning)


def _check_delivery(
    old: Dataset, stored: Timeline, new: Dataset, fresh: Timeline, forced: Collection[str]
) -> Changes:
    """Counts the events added and gone, and refuses a delivery that fails a check not `forced`.

    `stored` and `fresh` are the timelines of `old` and `new`.
    """
    old_events, new_events = (
        joined(timeline.events, timeline.signals) for timeline in (stored, fresh)
    )
    delivery = Delivery.between(old_events, new_events)
    row_counts = (
        RowCounts.of(old.manifest.steps, len(old_events)),
        RowCounts.of(new.manifest.steps, len(new_events)),
    )
    truncated = cut_off_files(old.folder / "data", new.folder / "data")
    newly_dropped = _newly_dropped(old.manifest, new.manifest) if delivery.gone.any() else 0
    failed = failed_checks(delivery, row_counts, truncated, present_time(), newly_dropped)
    if stored.signals is not None:
        failed = failed_target_checks(stored.events, fresh.events, present_time()) | failed
        if clause := missing_kind(old_events, new_events, stored.end):
            failed["kinds"] = clause
    before, now = old.catalog(), new.catalog()
    if before and now:
        cut_off = is_catalog_cut_off(old.folder / "data", new.folder / "data")
        if clause := broken_catalog(before, now, old_events, new_events, cut_off):
            failed["catalog"] = clause
    if refused := [check for check in failed if check not in forced]:
        raise ToccfError(
            f"The delivery looks broken: {'; '.join(failed[check] for check in refused)}. Nothing "
            f"was changed; mend the files, or add `--force {','.join(refused)}` if they are right."
        )
    for check, clause in failed.items():
        log.warning("Going on under --force %s, although %s.", check, clause)
    if note := delivery.erasure_note():
        log.info("%s", note)
    if "outlier-times" not in failed and (warning := delivery.gap_warning()):
        log.warning("%s", warning)
    edited = bool(before and now and before.key != now.key)
    return Changes(int(delivery.added.sum()), int(delivery.gone.sum()), failed, edited)


def _newly_dropped(before: Manifest, now: Manifest) -> int:
    """Counts the rows dropped as returns or duplicates, if the earlier reading had no such step."""
    reasons = {RETURNS, COPIES} - {step.reason for step in before.steps}
    steps = [step for step in now.steps if step.reason in reasons and step.dropped]
    for step in steps:
        log.info("The reading now drops %s rows: %s.", f"{step.dropped:,}", step.reason)
    return sum(step.dropped for step in steps)


def _store_sources(old: Dataset, options: DataOptions) -> Dataset:
    """Records where the unchanged log now lies, so that later refreshes read it from there."""
    moved = with_sources(old.options, sources_of(options))
    moved = moved.model_copy(update=options.model_dump(include={"catalog", *DATABASE_FIELDS}))
    manifest = old.manifest.model_copy(update={"options": moved})
    with old.lock_if_unchanged(events=True):
        note_sources(old.folder / "data", options, old.folder)
        write_manifest(old.folder / "data", manifest)
    return Dataset(old.name, old.folder, manifest)


def _swap_in(
    old: Dataset, new: Dataset, finals: Mapping[str, SavedModel], scores: list[Row], raw: bool
) -> None:
    """Records the scores, and replaces the data and the final models in one step.

    Each new model keeps a copy of the catalogue's columns that the rules read, for the next
    refresh to score it by. With `raw`, CSV cells that look like formulas are not escaped.
    """
    write_json(new.folder / generations.PREVIOUS / SUCCESSOR, {"fingerprint": new.fingerprint})
    columns = old.rules.catalog
    if old.rules.from_dataset and (table := new.catalog()):
        columns = table_columns(table, dict.fromkeys(columns, "--only or --cap"))
    for name in finals if columns else ():
        snapshot = CatalogSnapshot(columns, served=False)
        write_snapshot(model_folder(new, name, final=True), snapshot)
    with old.lock_if_unchanged(events=True):
        if saved_models(old, final=True) != finals:
            raise ToccfError(
                f"The final models of {old.name!r} changed while this command ran; run it again."
            )
        for path in visible(model_folder(old, "", final=True)):
            if path.name not in finals:  # not a readable model, but not ours to delete
                copy = shutil.copytree if path.is_dir() else shutil.copy2
                copy(path, model_folder(new, path.name, final=True))
        extend_refresh_record(old, scores, raw)
        generations.advance(old.folder, new.folder)
