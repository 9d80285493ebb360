"""Defines the config file's schema. Its keys mirror the flags, which override them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

from toccf_cli.data.database_tables import DatabaseTable, catalog_source
from toccf_cli.data.options import DataOptions, Text
from toccf_cli.data.read.id_text import id_text
from toccf_cli.errors import nearest
from toccf_cli.evaluation.metrics import ALIASES, METRICS, metric_name
from toccf_cli.evaluation.published import Published

MAX_K = 1000

_as_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Values = Annotated[list[Any], _as_list, Field(min_length=1)]
AUTO = ["auto"]  # stands for the model's default values of a grid axis, which may depend on the log


def _named_axes(grid: Any) -> Any:
    """Reads a list of parameter names as a grid whose axes all have their default values."""
    is_name_list = isinstance(grid, list) and all(isinstance(name, str) for name in grid)
    return dict.fromkeys(grid, AUTO) if is_name_list else grid


Axes = Annotated[dict[str, Values], BeforeValidator(_named_axes)]
Words = Annotated[list[str], _as_list]
Cutoff = Annotated[int, Field(ge=1, le=MAX_K)]


class ConfigSection(BaseModel):
    """Validates a part of the config, refusing unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, section: Any) -> Any:
        return {} if section is None else section


class Range(ConfigSection):
    """Holds the bounds between which TPE samples a parameter."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not exceed high, and must be above 0 on a log scale")
        return self


class ModelEntry(ConfigSection):
    """Holds one entry of the config's `models`. Any extra key is a parameter of the model."""

    model_config = ConfigDict(extra="allow")

    kind: str | None = None
    grid: Axes | None = None
    ranges: dict[str, Range] = {}
    _from_flag: bool = PrivateAttr(False)

    @classmethod
    def for_flag(cls, kind: str) -> Self:
        """Makes the entry of a plugin that a flag or a Python argument names."""
        entry = cls.model_validate({"kind": kind})
        entry._from_flag = True
        return entry

    @property
    def from_flag(self) -> bool:
        """Tells whether a flag or an argument added the entry, and not the config file."""
        return self._from_flag


class TuneOptions(ConfigSection):
    """Holds the config's `tune` section: what is searched, for which metric, and where."""

    grid: Axes = {}
    metric: str = "ndcg@5"
    search: Literal["grid", "tpe"] = "grid"
    trials: int = Field(30, ge=1, le=10_000)
    ranges: dict[str, Range] = {}
    periods: int = Field(4, ge=1, le=100)  # how many to pool, under a horizon
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None  # a Dask scheduler's address

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        match = re.fullmatch(r"(.+)@([1-9]\d{0,3})", metric)
        tunable = [
            name
            for name, definition in METRICS.items()
            if definition.per_user or definition.standard
        ]
        if not match or metric_name(match[1]) not in tunable or int(match[2]) > MAX_K:
            raise ValueError(
                f"Input should be NAME@K, with K up to {MAX_K} and a NAME of "
                + ", ".join([*tunable, *ALIASES, "or FILE.py:NAME for your own"])
            )
        return f"{metric_name(match[1])}@{match[2]}"

    @property
    def objective(self) -> tuple[str, int]:
        """Returns the name and the cut-off K of the metric that tuning optimises."""
        name, k = self.metric.split("@")
        return name, int(k)


class EvaluateOptions(ConfigSection):
    """Holds the config's `evaluate` section: what is scored, and how it is shown."""

    k: Annotated[list[Cutoff], _as_list, Field(min_length=1)] = [5, 10, 15]
    on: Literal["test", "valid"] = "test"
    format: Literal["table", "csv", "json", "markdown", "latex"] = "table"
    group: Annotated[list[Literal["all", "warm", "cold", "history", "segment"]], _as_list] = ["all"]
    metric: Words = []
    baseline: str | None = None  # the model that the others are tested against
    layout: Literal["long", "wide"] = "long"
    gain_of: str | None = None  # the wide table shows this model's gain over the best other
    # This maps models, data sets and metrics to the text to show for them.
    names: dict[str, Annotated[str, Field(min_length=1)]] = {}
    caption: str = ""
    label: str = ""  # the table's label in LaTeX
    lists: dict[str, str] = {}  # the files of other tools' lists, by name
    published: list[Published] = []
    save_lists: bool = False
    trec: bool = False
    raw: bool = False  # leaves CSV cells that look like formulas unescaped

    @field_validator("metric")
    @classmethod
    def _known_metrics(cls, metrics: list[str]) -> list[str]:
        metrics = list(dict.fromkeys(map(metric_name, metrics)))
        for name in (name for name in metrics if name not in METRICS):
            known = [*METRICS, *ALIASES]
            raise ValueError(
                f"Input should be among {', '.join(known)}, or FILE.py:NAME for your own; "
                f"did you mean {nearest(name, known)!r}?"
            )
        return metrics

    @model_validator(mode="before")
    @classmethod
    def _label_aliases(cls, section: Any) -> Any:
        """Labels a metric by the alias that was asked for, and lets `names` use aliases too."""
        if not isinstance(section, dict) or not isinstance(names := section.get("names", {}), dict):
            return section
        asked = section.get("metric", [])
        spellings = [str(name).lower() for name in (asked if isinstance(asked, list) else [asked])]
        labels = dict(ALIASES[name] for name in spellings if name in ALIASES)
        labels |= {ALIASES[key][0]: text for key, text in names.items() if key in ALIASES}
        return section | {"names": labels | names} if labels else section

    @field_validator("label")
    @classmethod
    def _plain_label(cls, label: str) -> str:
        # A LaTeX label cannot be escaped, since \ref must spell it the same way.
        if not re.fullmatch(r"[A-Za-z0-9:._/+-]*", label):
            raise ValueError("use only A-Z, a-z, 0-9 and :._/+-, as in tab:results")
        return label


