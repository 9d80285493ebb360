"""Defines and checks the options of `prepare`. Each field is both a config key and a flag."""

import re
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from toccf_cli.data.conditions import Condition, parse_conditions
from toccf_cli.data.database_tables import engine_of
from toccf_cli.data.periods import Horizon
from toccf_cli.data.tasks import TaskKind
from toccf_cli.errors import UsageError

SplitKind = Literal["paper", "chronological", "last-out", "last-basket", "next-item"]
# When `test` is scored, `valid` is part of a new fit, only joins users' histories, or is left out.
ValidRole = Literal["refit", "history", "unused"]
TimeUnit = Literal["s", "ms", "us", "ns", "minutes", "hours", "days", "weeks", "excel"]

PER_USER_SPLITS = ("last-out", "last-basket")  # each user has cuts of their own
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DATE_FIELDS = ("valid_from", "test_from", "test_until")
COLUMN_FIELDS = ("user", "item", "time", "rating", "quantity", "order", "value", "segment", "event")
LAYOUT_FIELDS: tuple[str, ...] = (
    "encoding",
    "separator",
    "time_format",
    "time_unit",
    "skip_bad_rows",
)
LAYOUT_FIELDS += ("sheet", "no_quotes", "fill_down", "time_zone", "all_rows", "verbatim_ids")
DATABASE_FIELDS = ("table", "query", "catalog_table", "catalog_query")
DEMO_FIELDS = ("events", "users", "items")


def _as_text(value: object) -> object:
    """Converts a value back to text if YAML read it as an integer or a date."""
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if type(value) is int else value


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, tuple) else value


Text = Annotated[str | None, BeforeValidator(_as_text)]
Texts = Annotated[list[str], BeforeValidator(_as_list)]
Names = Annotated[
    list[Annotated[str, BeforeValidator(_as_text)]],
    BeforeValidator(lambda value: _as_list(_as_text(value))),
]


