"""Read a data set's sources again and replace its final models: all of them, or none."""

import logging
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from toccf_cli import atomic
from toccf_cli.config.model_specs import ModelSpec, Request, require_keys
from toccf_cli.config.schema import Config, ModelEntry
from toccf_cli.data.delivery import Delivery
from toccf_cli.data.events import Events
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.known_datasets import ARCHIVES
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.fits import fit_and_save
from toccf_cli.fitting.runner import open_runner
from toccf_cli.store import generations
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json, write_json
from toccf_cli.store.prepared_data import write_manifest
from toccf_cli.store.refresh_record import COLUMNS, extend_refresh_record
from toccf_cli.store.result_store import Row
from toccf_cli.store.saved_models import SavedModel, model_folder, saved_models
from toccf_cli.store.source_paths import (
    cut_off_files,
    find_sources,
    note_sources,
    sources_of,
    with_sources,
)
from toccf_cli.store.trial_store import TrialStore
from toccf_cli.store.workdir import visible
from toccf_cli.tuning.challenge import Verdict
from toccf_cli.workflows.build_data import build
from toccf_cli.workflows.outgoing import baseline_spec, score_outgoing
from toccf_cli.workflows.retune import retune

log = logging.getLogger(__name__)

SUCCESSOR = "successor.json"  # in the kept generation: the data that replaced it


@dataclass(frozen=True)
class Order:
    """What one refresh is asked, beyond the config."""

    sources: Sequence[str] = ()  # in place of the data set's own
    frame: object | None = None  # likewise
    search: Request | None = None  # to retune
    force: bool = False


@dataclass(frozen=True)
class Refreshed:
    dataset: Dataset  # as it is now
    status: Literal["refreshed", "unchanged", "rolled back"]
    added: int = 0
    gone: int = 0
    faults: Sequence[str] = ()  # those that were overridden
    scores: Sequence[Row] = ()  # of the outgoing models
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        finals = saved_models(self.dataset, final=True)
        return {
            "dataset": self.dataset.name,
            "status": self.status,
            "fingerprint": self.dataset.fingerprint,
            "new_events": self.added,
            "gone_events": self.gone,
            "overridden": list(self.faults),
            "models": {name: {"params": model.choice.params} for name, model in finals.items()},
            "retuned": {
                name: {"changed": own.won, "params": own.challenger.params}
                | {key: getattr(own, key) for key in ("metric", "present", "searched", "p")}
                for name, own in self.verdicts.items()
            },
            "scores": [{column: row[column] for column in COLUMNS} for row in self.scores],
        }


def refresh(old: Dataset, config: Config, order: Order) -> Refreshed:
    """`old.rules` are those under which the outgoing models are scored."""
    finals = saved_models(old, final=True)
    if not finals:
        raise ToccfError(f"{old.name!r} has no final model; run `toccf train --final` first.")
    _check_search(order.search, finals)
    baseline, options = baseline_spec(config, finals), _options(old, finals, order)
    with atomic.scratch_folder(old.folder / "generation") as staged:
        new = _read_again(old, options, order.frame, staged)
        timeline, held = new.timeline(), old.timeline()
        cut_off = cut_off_files(old.folder / "data", staged / "data")
        added, gone, faults = _inspect(held.events, timeline.events, cut_off, order.force)
        known_until = held.last_time()
        del held
        due = added or gone or not all(model.is_current(old) for model in finals.values())
        if not due:
            log.info("No new events, so the final models are up to date.")
        scores = score_outgoing(old, known_until, timeline, finals, baseline, config) if due else []
        choices, verdicts = [model.choice for model in finals.values()], dict[str, Verdict]()
        with open_runner(new, config.tune.workers, config.tune.scheduler) as runner:
            # Work that outlives this command, such as a ranker's tables of past cuts.
            runner.store = TrialStore(old.folder, new.fingerprint)
            if order.search:
                verdicts = retune(runner, timeline, choices, config, order.search, old.rules)
            del timeline
            winners = {name: own.challenger for name, own in verdicts.items() if own.won}
            if not (due or winners):
                kept = _keep_sources(old, options) if order.sources else old
                return Refreshed(kept, "unchanged", verdicts=verdicts)
            choices = [winners.get(choice.name, choice) for choice in choices]
            if failures := fit_and_save(runner, choices, final=True):
                raise ToccfError(f"{' '.join(failures)} No final model was replaced.")
        _put_to_use(old, new, finals, scores, config.evaluate.raw)
    now = Dataset(old.name, old.folder, new.manifest)
    return Refreshed(now, "refreshed", added, gone, faults, scores, verdicts)