class ReportOptions(ConfigSection):
    """Holds the config's `report` section."""

    curve: Words = []  # the tuned parameters to plot accuracy against
    untitled: bool = False  # leaves out the figures' titles


class BacktestOptions(ConfigSection):
    """Holds the config's `backtest` section, which chooses the periods."""

    folds: int = Field(4, ge=1, le=1000)
    horizon: str | None = None
    stale: int = Field(0, ge=0, le=100)  # also score fits that are up to this many periods old
    tune_until: str | None = None
    cuts: Words = []  # the dates on which folds start, in place of a horizon


class SweepOptions(ConfigSection):
    """Holds the config's `sweep` section."""

    model: str | None = None
    values: dict[str, Values] = {}
    on: Literal["valid", "test"] = "valid"


class RefreshOptions(ConfigSection):
    """Holds the config's `refresh` section."""

    force: Words = []  # the checks that every refresh overrides


class AudienceOptions(ConfigSection):
    """Holds the config's `audience` section."""

    k: int = Field(100, ge=1)  # how many users to list for each item
    horizon: str | None = None


def _as_conditions(rules: Any) -> Any:
    """Reads `{price<: 9, stock: [few, many]}` as `[price<9, stock=few, stock=many]`."""
    if not isinstance(rules, dict):
        return rules if isinstance(rules, list) else [rules]
    return [
        f"{key}{'' if str(key).endswith(tuple('<=>')) else '='} {id_text(value) or ''}"
        for key, values in rules.items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _as_reservations(rules: Any) -> Any:
    """Reads `{unseen=yes: 2}` as `[unseen=yes:2]`."""
    if isinstance(rules, dict):
        return [f"{condition}:{places}" for condition, places in rules.items()]
    return rules if isinstance(rules, list) else [rules]


class RuleOptions(ConfigSection):
    """Holds the config's `rules` section, which every list must obey."""

    max_repeats: int | None = Field(None, ge=0)
    catalog: str | None = None
    catalog_table: Text = None
    catalog_query: str | None = None
    # `only` limits the items (stock>0), `cap` those that share a value (brand=2), and `at_least`
    # reserves places (unseen=yes:2).
    only: Annotated[list[str], BeforeValidator(_as_conditions)] = []
    cap: Annotated[list[str], BeforeValidator(_as_conditions)] = []
    at_least: Annotated[list[str], BeforeValidator(_as_reservations)] = []
    constant: Words = []  # columns that never change, so that `only` holds in past periods
    allow: str | None = None
    deny: str | None = None
    title_column: Text = None
    encoding: str | None = None

    def catalog_source(self) -> str | DatabaseTable | None:
        """Returns the catalogue's path or database table, or None if none is named."""
        return catalog_source(self.catalog, self.catalog_table, self.catalog_query)


class ConfigFile(NamedTuple):
    """Holds what a config file says about fitting, as it is written and before any flag."""

    path: Path
    models: dict[str, dict[str, Any]]  # each model's entry, by its name
    shared: dict[str, Any]  # `seed`, `seeds` and `tune`, which apply to every model


class Config(ConfigSection):
    """Holds all the settings of a command: the config file's, with the flags on top."""

    workdir: str | None = None
    data: Annotated[list[DataOptions], _as_list, Field(min_length=1)] = [DataOptions()]
    seed: int = Field(0, ge=0, lt=2**32)
    seeds: int = Field(1, ge=1, le=100)  # how many seeds to fit with, counting up from `seed`
    models: dict[str, ModelEntry] = {}
    tune: TuneOptions = TuneOptions.model_validate({})
    evaluate: EvaluateOptions = EvaluateOptions.model_validate({})
    report: ReportOptions = ReportOptions.model_validate({})
    backtest: BacktestOptions = BacktestOptions.model_validate({})
    sweep: SweepOptions = SweepOptions.model_validate({})
    refresh: RefreshOptions = RefreshOptions.model_validate({})
    audience: AudienceOptions = AudienceOptions.model_validate({})
    rules: RuleOptions = RuleOptions.model_validate({})
    _file: ConfigFile | None = PrivateAttr(None)

    @field_validator("data")
    @classmethod
    def _distinct_names(cls, data: list[DataOptions]) -> list[DataOptions]:
        names = {options.stored_name for options in data}
        if len(data) > 1 and (None in names or len(names) < len(data)):
            raise ValueError("each of several data sets needs a `name` or an `as` of its own")
        return data

    def with_file(self, file: ConfigFile | None) -> Self:
        """Records which file the config came from, in place, and returns the config."""
        self._file = file
        return self

    @property
    def file(self) -> ConfigFile | None:
        return self._file

    @property
    def lists_models(self) -> bool:
        """Tells whether the config names any models, apart from plugins that flags added."""
        return not all(entry.from_flag for entry in self.models.values())

    @property
    def training_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)
