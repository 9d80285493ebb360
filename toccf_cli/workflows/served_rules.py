"""Remembers the catalogue that lists were made with, so that `refresh` scores what was sent."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.store.catalog_snapshots import CatalogSnapshot, read_snapshot, write_snapshot
from toccf_cli.store.saved_models import MANIFEST, SavedModel
from toccf_cli.store.workdir import LOCK, locked

log = logging.getLogger(__name__)


def remember_catalog(model_folder: Path | None, rules: ListRules) -> None:
    """Stores the columns that a final model's lists are made with, unless earlier lists did.

    The first lists count, because a later catalogue knows part of the period that is scored.
    """
    if model_folder is None or not rules.catalog:
        return
    dataset_folder = model_folder.parent.parent
    if model_folder.parent.name != "final" or not (dataset_folder / LOCK).exists():
        return
    try:
        with locked(dataset_folder):
            stored = read_snapshot(model_folder)
            served = stored.columns if stored and stored.served else {}
            if rules.catalog.keys() - served.keys() and (model_folder / MANIFEST).exists():
                write_snapshot(model_folder, CatalogSnapshot({**rules.catalog, **served}, True))
    except OSError as error:  # a user who may only read the work directory still gets lists
        log.info("The catalogue is not kept for the refresh record (%s).", error.strerror)


def rules_as_served(rules: ListRules, finals: Collection[SavedModel]) -> ListRules:
    """Returns the rules with the catalogue of the time when the final models' lists were made.

    If that is not known, it returns `rules`, which are those for any past period.
    """
    # Beside an older fit, a newer one's catalogue would know a part of the older one's period.
    if not rules.catalog or len({model.record["source_hash"] for model in finals}) > 1:
        return rules
    snapshots = filter(None, (read_snapshot(model.folder) for model in finals))
    for snapshot in sorted(snapshots, key=lambda snapshot: not snapshot.served):
        if all(condition.column in snapshot.columns for condition in rules.left_out):
            served = replace(rules, catalog={**rules.catalog, **snapshot.columns}, past=False)
            try:
                served.quotas(np.array(list(served.catalog[served.columns[0]]), object))
            except ToccfError:  # the rules have changed since, and do not fit that catalogue
                continue
            return served
    if rules.left_out:
        log.info("No catalogue was kept with the previous models, so --only is left out this time.")
    return rules
