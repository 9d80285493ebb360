"""Fill a folder with a prepared data set: read, split, filter, describe, write."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from toccf_cli.data import assignment, audit
from toccf_cli.data.events import DROPPED
from toccf_cli.data.manifest import TABLE_3, Manifest, Step
from toccf_cli.data.options import DataOptions, check_source, check_split, refuse
from toccf_cli.data.read.database import session
from toccf_cli.data.read.ingest import IngestedLog, generated_log, read_log
from toccf_cli.data.read.known_datasets import ARCHIVES, PAPER_RATING_ABOVE
from toccf_cli.data.split import Split, split_log
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.part_tables import writing_parts
from toccf_cli.store.prepared_data import read_manifest, read_timeline, write_events, write_manifest

PAPER_SPLIT_NOTE = (
    "The split is the paper's, whose valid part covers the test period, so tuning has seen the "
    "future. To choose a model for use, give --horizon (such as 7d): how long a list must last."
)


def build(
    options: DataOptions, folder: Path, frame: object | None = None, skip_empty: bool = False
) -> Manifest:
    """`frame` is a pandas or Polars DataFrame to use in place of files."""
    if options.name is None:
        raise UsageError("The data set needs a name: a known one, demo, or your own with --from.")
    if frame is not None:
        refuse(options.flags_among("from_", "train", "valid", "test"), "to a data frame")
        if options.name == "demo":
            raise UsageError("demo is the synthetic log; give your data frame another name.")
    check_source(options)
    check_split(options)
    if options.name in ARCHIVES and options.rating_above is None:
        options = options.model_copy(update={"rating_above": PAPER_RATING_ABOVE})
    by_default = not (options.split or options.given_parts or options.horizon)
    if options.split is None and not options.given_parts:
        options = options.model_copy(
            update={"split": "chronological" if options.horizon else "paper"}
        )
    if options.name == "demo":
        return _split_and_write(generated_log(options), folder)
    with session(folder) as (db, scratch):
        intake = read_log(db, scratch, options, frame)
    if by_default and options.name not in ARCHIVES:
        intake.inferred.append(PAPER_SPLIT_NOTE)
    return _split_and_write(intake, folder, skip_empty)


def resplit(source: Path, options: DataOptions, folder: Path) -> Manifest:
    """Split a prepared folder's events again. Only the options on splitting are used."""
    original = read_manifest(source)
    fields = ("shares", "valid_from", "test_from", "test_until", "k_core", "window", "repeats")
    changes = {
        name: getattr(options, name) for name in (*fields, "horizon", "valid_as", "seed", "as_")
    }
    changes |= {"split": options.split or "paper", "train": None, "valid": None, "test": None}
    changes["from_"] = original.options.from_ or list(original.options.given_parts.values())
    options = original.options.model_copy(update=changes)
    check_split(options)
    events = read_timeline(source).events
    if events.places is not None:
        events = events.select(np.argsort(events.places))
    events = replace(events, parts=np.zeros_like(events.parts))
    steps = [Step(reason=f"events of {original.source}", dropped=0, left=len(events))]
    log = IngestedLog(events, options, original.source_hash, steps, original.inferred)
    return _split_and_write(log, folder)


def _split_and_write(intake: IngestedLog, folder: Path, skip_empty: bool = False) -> Manifest:
    split = split_log(intake.events, intake.options, intake.steps, skip_empty)
    del intake.events  # the split has them in order, and a large log is not held twice
    with writing_parts(folder, split.pairs, split.timeline.events):
        manifest = _describe(intake, split)
        write_events(folder, split.timeline.events, split.pairs)
    write_manifest(folder, manifest)
    return manifest


def _describe(intake: IngestedLog, split: Split) -> Manifest:
    events, options, parts = split.timeline.events, intake.options, split.kept_parts
    described = audit.describe_parts(split)
    train, kept = described["train"], parts != DROPPED
    manifest = Manifest(
        source=options.name or "",
        source_hash=intake.source_hash,
        options=options,
        synthetic=options.name == "demo",
        fingerprint=split.fingerprint(),
        has_valid="valid" in split.pairs,
        refits=split.refits,
        paper=paper_matched(options, {name: len(own) for name, own in split.pairs.items()}),
        users=int(np.count_nonzero(np.bincount(events.users[kept]))),
        items=int(np.count_nonzero(np.bincount(events.items[kept]))),
        parts=described,
        steps=split.steps,
        density=train.pairs / (train.users * train.items),
        tied_at_cut=assignment.tied_at_cut(events, events.parts, options),
        tied_targets=audit.tied_targets(split),
        columns=intake.columns,
        inferred=intake.inferred + split.notes,
        warnings=[],
        timeline=audit.timeline(events, parts, list(split.pairs)),
    )
    doubts = intake.warnings + audit.time_warnings(events, parts, manifest)
    if doubts and options.strict:
        raise ToccfError("\n".join(["--strict allows no warning about the reading:", *doubts]))
    manifest.warnings = doubts + audit.split_warnings(manifest, len(events))
    return manifest


def paper_matched(
    options: DataOptions, pairs: dict[str, int]
) -> Literal["ml10m", "netflix"] | None:
    """The paper's data set, if both the row counts and the options are the paper's."""
    matches = (
        TABLE_3.get(options.name or "") == pairs
        and options.split == "paper"
        and options.rating_above == PAPER_RATING_ABOVE
        and options.fractions() == DataOptions().fractions()
        and not options.flags_among("where", "test_until", "window", "repeats", "valid_as", "ties")
        and options.k_core <= 1
    )
    return ("ml10m" if options.name == "ml10m" else "netflix") if matches else None
