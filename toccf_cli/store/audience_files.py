"""Stores the model for audiences in the data's folder, so that new data replaces it too.

An audience is the users who are most likely to choose an item.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toccf_cli.models.audience.model import AudienceModel, PeriodScore
from toccf_cli.models.ranker.forest import Forest
from toccf_cli.store.encoding import Damaged, read_arrays, write_arrays

AUDIENCE = "audience.npz"


@dataclass(frozen=True, eq=False)
class StoredAudience:
    """Holds the model for audiences, and what it was fitted for."""

    model: AudienceModel
    key: str  # identifies the events and the method of the fit
    horizon: str  # as it was asked for; empty for the default


def read_audience(data_folder: Path) -> StoredAudience | None:
    """Reads the stored model. Returns None if it is missing or damaged, as it can be refitted."""
    try:
        arrays = read_arrays(data_folder / AUDIENCE)
        forest = Forest(*(arrays[name] for name in Forest._fields))
        columns = [arrays[name].tolist() for name in PeriodScore._fields]
        scores = [PeriodScore(*row) for row in zip(*columns, strict=True)]
        model = AudienceModel(forest, scores)
        return StoredAudience(model, str(arrays["key"]), str(arrays["horizon"]))
    except (Damaged, KeyError, TypeError, ValueError):
        return None


def write_audience(data_folder: Path, stored: StoredAudience) -> None:
    scores = stored.model.scores
    columns = {name: np.array([getattr(s, name) for s in scores]) for name in PeriodScore._fields}
    labels = {"key": stored.key, "horizon": stored.horizon}
    write_arrays(data_folder / AUDIENCE, stored.model.forest._asdict() | columns | labels)