class DataOptions(BaseModel):
    """Says where the events are, which of them count, and how they are split."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        validate_by_name=True,
        validate_by_alias=True,
        allow_inf_nan=False,
    )

    name: Text = None
    as_: Annotated[Text, Field(alias="as")] = None  # another name to store it under
    from_: Annotated[Texts, Field(alias="from")] = []
    train: str | None = None
    valid: str | None = None
    test: str | None = None
    table: Text = None
    query: str | None = None

    # Those of these that are in COLUMN_FIELDS name the log's column for that role.
    user: Text = None
    item: Text = None
    time: Text = None
    rating: Text = None
    rating_above: float | None = None
    quantity: Text = None
    order: Text = None
    value: Text = None
    segment: Text = None
    where: Texts = []
    target: Texts = []
    event: Text = None
    all_rows: bool = False
    verbatim_ids: bool = False
    encoding: str | None = None
    separator: str | None = None
    time_format: str | None = None
    time_unit: TimeUnit | None = None
    time_zone: str | None = None
    sheet: Names = []
    no_quotes: bool = False
    fill_down: Text = None
    skip_bad_rows: bool = False
    strict: bool = False

    catalog: str | None = None
    catalog_table: Text = None
    catalog_query: str | None = None
    features: Names = []
    added: Text = None  # the catalogue's column of launch times

    split: SplitKind | None = None
    targets: Literal["last", "every"] = "last"
    shares: str | None = None
    horizon: Text = None
    valid_from: Text = None
    test_from: Text = None
    test_until: Text = None
    valid_as: ValidRole | None = None
    ties: Literal["hash", "file"] = "hash"
    core: int = Field(default=0, ge=0)  # a k-core of the whole log, taken before the split
    k_core: int = Field(default=0, ge=0)  # a k-core of each fit's own events
    window: float | None = Field(default=None, gt=0, le=1e6)  # in days
    repeats: Literal["drop", "keep"] | None = None  # if None, `prepare` chooses and stores one
    seed: int = Field(default=0, ge=0, lt=2**63)

    # These set the size of the synthetic log `demo`.
    events: int | None = Field(default=None, ge=100, le=10**8)
    users: int | None = Field(default=None, ge=5, le=10**7)
    items: int | None = Field(default=None, ge=10, le=10**6)

    @property
    def stored_name(self) -> str | None:
        """Returns the data set's name in the work directory."""
        return self.name if self.as_ is None else self.as_

    @property
    def keeps_repeats(self) -> bool:
        """Tells whether choosing an item again counts as a success."""
        return self.repeats == "keep"

    @property
    def filters(self) -> bool:
        """Tells whether --window or --k-core may hide some known events from a fit."""
        return self.window is not None or self.k_core > 1

    @property
    def valid_role(self) -> ValidRole:
        """Returns how `valid` is used when `test` is scored."""
        return self.valid_as or ("unused" if self.split in (None, "paper") else "refit")

    @property
    def task_kind(self) -> TaskKind:
        """Returns what the lists must predict under this split."""
        horizon = None if self.horizon is None else Horizon.parse(self.horizon)
        next_event = self.split in ("last-out", "next-item")
        per_user = self.split in PER_USER_SPLITS
        return TaskKind(next_event, horizon, self.keeps_repeats, per_user, self.every_target)

    @property
    def every_target(self) -> bool:
        """Tells whether each held-out event is predicted from all that came before it."""
        return self.split == "next-item" and self.targets == "every"

    @property
    def parts_may_overlap(self) -> bool:
        """Tells whether a user's event in a later part may come before one in an earlier part."""
        return bool(self.given_parts) or self.split == "last-basket"

    @property
    def given_parts(self) -> dict[str, str]:
        """Returns the files of a split that the user supplies, by part."""
        files = {"train": self.train, "valid": self.valid, "test": self.test}
        return {part: path for part, path in files.items() if path is not None}

    def flags_among(self, *fields: str) -> list[str]:
        """Returns the flags of those fields that differ from their defaults."""
        defaults = type(self).model_fields
        return [flag(name) for name in fields if getattr(self, name) != defaults[name].default]

    def moment(self, field: str) -> int | None:
        """Returns the named date option in microseconds since 1970, or None if it is unset."""
        text = getattr(self, field)
        return None if text is None else parse_moment(text, flag(field))

    def fractions(self) -> tuple[Fraction, Fraction, Fraction]:
        """Returns the shares of train, valid and test as fractions, to avoid rounding errors."""
        texts = (self.shares or "60/20/20").split("/")
        if len(texts) == 2:
            texts.insert(1, "0")
        if len(texts) == 3 and all(re.fullmatch(r" *\d{1,3}(\.\d{1,9})? *", t) for t in texts):
            train, valid, test = (Fraction(text) / 100 for text in texts)
            if train and test and train + valid + test == 1:
                return train, valid, test
        raise UsageError(
            f"--shares {self.shares!r} must be percentages for train, valid and test that add up "
            "to 100, such as 60/20/20, or 80/20 for no valid part."
        )

    def column_names(self) -> list[str]:
        """Returns the columns that the options mention."""
        names = [getattr(self, field) for field in (*COLUMN_FIELDS, "fill_down")]
        names += map(str.strip, self.value.split("*")) if self.value and "*" in self.value else []
        conditions = [*self.conditions(), *self.target_conditions()]
        return [name for name in names if name] + [condition.column for condition in conditions]

    def conditions(self) -> list[Condition]:
        """Returns the conditions of --where, which choose the rows to read."""
        return parse_conditions(self.where, "--where")

    def target_conditions(self) -> list[Condition]:
        """Returns what makes a row a target. With no condition, every row is one."""
        return [] if self.target == ["all"] else parse_conditions(self.target, "--target")


