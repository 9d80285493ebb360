"""Builds a prepared data set: reads the log, splits and filters it, and writes it to a folder."""

from pathlib import Path
from typing import Literal

import numpy as np

from toccf_cli.data import assignment, audit
from toccf_cli.data.database_tables import catalog_source
from toccf_cli.data.events import DROPPED
from toccf_cli.data.forgotten import NOBODY, Forgotten
from toccf_cli.data.manifest import BUILT_IN_LOGS, TABLE_3, Manifest
from toccf_cli.data.options import DataOptions, check_source, check_split, refuse
from toccf_cli.data.read import erasure
from toccf_cli.data.read.database import session
from toccf_cli.data.read.ingest import IngestedLog, generated_log, read_log
from toccf_cli.data.read.item_table import AuditedItemTable, read_item_table
from toccf_cli.data.read.known_datasets import ARCHIVES, PAPER_RATING_ABOVE
from toccf_cli.data.read.side_tables import Source
from toccf_cli.data.scoring_columns import column_keys
from toccf_cli.data.split import Split, split_log
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.item_tables import ITEM_TABLE, write_item_table
from toccf_cli.store.part_tables import writing_parts
from toccf_cli.store.prepared_data import write_events, write_manifest, write_signals


def build(
    options: DataOptions,
    folder: Path,
    frame: object | None = None,
    skip_empty: bool = False,
    catalog: Source | None = None,
    forgotten: Forgotten = NOBODY,
) -> Manifest:
    """Writes a prepared data set into `folder`.

    A pandas or Polars `frame` replaces the log's files, and `catalog` replaces the table of items
    that the options name. The events of `forgotten` users are left out. With `skip_empty`, a
    last period that has nothing to predict is passed over, instead of being an error.
    """
    if options.name is None:
        raise UsageError("The data set needs a name: a known one, demo, or your own with --from.")
    if frame is not None:
        refuse(options.flags_among("from_", "train", "valid", "test"), "to a data frame")
        if options.name == "demo":
            raise UsageError("demo is the synthetic log; give your data frame another name.")
    check_source(options)
    if catalog is None:
        catalog = catalog_source(options.catalog, options.catalog_table, options.catalog_query)
    if catalog is None:
        for flag in options.flags_among("features", "added"):
            raise UsageError(f"{flag} names a column of a table of items; add --catalog FILE.")
    options = _with_defaults(options)
    check_split(options)
    if options.name == "demo":
        ingested = erasure.generated_without(generated_log(options), forgotten)
        return _split_and_write(ingested, folder, catalog, forgotten)
    with session(folder) as (db, scratch):
        ingested = read_log(db, scratch, options, frame, forgotten)
    return _split_and_write(ingested, folder, catalog, forgotten, skip_empty)


def rebuild(old: Dataset, folder: Path, forgotten: Forgotten) -> Manifest:
    """Copies a stored data set into `folder` without the `forgotten` users. It reads no source."""
    ingested = erasure.stored_log(old.timeline(), old.manifest, forgotten)
    # --strict makes warnings errors, and those must not keep anybody from being forgotten.
    ingested.options = ingested.options.model_copy(update={"strict": False})
    table, summary = old.catalog(), old.manifest.catalog
    items = AuditedItemTable(table, summary, []) if table and summary else None
    manifest = _split_and_write(ingested, folder, items, forgotten, skip_empty=True)
    manifest.options.strict = old.options.strict
    write_manifest(folder, manifest)
    return manifest


def _with_defaults(options: DataOptions) -> DataOptions:
    """Gives the built-in logs the paper's protocol, and a user's log a split that does not leak.

    For a user's log, `repeats` stays unset, and is decided once the events are read.
    """
    built_in = options.name in BUILT_IN_LOGS
    defaults = {
        "split": "paper" if built_in and not options.horizon else "chronological",
        "repeats": "drop" if built_in else None,
        "rating_above": PAPER_RATING_ABOVE if options.name in ARCHIVES else None,
    }
    if options.targets == "every":
        defaults["split"] = "next-item"
    if options.given_parts:
        del defaults["split"]
    if options.target:
        del defaults["rating_above"]  # the lower ratings are then signals
    unset = {key for key in defaults if getattr(options, key) is None}
    return options.model_copy(update={key: defaults[key] for key in unset})