def roll_back(dataset: Dataset, force: bool = False) -> Refreshed:
    """The data goes back too, so that the next delivery is held against a log that was trusted."""
    previous = dataset.folder / generations.PREVIOUS
    with dataset.unchanged(events=True):
        if not previous.is_dir():
            raise ToccfError(
                f"{dataset.name!r} has no previous final models: only those of the latest "
                "`toccf refresh` are kept, until they are restored."
            )
        if not force and read_json(previous / SUCCESSOR)["fingerprint"] != dataset.fingerprint:
            raise ToccfError(
                f"{dataset.name!r} was prepared again since its last refresh, and a rollback would "
                "undo that too; add --force if it should."
            )
        generations.go_back(dataset.folder)
        return Refreshed(Dataset.open(dataset.name, dataset.folder), "rolled back")


def _check_search(search: Request | None, finals: Mapping[str, SavedModel]) -> None:
    blank = ModelEntry.model_validate({})
    specs = [ModelSpec(name, model.choice.kind, blank) for name, model in finals.items()]
    require_keys(specs, search.grid if search else (), "--grid")
    require_keys(specs, search.values if search else (), "--values")


def _options(old: Dataset, finals: Mapping[str, SavedModel], order: Order) -> DataOptions:
    options = old.options
    if (order.sources or order.frame is not None) and options.given_parts:
        raise UsageError(
            f"{old.name!r} is a split of your own, so --from cannot replace its files; update "
            "them in place, or run `toccf prepare` with --from."
        )
    if order.frame is not None:
        of_files = ("from_", "encoding", "separator")
        return options.model_copy(update={key: getattr(DataOptions(), key) for key in of_files})
    if order.sources:
        return with_sources(options, order.sources)
    if not sources_of(options) and options.name not in (*ARCHIVES, "demo"):
        raise ToccfError(
            f"{old.name!r} was prepared from a data frame; name the whole log with --from, or "
            "pass a frame to `refresh` in Python."
        )
    return with_sources(options, find_sources(old, [model.folder for model in finals.values()]))


def _read_again(old: Dataset, options: DataOptions, frame: object | None, staged: Path) -> Dataset:
    (staged / "data").mkdir()
    try:
        # A week in which the shop was closed must not stop the job.
        manifest = build(options, staged / "data", frame, skip_empty=True)
    except ToccfError as error:
        flags = " Flags on reading belong to `toccf prepare`." * ("--" in str(error))
        raise ToccfError(f"{error} Nothing was changed.{flags}") from None
    note_sources(staged / "data", options, old.folder)
    _repeat_new_warnings(old.manifest, manifest)
    return Dataset(old.name, staged, manifest)


def _repeat_new_warnings(before: Manifest, now: Manifest) -> None:
    """A weekly job that warned of the same things each time would soon go unread."""
    familiar = {re.sub(r"[\d,.]+", "", warning) for warning in before.warnings}
    for warning in now.warnings:
        if re.sub(r"[\d,.]+", "", warning) not in familiar:
            log.warning("%s", warning)


def _inspect(
    old: Events, new: Events, cut_off: list[str], force: bool
) -> tuple[int, int, list[str]]:
    """The numbers of events added and gone, and the faults that `force` overrides."""
    delivery = Delivery.between(old, new)
    faults = delivery.faults(clock=time.time_ns() // 1000)
    faults += [f"{path} stops within a line, as if it were cut short" for path in cut_off[:3]]
    if faults and not force:
        raise ToccfError(
            f"The delivery looks broken: {'; '.join(faults)}. Nothing was changed; mend the files, "
            "or add --force if they are right."
        )
    for fault in faults:
        log.warning("Going on under --force, although %s.", fault)
    return int(delivery.added.sum()), int(delivery.gone.sum()), faults


def _keep_sources(old: Dataset, options: DataOptions) -> Dataset:
    """The same events at another path: later refreshes read them there."""
    manifest = old.manifest.model_copy(update={"options": with_sources(old.options, options.from_)})
    with old.unchanged(events=True):
        note_sources(old.folder / "data", options, old.folder)
        write_manifest(old.folder / "data", manifest)
    return Dataset(old.name, old.folder, manifest)


def _put_to_use(
    old: Dataset, new: Dataset, finals: Mapping[str, SavedModel], scores: list[Row], raw: bool
) -> None:
    write_json(new.folder / generations.PREVIOUS / SUCCESSOR, {"fingerprint": new.fingerprint})
    with old.unchanged(events=True):
        if saved_models(old, final=True) != finals:
            raise ToccfError(
                f"The final models of {old.name!r} changed while this command ran; run it again."
            )
        for path in visible(model_folder(old, "", final=True)):
            if path.name not in finals:  # no model that opens, but not ours to drop
                copy = shutil.copytree if path.is_dir() else shutil.copy2
                copy(path, model_folder(new, path.name, final=True))
        extend_refresh_record(old, scores, raw)
        generations.advance(old.folder, new.folder)
