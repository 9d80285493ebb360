"""Converts an older saved model as it is read, since its folder may be anywhere and read-only."""

from typing import Any

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.models.ranker.scorer import Ranker
from toccf_cli.models.registry import MODELS

# The names that fields had in the files of formats 1 and 2, by scorer and then by today's name.
FORMER_NAMES: dict[type, dict[str, str]] = {
    Ranker: {
        "popular_items": "charts",
        "neighbor_starts": "link_starts",
        "neighbors": "link_targets",
        "cooccurrences": "link_strengths",
        "ease_items": "regressed",
        "ease_matrix": "regression",
        "weights": "slopes",
        "split_features": "tested",
        "group_importance": "theme_shares",
    }
}


def converted_options(options: dict[str, Any]) -> dict[str, Any]:
    """Adds the former default of `repeats` to data options that were stored without it."""
    return {"repeats": "drop", **options}


def converted_manifest(record: dict[str, Any]) -> dict[str, Any]:
    """Returns a saved model's manifest in the present form.

    `views`, the keys of its training data, is None if they are unknown or the fit leaked, so that
    the model counts as out of date. `basis` is the stage of the split that it was fitted at, which
    is "everything" for a final model.
    """
    if record["format_version"] >= 3:
        return record
    options = converted_options(record["data"])
    if record["basis"] == "everything" and "test_until" in options:
        # It lacks the later events, so having the same source does not make it current.
        record = record | {"source_hash": ""}
    if "views" in record:
        return record | {"data": options} | ({"views": None} if _leaked(record) else {})
    # Format 1 stored no views, and its window was not counted back from each fit's own last event.
    options.pop("window", None)
    return record | {"data": options, "views": None}


def _leaked(record: dict[str, Any]) -> bool:
    """Tells whether a scored fit learnt from an unused `valid`, or from a core of later events."""
    algorithm, options = MODELS.get(record["kind"]), record["data"]
    if not (algorithm and algorithm.learns_from_valid) or record["basis"] == "everything":
        return False
    saw_valid = record["basis"] == "train" and any(n.startswith("valid-") for n in record["files"])
    return options.get("k_core", 0) > 1 or (saw_valid and options.get("valid_as") != "history")


def converted_history(arrays: dict[str, Array]) -> dict[str, Array]:
    """Returns the arrays of a saved model's history in the present form."""
    arrays = {"outliers" if name == "strays" else name: array for name, array in arrays.items()}
    if "event_times" not in arrays and arrays["counts"].max() > 1:
        # Format 1 kept only the latest time of each pair.
        arrays["event_times"] = np.repeat(arrays["times"], arrays["counts"])
    return arrays
