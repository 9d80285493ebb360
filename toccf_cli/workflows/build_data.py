"""Fill a folder with a prepared data set: read, split, filter, describe, write."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from toccf_cli.data import audit, filters, splits
from toccf_cli.data.events import DROPPED, PARTS, Events, Pairs, in_order, interactions
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import Manifest, Step, iso, read_manifest, write_manifest
from toccf_cli.data.options import DataOptions, check_source, check_split, refuse
from toccf_cli.data.read.archives import ARCHIVES, PAPER_RATING_ABOVE, TABLE_3
from toccf_cli.data.read.database import Database, copy_to_parquet, session
from toccf_cli.data.read.intake import Intake, generated_log, read_log
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.prepared_data import load_events, save_arrays


def build(options: DataOptions, folder: Path, frame: object | None = None) -> Manifest:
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
    if options.split is None and not options.given_parts:
        options = options.model_copy(update={"split": "paper"})
    if options.name == "demo":
        return _split_and_write(generated_log(options), folder)
    with session(folder) as (db, scratch):
        log = read_log(db, scratch, options, frame)
    return _split_and_write(log, folder)


def resplit(source: Path, options: DataOptions, folder: Path) -> Manifest:
    """Split a prepared folder's events again. Only the options on splitting are used."""
    original = read_manifest(source)
    fields = ("shares", "valid_from", "test_from", "test_until", "k_core", "window", "repeats")
    changes = {name: getattr(options, name) for name in (*fields, "seed", "as_")}
    changes |= {"split": options.split or "paper", "train": None, "valid": None, "test": None}
    changes["from_"] = original.options.from_ or list(original.options.given_parts.values())
    options = original.options.model_copy(update=changes)
    check_split(options)
    events = load_events(source)
    steps = [Step(reason=f"events of {original.source}", dropped=0, left=len(events))]
    log = Intake(events, options, original.source_hash, steps, original.inferred)
    return _split_and_write(log, folder)


def _split_and_write(log: Intake, folder: Path) -> Manifest:
    options, steps = log.options, log.steps

    def count(reason: str, dropped: int) -> None:
        steps.append(Step(reason=reason, dropped=dropped, left=steps[-1].left - dropped))

    def drop(which: Array, reason: str, remedy: str) -> None:
        count(reason, int(which.sum()))
        parts[which] = DROPPED
        _require_events(parts, names, f"after dropping what is {reason}; {remedy}")

    if (until := options.moment("test_until")) is not None:
        earlier = log.events.times < until
        if not earlier.any():
            raise ToccfError(
                f"No event is left, since the log starts on {iso(log.events.times.min())}; "
                "give a later --test-until."
            )
        count(f"on or after {options.test_until}", int((~earlier).sum()))
        log.events = log.events.select(earlier)
    events = log.events = in_order(log.events, options.seed)

    has_valid = splits.wants_valid(options)
    refits = has_valid and options.split in ("chronological", "last-out")
    names = [name for name in PARTS if has_valid or name != "valid"]
    parts = splits.assign(events, options)
    _require_events(parts, names, _why_empty(events, options))
    tied = splits.tied_at_cut(events, parts, options)
    repeats = audit.repeat_shares(events, parts, refits)
    if options.repeats == "drop":
        which = filters.repeats_elsewhere(events, parts, bool(options.given_parts))
        drop(which, "a repeat of a pair in another part", "use --repeats keep")
    if options.window is not None:
        which = filters.before_window(events, parts, options.window)
        drop(which, f"before train's last {options.window:g} days", "widen --window")
    if options.k_core > 1:
        which = filters.outside_core(events, parts, options.k_core)
        drop(which, f"outside train's {options.k_core}-core", "lower --k-core")
    pairs = {name: events.pairs(parts == PARTS.index(name)) for name in names}
    count("merged with the same pair in its part", steps[-1].left - sum(map(len, pairs.values())))

    with _writing_parts(folder, pairs, events):
        manifest = _describe(log, parts, pairs, repeats, refits, tied)
        save_arrays(folder, events, pairs)
    write_manifest(folder, manifest)
    return manifest


