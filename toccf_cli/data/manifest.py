"""Records where a prepared data set came from, what was dropped, and what is left."""

from typing import Literal, get_args

from pydantic import BaseModel

from toccf_cli.data.item_table import Use
from toccf_cli.data.options import DataOptions, as_datetime

# Pairs per part, as published by Chen, Pan and Ming (2016).
TABLE_3 = {
    "ml10m": {"train": 1_277_900, "valid": 425_967, "test": 425_967},
    "netflix": {"train": 13_900_939, "valid": 4_633_646, "test": 4_633_647},
}
# These data sets follow the paper's protocol by default.
BUILT_IN_LOGS = (
    *("ml100k", "ml1m", "ml10m", "ml20m", "ml25m", "ml32m", "ml-small", "netflix", "demo"),
)


class PartSummary(BaseModel):
    """Holds the size and dates of one part of the split."""

    pairs: int
    events: int
    users: int
    items: int
    first: str  # ISO 8601, UTC
    last: str
    # Only held-out parts have these, which compare the part with what is known when it is scored.
    warm_users: int | None = None
    cold_users: int | None = None
    unseen_item_share: float | None = None  # of its pairs
    repeat_share: float | None = None  # of its period's pairs, before any are dropped
    targets: int | None = None  # set under --targets every, where warm and cold count targets
    shortened: int = 0  # how many targets' histories are too long for models to see whole

    @property
    def lists(self) -> int:
        """Returns how many lists are scored on the part."""
        return self.targets or self.users


class ChosenColumn(BaseModel):
    """Describes a column of the source, and the role in which it was read."""

    role: str
    column: str  # as messages name it
    distinct: int | None  # among the events; a rating's are not counted
    examples: list[str]


WHERE_STEP = "not matching "  # the start of `Step.reason` for the rows that --where dropped


class Step(BaseModel):
    """Records how many rows one step of the reading or the split dropped, and how many it left."""

    reason: str
    dropped: int
    left: int


class KindCount(BaseModel):
    """Counts the targets and the signals among the events of one kind."""

    name: str
    targets: int
    signals: int


class EventCounts(BaseModel):
    """Holds each part's number of events in equal bins of time."""

    edges: list[str]  # one more than there are bins
    counts: dict[str, list[int]]


class CatalogSummary(BaseModel):
    """Holds what the audit says about the table of items."""

    items: int
    matched: int  # how many of the log's items it has
    log_items: int  # how many items the log has
    columns: dict[str, str]  # how each is used
    filled: dict[str, int]  # by column, how many items have a value

    @property
    def has_features(self) -> bool:
        """Tells whether models may use any of the columns."""
        return any(use in get_args(Use) for use in self.columns.values())


class Manifest(BaseModel):
    """Holds everything that `prepare` found and decided. It is stored as `manifest.json`."""

    format_version: int = 0  # set when it is stored
    source: str
    source_hash: str
    options: DataOptions
    synthetic: bool
    fingerprint: str  # a hash of the split, which identifies this version of the data
    column_keys: dict[str, str] = {}  # hashes of any values and segments, which no fit depends on
    has_valid: bool
    refits: bool  # whether models are refitted on train and valid before test is scored
    paper: Literal["ml10m", "netflix"] | None  # set if the counts and options are the paper's
    users: int  # in any part
    items: int
    parts: dict[str, PartSummary]
    steps: list[Step]
    density: float  # of train
    tied_at_cut: int  # events that share their time with one on the other side of a cut
    # By part, in a next-event split: how many targets share their time with another of the user's.
    tied_targets: dict[str, int] = {}
    columns: list[ChosenColumn] = []
    kinds: list[KindCount] = []  # under --target, the commonest first
    inferred: list[str]  # notes on what `prepare` decided by itself
    warnings: list[str]
    timeline: EventCounts
    catalog: CatalogSummary | None = None

    @property
    def has_signals(self) -> bool:
        return any(kind.signals for kind in self.kinds)

    @property
    def is_own_log(self) -> bool:
        """Tells whether the log is the user's own, and not a known data set or the demo."""
        return self.source not in BUILT_IN_LOGS


def dataset_label(name: str, manifest: Manifest) -> str:
    """Returns the data set's name for tables, marked if its log is synthetic."""
    return f"{name} (synthetic)" if manifest.synthetic else name


def iso(microseconds: int) -> str:
    """Writes a time in ISO 8601, in UTC."""
    return as_datetime(microseconds).isoformat().replace("+00:00", "Z")


