"""The config file. Its keys mirror the flags, and flags are applied on top of it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from toccf_cli.config.yaml_text import read_yaml
from toccf_cli.data.options import DataOptions
from toccf_cli.errors import UsageError
from toccf_cli.validation import validated

MAX_K = 1000
MEASURES = ("precision", "recall", "f1", "ndcg", "1-call", "map", "mrr", "coverage", "novelty")

_as_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Values = Annotated[list[Any], _as_list, Field(min_length=1)]
AUTO = ["auto"]  # as an axis's values: the model's own, which may depend on the log


def _named_axes(given: Any) -> Any:
    names = isinstance(given, list) and all(isinstance(name, str) for name in given)
    return dict.fromkeys(given, AUTO) if names else given


Axes = Annotated[dict[str, Values], BeforeValidator(_named_axes)]
Words = Annotated[list[str], _as_list]
Cutoff = Annotated[int, Field(ge=1, le=MAX_K)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, given: Any) -> Any:
        return {} if given is None else given


class Range(ConfigSection):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not exceed high, and must be above 0 on a log scale")
        return self


class ModelEntry(ConfigSection):
    """Any other key is a parameter of the model."""

    model_config = ConfigDict(extra="allow")

    kind: str | None = None
    grid: Axes | None = None
    ranges: dict[str, Range] = {}


class TuneOptions(ConfigSection):
    grid: Axes = {}
    metric: str = "ndcg@5"
    search: Literal["grid", "tpe"] = "grid"
    trials: int = Field(30, ge=1, le=10_000)
    ranges: dict[str, Range] = {}
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        found = re.fullmatch(r"(.+)@([1-9]\d{0,3})", metric.lower())
        if not found or found[1] not in MEASURES or int(found[2]) > MAX_K:
            raise ValueError(
                f"Input should be NAME@K, with K up to {MAX_K} and a NAME of {', '.join(MEASURES)}"
            )
        return found[0]

    @property
    def objective(self) -> tuple[str, int]:
        name, k = self.metric.split("@")
        return name, int(k)


class EvaluateOptions(ConfigSection):
    k: Annotated[list[Cutoff], _as_list, Field(min_length=1)] = [5, 10, 15]
    on: Literal["test", "valid"] = "test"
    format: Literal["table", "csv", "json", "markdown", "latex"] = "table"
    group: Annotated[list[Literal["all", "warm", "cold", "history"]], _as_list] = ["all"]
    metric: Words = []
    baseline: str | None = None
    lists: dict[str, str] = {}
    save_lists: bool = False
    trec: bool = False
    raw: bool = False

    @field_validator("metric")
    @classmethod
    def _known_metrics(cls, metrics: list[str]) -> list[str]:
        if not set(metrics) <= set(MEASURES):
            raise ValueError(f"Input should be among {', '.join(MEASURES)}")
        return metrics


class BacktestOptions(ConfigSection):
    folds: int = Field(4, ge=2, le=50)
    cuts: Words = []


class Config(ConfigSection):
    workdir: str | None = None
    data: DataOptions = Field(default_factory=lambda: DataOptions.model_validate({}))
    seed: int = Field(0, ge=0, lt=2**32)
    seeds: int = Field(1, ge=1, le=100)
    models: dict[str, ModelEntry] = {}
    tune: TuneOptions = TuneOptions.model_validate({})
    evaluate: EvaluateOptions = EvaluateOptions.model_validate({})
    backtest: BacktestOptions = BacktestOptions.model_validate({})

    @property
    def training_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)


def load_config(path: Path | None, flags: dict[str, Any] | None = None) -> Config:
    """The file's config with `flags` on top. They nest as it does, and None means not given."""
    given = _read(path) if path else {}
    for key, value in (flags or {}).items():
        if isinstance(value, dict):
            section = {name: flag for name, flag in value.items() if flag is not None}
            given[key] = _merge_section(given.get(key, {}), section)
        elif value is not None:
            given[key] = value
    return validated(Config, given, "Bad option")


def _merge_section(from_file: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    # A flag also displaces the file's other way of saying the same thing.
    rivals = [
        ({"from"}, {"train", "valid", "test"}),
        ({"shares"}, {"valid_from", "test_from"}),
        ({"folds"}, {"cuts"}),
    ]
    for one, other in [*rivals, *(pair[::-1] for pair in rivals)]:
        if one & flags.keys():
            from_file = {key: value for key, value in from_file.items() if key not in other}
    return from_file | flags


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise UsageError(f"There is no config at {path}; check the path, or run `toccf init`.")
    content = read_yaml(path)
    if isinstance(content, dict):
        content = {
            k: v for k, v in content.items() if v is not None or k not in Config.model_fields
        }
    config = validated(Config, content, str(path))
    if config.models or config.tune.grid or config.tune.ranges:
        # Imported here because the models load Numba, which a plain `prepare` does not need.
        from toccf_cli.config.choices import check_config

        check_config(config, str(path))
    given = config.model_dump(by_alias=True, exclude_unset=True)
    _anchor_paths(given, path.absolute().parent)
    return given


def _anchor_paths(given: dict[str, Any], folder: Path) -> None:
    def anchored(path: str) -> str:
        return path if path == "-" else str(folder / Path(path).expanduser())

    data, lists = given.get("data", {}), given.get("evaluate", {}).get("lists", {})
    for section, keys in ((given, ["workdir"]), (data, ["train", "valid", "test"]), (lists, lists)):
        section.update({key: anchored(section[key]) for key in keys if section.get(key)})
    if "from" in data:
        data["from"] = [anchored(path) for path in data["from"]]
