"""What both kinds of backtest store: their rows, and what they were asked."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toccf_cli import atomic
from toccf_cli.config.model_specs import Request, kinds_in, select
from toccf_cli.config.schema import Config, TuneOptions
from toccf_cli.data.options import DataOptions
from toccf_cli.models.plugins.registry import code_record, is_edited
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json, write_json
from toccf_cli.store.result_store import METRIC_COLUMNS, Row, csv_text, store_path

COLUMNS = ("dataset", "cut", "until", *METRIC_COLUMNS[1:])


class Asked(NamedTuple):
    settings: dict[str, Any]  # nested as in a config file
    request: Request
    flags: list[str]  # those that place the cuts


def write_record(
    dataset: Dataset, config: Config, request: Request, rows: Sequence[Row], more: Mapping[str, Any]
) -> None:
    specs = select(config.models, request, dataset.manifest)
    content = {
        "fingerprint": dataset.fingerprint,
        "source_hash": dataset.manifest.source_hash,
        "data": dataset.options.model_dump(by_alias=True, exclude_defaults=True),
        "config": _recorded(config),
        "code": code_record(sorted(kinds_in(specs, config.models))),
        "request": {
            "models": request.models,
            "set": request.assigned,
            "grid": request.grid,
            "values": request.values,
        },
    }
    write_json(store_path(dataset, "backtest"), {**content, **more})
    atomic.write_text(
        dataset.results / "backtest.csv", csv_text(COLUMNS, rows, config.evaluate.raw)
    )


def read_record(dataset: Dataset) -> dict[str, Any]:
    """That of the latest backtest, of whichever version of the data; empty if there was none."""
    path = store_path(dataset, "backtest")
    return read_json(path) if path.exists() else {}


def is_current(record: Mapping[str, Any], dataset: Dataset) -> bool:
    if record.get("fingerprint") != dataset.fingerprint or is_edited(record.get("code", {})):
        return False
    options = DataOptions.model_validate(record["data"]) if "data" in record else dataset.options
    return dataset.has_origin(record["source_hash"], options)


def asked_of(record: Mapping[str, Any], flags: list[str]) -> Asked:
    own = record["request"]
    return Asked(
        record["config"], Request(own["models"], own["set"], own["grid"], own["values"]), flags
    )


def _recorded(config: Config) -> dict[str, Any]:
    """The settings that can change a backtest's figures."""
    tuning = set(TuneOptions.model_fields) - {"workers", "scheduler"}
    keys: Any = {
        "seed": True,
        "seeds": True,
        "models": True,
        "tune": tuning,
        "evaluate": {"baseline"},
    }
    settings = config.model_dump(include=keys, exclude_defaults=True)
    return {key: value for key, value in settings.items() if value}
