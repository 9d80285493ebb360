"""Reads a log's positive events as the options say, whatever their source, and checks them."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from toccf_cli.data import demo
from toccf_cli.data.events import PARTS, Events
from toccf_cli.data.forgotten import NOBODY, Forgotten
from toccf_cli.data.manifest import ChosenColumn, KindCount, Step
from toccf_cli.data.options import DataOptions, refuse
from toccf_cli.data.read import checks, dropped_rows, several_files, targets
from toccf_cli.data.read.columns import listed
from toccf_cli.data.read.database import Database
from toccf_cli.data.read.frames import stage_frame
from toccf_cli.data.read.known_datasets import ARCHIVES, download
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.samples import Sample
from toccf_cli.data.read.sources import Walk
from toccf_cli.data.read.staging import Staged, stage
from toccf_cli.data.read.tables import open_table
from toccf_cli.errors import UsageError, nearest


@dataclass
class IngestedLog:
    """Holds a log's events, and what the audit says about how they were read."""

    events: Events
    options: DataOptions  # with what was inferred filled in
    source_hash: str
    steps: list[Step]  # the rows read, and then the rows dropped for each reason
    inferred: list[str]  # sentences that tell the user what was guessed or left out
    warnings: list[str] = field(default_factory=list)
    columns: list[ChosenColumn] = field(default_factory=list)  # which is the user, item and so on
    kinds: list[KindCount] = field(default_factory=list)  # the count of each kind of event


def generated_log(options: DataOptions) -> IngestedLog:
    """Returns the synthetic log of `demo`."""
    options = demo.sized(options)
    assert options.events and options.users and options.items
    recipe = (options.events, options.users, options.items, options.seed)
    steps = [Step(reason="generated (synthetic)", dropped=0, left=options.events)]
    return IngestedLog(
        demo.generate(*recipe), options, "demo:{}/{}/{}/{}".format(*recipe), steps, []
    )


def read_log(
    db: Database,
    scratch: Path,
    options: DataOptions,
    frame: object | None,
    forgotten: Forgotten = NOBODY,
) -> IngestedLog:
    """Reads and checks a log's sources or a data frame, and returns its events.

    `scratch` is a folder for unpacked copies. The rows of `forgotten` users are dropped.
    """
    archive = ARCHIVES.get(options.name or "")
    walk = Walk(archive.members if archive else None, scratch, least_columns=3)
    digest = hashlib.sha256()  # for one plain file with Unix line ends, what `sha256sum` prints
    if frame is not None:
        files = [(stage_frame(db, frame, scratch), 0)]
        with files[0][0].path.open("rb") as copy:
            digest = hashlib.file_digest(copy, "sha256")
    else:
        files = [
            (file, part)
            for part, names in _sources(options).items()
            for file in stage(names, walk, options, digest.update)
        ]
    files, column_names = _without_blank_files(files), options.column_names()
    tables = [
        (open_table(db, file, column_names, options.separator, not options.no_quotes), part)
        for file, part in files
    ]
    several_files.check_columns([table for table, _ in tables], options, archive is not None)
    _refuse_unused_options(options, {file.kind for file, _ in files})

    reader = Reader(db, options, forgotten=forgotten)
    events, table_of_event = reader.read(tables)
    steps = [Step(reason="read", dropped=0, left=reader.verdicts.total())]
    for reason, count in reader.dropped():
        steps.append(Step(reason=reason, dropped=count, left=steps[-1].left - count))
    if len(events) == 0:
        raise dropped_rows.nothing_left(reader, steps)
    several_files.check_periods([table for table, _ in tables], events.times, table_of_event)

    sample = Sample.of(db, max(reader.plans, key=lambda plan: plan.wanted)).without(forgotten)
    chosen = checks.chosen_columns(sample, events)
    events, kinds = targets.mark_targets(reader, events)
    warnings = dropped_rows.check_conditions(reader) + dropped_rows.check_dropped_rows(reader)
    if archive is None:
        checks.check_positives(reader)
        warnings += checks.guess_warnings(reader, sample, chosen)
    warnings += checks.check_ids(reader, sample, "user", events.users, events.user_ids)
    warnings += checks.check_ids(reader, sample, "item", events.items, events.item_ids)
    warnings += checks.check_scoring_columns(sample, events)
    if walk.unknown:
        warnings.append(
            f"Left out {listed(walk.unknown)}, whose names are not those of logs; if they hold "
            "events, name them with --from."
        )

    inferred = list(reader.inferred)
    if len(files) > 1 and not options.given_parts:
        inferred.insert(0, f"Read {len(files):,} files as one log.")
    if walk.left_out:
        inferred.append(f"Left out {listed(walk.left_out)}.")
    options, source_hash = reader.settled_options(), f"sha256:{digest.hexdigest()}"
    source_hash += f" forgotten:{reader.erased}" * bool(reader.erased)
    return IngestedLog(events, options, source_hash, steps, inferred, warnings, chosen, kinds)


def _without_blank_files(files: list[tuple[Staged, int]]) -> list[tuple[Staged, int]]:
    """Leaves out the empty files that batch jobs write, unless a part of the split has no other.

    Each file comes with its part, as an index in `PARTS`.
    """
    filled = [(file, part) for file, part in files if not file.is_blank]
    return filled if {part for _, part in filled} == {part for _, part in files} else files


def _refuse_unused_options(options: DataOptions, kinds: set[str]) -> None:
    """Refuses options that have no effect on these kinds of file."""
    if kinds <= {"parquet", "sheet"}:
        context = "to a workbook" if "sheet" in kinds else "to Parquet, a database or a data frame"
        refuse(options.flags_among("encoding", "separator", "no_quotes"), context)
    if "sheet" not in kinds:
        refuse(options.flags_among("sheet"), "unless a workbook is read")


def _sources(options: DataOptions) -> dict[int, list[str]]:
    """Returns the paths to read by index in `PARTS`, and downloads a known data set if needed."""
    name = options.name or ""
    if options.given_parts:
        return {PARTS.index(part): [path] for part, path in options.given_parts.items()}
    if options.from_:
        return {0: options.from_}
    if name not in ARCHIVES:
        known = nearest(name, [*ARCHIVES, "demo"])
        raise UsageError(
            f"{name!r} is not a known data set (the nearest is {known}); "
            "to prepare your own log, or to split it anew, add --from FILE."
        )
    if ARCHIVES[name].file is None:
        raise UsageError(
            f"{name} may not be redistributed, so toccf cannot download it; pass your copy "
            "with --from (nf_prize_dataset.tar.gz, its training_set, or Kaggle's files)."
        )
    return {0: [str(download(name))]}
