"""Records what stored scores depend on besides their lists: users' code and the table of items."""

from collections.abc import Iterable, Mapping
from typing import Any

from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.models.plugins.references import relative_reference, without_folder
from toccf_cli.models.plugins.source_files import edited
from toccf_cli.store.dataset import Dataset

# By the metric's name: its code's `reference` (FILE.py:NAME), `source` (a hash) and `files` (a hash
# for each), and the key of the `catalog` that it reads.
MetricRecord = Mapping[str, Mapping[str, Any]]


def metric_record(names: Iterable[str], dataset: Dataset) -> MetricRecord:
    """Returns an entry for each of the metrics that has code, or reads the table of items."""
    record = {}
    for metric in (METRICS[name] for name in dict.fromkeys(names)):
        entry = metric.code._asdict() if metric.code else {}
        if metric.reads_catalog:
            entry["catalog"] = _catalog_key(dataset)
        if entry:
            record[metric.name] = entry
    return record


def changed_metrics(record: MetricRecord, dataset: Dataset) -> set[str]:
    """Names the metrics whose code or table of items differs from the record. It runs no code."""
    return {
        name
        for name, entry in record.items()
        if ("catalog" in entry and entry["catalog"] != _catalog_key(dataset))
        or ("source" in entry and _is_edited(name, entry))
    }


def outdated_metrics(record: MetricRecord, dataset: Dataset) -> set[str]:
    """Names the metrics that have changed, and those whose name now belongs to another metric."""
    reassigned = {name for name in record if name in METRICS and not is_loaded(name, record)}
    return changed_metrics(record, dataset) | reassigned


def is_loaded(name: str, record: MetricRecord) -> bool:
    """Tells whether the loaded metric of that name is the recorded one, even if edited since."""
    if name not in METRICS:
        return False
    code, recorded = METRICS[name].code, record.get(name, {}).get("reference", "")
    return without_folder(code.reference if code else "") == without_folder(recorded)


def as_typed(metric: str, record: MetricRecord) -> str:
    """Returns a metric, NAME or NAME@K, as a user must type it after --metric.

    A user's own metric becomes FILE.py:NAME, since its name alone would not load its code.
    """
    name, at, k = metric.partition("@")
    return relative_reference(record.get(name, {}).get("reference", name)) + at + k


def _is_edited(name: str, entry: Mapping[str, Any]) -> bool:
    # Loaded code is checked in preference to the recorded paths, since the project may have moved.
    if is_loaded(name, {name: entry}) and (code := METRICS[name].code):
        return code.source != entry["source"] or edited(code.files)
    return edited(entry["files"])


def _catalog_key(dataset: Dataset) -> str | None:
    table = dataset.catalog()
    return table.key if table else None