def _split_and_write(
    ingested: IngestedLog,
    folder: Path,
    catalog: Source | AuditedItemTable | None,
    forgotten: Forgotten,
    skip_empty: bool = False,
) -> Manifest:
    erasure.drop_naming_conditions(ingested, forgotten)
    split = split_log(ingested.events, ingested.options, ingested.steps, skip_empty)
    del ingested.events  # the split has a sorted copy, so do not hold a large log twice
    items = None
    if catalog is not None:
        if not isinstance(catalog, AuditedItemTable):
            catalog = read_item_table(catalog, ingested.options, split.timeline.events)
        items = catalog._replace(
            table=erasure.table_without(catalog.table, ingested.options, forgotten)
        )
        write_item_table(folder / ITEM_TABLE, items.table)
        ingested.warnings += items.warnings
        ingested.source_hash += f" catalog:{items.table.key}"
    with writing_parts(folder, split.pairs, split.timeline.events):
        manifest = _describe(ingested, split)
        write_events(folder, split.timeline.events, split.pairs)
        write_signals(folder, split.timeline.signals)
    manifest.catalog = items.summary if items else None
    write_manifest(folder, manifest)
    return manifest


def _describe(ingested: IngestedLog, split: Split) -> Manifest:
    """Returns the manifest: what was read, how it was split, and the audit's warnings."""
    events, options, parts = split.timeline.events, split.timeline.options, split.kept_parts
    described = audit.describe_parts(split)
    train, kept = described["train"], parts != DROPPED
    kinds = ingested.kinds
    if split.timeline.signals is None:  # --core may have dropped them all
        kinds = [kind.model_copy(update={"signals": 0}) for kind in kinds]
    manifest = Manifest(
        source=options.name or "",
        source_hash=ingested.source_hash,
        options=options,
        synthetic=options.name == "demo",
        fingerprint=split.fingerprint(),
        column_keys=column_keys(events),
        has_valid="valid" in split.pairs,
        refits=split.refits,
        paper=paper_matched(options, {name: len(pairs) for name, pairs in split.pairs.items()}),
        users=int(np.count_nonzero(np.bincount(events.users[kept]))),
        items=int(np.count_nonzero(np.bincount(events.items[kept]))),
        parts=described,
        steps=split.steps,
        density=train.pairs / (train.users * train.items),
        tied_at_cut=assignment.tied_at_cut(events, events.parts, options),
        tied_targets=audit.tied_targets(split),
        columns=ingested.columns,
        kinds=kinds,
        inferred=ingested.inferred + split.notes,
        warnings=[],
        timeline=audit.timeline(events, parts, list(split.pairs)),
    )
    warnings = ingested.warnings + audit.time_warnings(events, parts, manifest)
    if warnings and options.strict:
        raise ToccfError("\n".join(["--strict allows no warning about the reading:", *warnings]))
    manifest.warnings = warnings + audit.split_warnings(manifest, len(events))
    return manifest


def paper_matched(
    options: DataOptions, pairs: dict[str, int]
) -> Literal["ml10m", "netflix"] | None:
    """Names the TOCCF paper's data set, if the options and the parts' sizes are the paper's.

    `pairs` has the number of user-item pairs in each part.
    """
    matches = (
        TABLE_3.get(options.name or "") == pairs
        and options.split == "paper"
        and options.rating_above == PAPER_RATING_ABOVE
        and options.fractions() == DataOptions().fractions()
        and not options.flags_among("where", "test_until", "valid_as", "ties")
        and not (options.filters or options.keeps_repeats)
    )
    return ("ml10m" if options.name == "ml10m" else "netflix") if matches else None
