"""From the options to a log's positive events, whatever their source."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from toccf_cli.data import demo
from toccf_cli.data.events import PARTS, Events
from toccf_cli.data.manifest import ChosenColumn, Step
from toccf_cli.data.options import DataOptions, refuse
from toccf_cli.data.read import checks, dropped_rows
from toccf_cli.data.read.columns import listed, plain
from toccf_cli.data.read.database import Database
from toccf_cli.data.read.frames import stage_frame
from toccf_cli.data.read.known_datasets import ARCHIVES, download
from toccf_cli.data.read.plans import LOW_RATING, OTHER_VALUE
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.samples import Sample
from toccf_cli.data.read.sources import Walk
from toccf_cli.data.read.staging import Staged, stage
from toccf_cli.data.read.tables import RawTable, open_table
from toccf_cli.errors import ToccfError, UsageError, nearest


@dataclass
class IngestedLog:
    events: Events
    options: DataOptions  # with what was inferred filled in
    source_hash: str
    steps: list[Step]
    inferred: list[str]
    warnings: list[str] = field(default_factory=list)
    columns: list[ChosenColumn] = field(default_factory=list)


def generated_log(options: DataOptions) -> IngestedLog:
    options = demo.sized(options)
    assert options.events and options.users and options.items
    recipe = (options.events, options.users, options.items, options.seed)
    steps = [Step(reason="generated (synthetic)", dropped=0, left=options.events)]
    return IngestedLog(
        demo.generate(*recipe), options, "demo:{}/{}/{}/{}".format(*recipe), steps, []
    )


def read_log(
    db: Database, scratch: Path, options: DataOptions, frame: object | None
) -> IngestedLog:
    archive = ARCHIVES.get(options.name or "")
    search = Walk(archive.members if archive else None, scratch, least_columns=3)
    digest = hashlib.sha256()  # for one plain file with Unix line ends, what `sha256sum` prints
    if frame is not None:
        files = [(stage_frame(db, frame, scratch), 0)]
        with files[0][0].path.open("rb") as copy:
            digest = hashlib.file_digest(copy, "sha256")
    else:
        files = [
            (file, part)
            for part, names in _sources(options).items()
            for file in stage(names, search, options, digest.update)
        ]
    files, named = _without_blank_parts(files), options.column_names()
    tables = [
        (open_table(db, file, named, options.separator, not options.no_quotes), part)
        for file, part in files
    ]
    _check_alike([table for table, _ in tables], known=archive is not None)
    _refuse_idle_options(options, {file.kind for file, _ in files})

    reader = Reader(db, options)
    events, origins = reader.read(tables)
    steps = [Step(reason="read", dropped=0, left=reader.verdicts.total())]
    for reason, count in reader.dropped():
        steps.append(Step(reason=reason, dropped=count, left=steps[-1].left - count))
    if len(events) == 0:
        raise _nothing_left(reader, steps)

    inferred = list(reader.inferred)
    if len(files) > 1 and not options.given_parts:
        inferred.insert(0, f"Read {len(files):,} files as one log.")
    if search.left_out:
        inferred.append(f"Left out {listed(search.left_out)}.")
    if reader.date_order:  # so that a later, shorter file is not ambiguous
        options = options.model_copy(update={"time_format": reader.date_order})
    source_hash = f"sha256:{digest.hexdigest()}"
    sample = Sample.of(db, max(reader.plans, key=lambda plan: plan.wanted))
    chosen = checks.chosen_columns(sample, events)
    warnings = dropped_rows.where_warnings(reader) + dropped_rows.loss_warnings(reader)
    if not options.given_parts:
        warnings += dropped_rows.overlap_warnings(
            events, origins, [file.label for file, _ in files]
        )
    if archive is None:
        warnings += checks.guess_warnings(reader, chosen) + checks.label_warnings(reader, sample)
    warnings += checks.id_warnings(reader, sample, "user", events.users, events.user_ids)
    warnings += checks.id_warnings(reader, sample, "item", events.items, events.item_ids)
    return IngestedLog(events, options, source_hash, steps, inferred, warnings, chosen)


def _without_blank_parts(files: list[tuple[Staged, int]]) -> list[tuple[Staged, int]]:
    """A job that writes a log in parts leaves some empty. A log of nothing else is refused."""
    filled = [(file, part) for file, part in files if not file.is_blank]
    return filled if {part for _, part in filled} == {part for _, part in files} else files


def _refuse_idle_options(options: DataOptions, kinds: set[str]) -> None:
    if kinds <= {"parquet", "sheet"}:
        context = "to a workbook" if "sheet" in kinds else "to Parquet or a data frame"
        refuse(options.flags_among("encoding", "separator", "no_quotes"), context)
    if "sheet" not in kinds:
        refuse(options.flags_among("sheet"), "unless a workbook is read")


def _sources(options: DataOptions) -> dict[int, list[str]]:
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


def _check_alike(tables: list[RawTable], known: bool) -> None:
    """A folder or archive may hold other tables, which must not be mixed into the log."""
    firsts: dict[str, RawTable] = {}
    for table in tables:
        if table.file.container is None:
            continue
        first = firsts.setdefault(table.file.container, table)
        columns = [sorted(map(plain, t.names)) or len(t.cells) for t in (first, table)]
        if first is not table and (known or columns[0] != columns[1]):
            cause = "could both be the ratings" if known else "have different columns"
            raise ToccfError(
                f"{first.label} and {table.label} {cause}; name only the files with the events "
                "(unpack an archive first)."
            )


def _nothing_left(reader: Reader, steps: list[Step]) -> ToccfError:
    plan = reader.plans[0]
    if steps[0].left == 0:
        return ToccfError(f"{plan.table.label} has no rows; name a file with events in it.")
    remedy = "check the columns with --user, --item and --time"
    if reader.verdicts[LOW_RATING]:
        remedy = "lower --rating-above"
    elif reader.verdicts[OTHER_VALUE]:
        examples = (
            f"{name} holds {listed(sorted(found, key=lambda v: (-found[v], v))[:8])}"
            for name, (_, found) in dropped_rows.tested_columns(reader).items()
        )
        remedy = ", since ".join(filter(None, ["check --where", " and ".join(examples)]))
    causes = ", ".join(f"{step.reason}: {step.dropped:,}" for step in steps if step.dropped)
    return ToccfError(f"None of the {steps[0].left:,} rows is left ({causes}); {remedy}.")