def share(count: int, total: int, things: str) -> str:
    """Formats a count with its share, as in "5 of 100 events (5%)"."""
    percent = 100 * count / total
    shown = (
        "under 0.1" if percent < 0.1 else f"{percent:.0f}" if percent >= 10 else f"{percent:.2g}"
    )
    return f"{count:,} of {total:,} {things} ({shown}%)"


def audit_sections(manifest: Manifest) -> list[tuple[str, list[list[str]]]]:
    """Returns the audit's tables with their titles. Each table's first row is its header."""
    steps = [
        [s.reason, f"{s.dropped:,}" if s.dropped else "", f"{s.left:,}"] for s in manifest.steps
    ]
    sections = [
        ("Statistics (synthetic data)" if manifest.synthetic else "Statistics", _totals(manifest)),
        ("Rows", [["step", "dropped", "left"], *steps]),
        ("Parts", _parts(manifest)),
        ("Held-out parts", _held_out(manifest)),
    ]
    if manifest.catalog:
        sections += _catalog_sections(manifest.catalog)
    if manifest.kinds:
        kinds = [[k.name[:40], f"{k.targets:,}", f"{k.signals:,}"] for k in manifest.kinds]
        sections.insert(2, ("Kinds of event", [["kind", "targets", "signals"], *kinds]))
    if manifest.source in TABLE_3:
        sections.append(("Row counts against the paper's Table 3", _against_paper(manifest)))
    return sections


def column_rows(manifest: Manifest) -> list[list[str]]:
    """Returns the table of chosen columns, which shows IDs and so stays out of reports."""
    rows = [["role", "column", "distinct", "such as"]]
    for chosen in manifest.columns:
        distinct = "" if chosen.distinct is None else f"{chosen.distinct:,}"
        rows.append([chosen.role, chosen.column, distinct, ", ".join(map(repr, chosen.examples))])
    return rows


def _totals(manifest: Manifest) -> list[list[str]]:
    counts = [manifest.users, manifest.items, *(part.pairs for part in manifest.parts.values())]
    return [
        ["users", "items", *manifest.parts, "train density", "tied at cut"],
        [
            *(f"{n:,}" for n in counts),
            f"{100 * manifest.density:.3g}%",
            f"{manifest.tied_at_cut:,}",
        ],
    ]


def _parts(manifest: Manifest) -> list[list[str]]:
    rows = [["part", "pairs", "events", "users", "items", "first (UTC)", "last (UTC)"]]
    for name, part in manifest.parts.items():
        counts = (f"{n:,}" for n in (part.pairs, part.events, part.users, part.items))
        rows.append([name, *counts, *(t[:16].replace("T", " ") for t in (part.first, part.last))])
    return rows


def _held_out(manifest: Manifest) -> list[list[str]]:
    unit = "targets" if manifest.options.every_target else "users"
    rows = [["part", f"warm {unit}", f"cold {unit}", "cold share", "unseen items", "repeats"]]
    for name, part in manifest.parts.items():
        if part.cold_users is not None:
            shares = (part.cold_users / part.lists, part.unseen_item_share, part.repeat_share)
            users = (f"{part.warm_users:,}", f"{part.cold_users:,}")
            rows.append([name, *users, *(f"{share:.1%}" for share in shares)])
        if name in manifest.tied_targets:
            rows[0][6:] = ["tied targets"]
            rows[-1].append(f"{manifest.tied_targets[name]:,}")
    return rows


def _catalog_sections(catalog: CatalogSummary) -> list[tuple[str, list[list[str]]]]:
    counts = catalog.items, catalog.matched, catalog.items - catalog.matched
    totals = [
        ["items", "in the log", "not in the log", "share of the log's items"],
        [*(f"{count:,}" for count in counts), f"{catalog.matched / catalog.log_items:.1%}"],
    ]
    columns = [["column", "used as", "filled"]]
    for name, use in catalog.columns.items():
        filled = catalog.filled.get(name)
        columns.append([name, use, "" if filled is None else f"{filled / catalog.items:.0%}"])
    return [("Table of items", totals), ("Columns of the table of items", columns)]


def _against_paper(manifest: Manifest) -> list[list[str]]:
    rows = [["part", "here", "published", "equal"]]
    for name, published in TABLE_3[manifest.source].items():
        here = manifest.parts[name].pairs if name in manifest.parts else 0
        rows.append([name, f"{here:,}", f"{published:,}", "yes" if here == published else "no"])
    return rows