def parse_moment(text: str, where: str) -> int:
    """Parses an ISO date into microseconds since 1970, taking it as UTC if it has no zone.

    `where` names the option in the error message.
    """
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{where} {text!r} is not a date; write it as 2024-01-31 or 2024-01-31T18:00."
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def as_datetime(moment: int) -> datetime:
    """Converts microseconds since 1970 to a time in UTC."""
    return EPOCH + timedelta(microseconds=int(moment))


def flag(field: str) -> str:
    """Returns the command-line flag for an option's field name."""
    return "--" + field.rstrip("_").replace("_", "-")


def refuse(flags: list[str], context: str) -> None:
    """Raises an error that the first of `flags` does not apply, unless `flags` is empty.

    `context` completes the message, as in "to a split by dates".
    """
    if flags:
        raise UsageError(f"{flags[0]} does not apply {context}; leave it out.")


def with_catalog_place(options: DataOptions) -> DataOptions:
    """Fills in the --catalog options when the table of items is in the log's own database."""
    if len(options.from_) != 1 or not engine_of(options.from_[0]):
        return options
    if options.flags_among("catalog_table", "catalog_query"):
        return options.model_copy(update={"catalog": options.catalog or options.from_[0]})
    if options.catalog == options.from_[0]:  # the log itself
        rows = {"catalog_table": options.table, "catalog_query": options.query}
        return options.model_copy(update=rows)
    return options


def check_source(options: DataOptions) -> None:
    """Refuses options that contradict each other on where the events are and how to read them."""
    part_files = options.given_parts
    if options.name == "demo":
        reading = ("from_", "train", "valid", "test", "rating_above", "where", "target")
        refuse(
            options.flags_among(*reading, *COLUMN_FIELDS, *LAYOUT_FIELDS),
            "to demo, which is generated",
        )
    else:
        refuse(options.flags_among(*DEMO_FIELDS), "to any data set but demo")
    if part_files and not {"train", "test"} <= part_files.keys():
        raise UsageError("A split of your own needs both --train and --test.")
    if part_files:
        refuse(
            options.flags_among("from_", "split", "targets", "shares", "horizon", *DATE_FIELDS),
            "to a split given by --train and --test",
        )
    if [*options.from_, *part_files.values()].count("-") > 1:
        raise UsageError("Standard input (-) can be read only once; give the others as files.")
    if not any(map(engine_of, [*options.from_, *part_files.values()])):
        refuse(options.flags_among("table", "query"), "unless --from names a database")
    if options.time_format and options.time_unit:
        raise UsageError("Times are either text or numbers; give --time-format or --time-unit.")
    options.conditions()
    options.target_conditions()
    if options.event is not None and not options.target:
        raise UsageError(
            f"--event names the kinds of event; also say which to predict, as in --target "
            f"'{options.event}=buy', or give --target all."
        )


def check_split(options: DataOptions) -> None:
    """Refuses options that contradict each other on the split."""
    starts = options.flags_among("valid_from", "test_from")
    if options.targets == "every" and not options.every_target:
        raise UsageError(f"--targets every needs --split next-item, and not {options.split}.")
    if options.horizon is not None:
        Horizon.parse(options.horizon)
        refuse([*starts, *options.flags_among("shares")], "with --horizon, which places the cuts")
        if options.split in ("paper", *PER_USER_SPLITS):
            raise UsageError(f"--horizon cuts by time, so leave out --split {options.split}.")
    if starts and options.split not in ("chronological", "next-item"):
        raise UsageError(f"{starts[0]} needs --split chronological or next-item.")
    if options.valid_from is not None and options.test_from is None:
        raise UsageError("--valid-from needs --test-from, the date on which valid ends.")
    if starts:
        refuse(options.flags_among("shares"), "to a split by dates")
    if options.split in PER_USER_SPLITS:
        refuse(options.flags_among("shares"), f"to --split {options.split}")
    options.fractions()
    moments = [moment for field in DATE_FIELDS if (moment := options.moment(field)) is not None]
    if moments != sorted(set(moments)):
        raise UsageError("--valid-from, --test-from and --test-until must follow in that order.")