def _describe(
    log: Intake,
    parts: Array,
    pairs: dict[str, Pairs],
    repeats: dict[str, float],
    refits: bool,
    tied: int,
) -> Manifest:
    events, options = log.events, log.options
    described = audit.describe_parts(events, parts, pairs, repeats, refits)
    train, kept = described["train"], parts != DROPPED
    manifest = Manifest(
        source=options.name or "",
        source_hash=log.source_hash,
        options=options,
        synthetic=options.name == "demo",
        fingerprint=_fingerprint(events, pairs, [options.repeats, refits]),
        has_valid="valid" in pairs,
        refits=refits,
        paper=paper_matched(options, {name: len(own) for name, own in pairs.items()}),
        users=int(np.count_nonzero(np.bincount(events.users[kept]))),
        items=int(np.count_nonzero(np.bincount(events.items[kept]))),
        parts=described,
        steps=log.steps,
        density=train.pairs / (train.users * train.items),
        tied_at_cut=tied,
        inferred=log.inferred,
        warnings=[],
        timeline=audit.timeline(events, parts, list(pairs)),
    )
    manifest.warnings = log.warnings + audit.warnings(events, parts, manifest)
    return manifest


def _require_events(parts: Array, names: list[str], why: str) -> None:
    for name in names:
        if not (parts == PARTS.index(name)).any():
            raise ToccfError(f"The {name} part is empty {why}.")


def _why_empty(events: Events, options: DataOptions) -> str:
    if options.given_parts:
        return "after reading its file; check that file, --rating-above and --where"
    if options.split == "last-out":
        return "because no user has three events; choose another --split"
    if options.test_from is not None:
        span = f"{iso(events.times.min())} to {iso(events.times.max())}"
        return f"because of the dates; choose --valid-from and --test-from within {span}"
    return f"because there are only {len(events)} events; use a larger log or other --shares"


def paper_matched(
    options: DataOptions, pairs: dict[str, int]
) -> Literal["ml10m", "netflix"] | None:
    """The paper's data set, if both the row counts and the options are the paper's."""
    matches = (
        TABLE_3.get(options.name or "") == pairs
        and options.split == "paper"
        and options.rating_above == PAPER_RATING_ABOVE
        and options.fractions() == DataOptions().fractions()
        and not options.flags_among("where", "test_until", "window", "repeats")
        and options.k_core <= 1
    )
    return ("ml10m" if options.name == "ml10m" else "netflix") if matches else None


def _fingerprint(events: Events, pairs: dict[str, Pairs], protocol: list[object]) -> str:
    """A hash of exactly what models and metrics see, the order of the items included."""
    digest = hashlib.blake2b(json.dumps(protocol).encode(), digest_size=16)
    for name, own in pairs.items():
        part = interactions(own, events.user_ids, events.item_ids)
        digest.update(json.dumps([name, part.user_ids.tolist(), part.item_ids.tolist()]).encode())
        for array in (part.indptr, part.items, part.times, part.counts):
            digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()


@contextmanager
def _writing_parts(folder: Path, pairs: dict[str, Pairs], events: Events) -> Iterator[None]:
    """Writes the Parquet files on another core while the block runs."""
    with session(folder) as (db, _), ThreadPoolExecutor(1) as pool:
        db.execute("SET threads = 1")  # so that the joins give the same order every time
        # IDs are copied in once, since reading Python's strings would hold up the block.
        for table, ids in (("users", events.user_ids), ("items", events.item_ids)):
            db.register("ids", {"code": np.arange(len(ids), dtype=np.int32), "id": ids})
            db.execute(f"CREATE TABLE {table} AS SELECT code, id::VARCHAR AS id FROM ids")
        writes = [
            pool.submit(_write_part, db, folder / f"{name}.parquet", own)
            for name, own in pairs.items()
        ]
        try:
            yield
            for write in writes:
                write.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            db.interrupt()
            raise


def _write_part(db: Database, path: Path, pairs: Pairs) -> None:
    db.register("part", {"u": pairs.users, "i": pairs.items, "t": pairs.times, "n": pairs.counts})
    query = """SELECT users.id AS user, items.id AS item, make_timestamptz(t) AS time, n AS count
        FROM part JOIN users ON u = users.code JOIN items ON i = items.code"""
    copy_to_parquet(db, query, path)
    db.unregister("part")
