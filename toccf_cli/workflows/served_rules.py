"""Saves the files behind the list rules with a final model, so that `refresh` scores what was sent.

Those files are the catalogue, and the items of --allow and --deny. A final model is one that was
fitted on every event.
"""

import logging
from collections.abc import Callable, Collection, Container
from dataclasses import replace
from pathlib import Path

import numpy as np

from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.store.catalog_snapshots import (
    CatalogSnapshot,
    read_item_lists,
    read_snapshot,
    write_item_lists,
    write_snapshot,
)
from toccf_cli.store.saved_models import MANIFEST, SavedModel
from toccf_cli.store.workdir import LOCK, locked

log = logging.getLogger(__name__)


def remember_catalog(model_folder: Path | None, rules: ListRules) -> None:
    """Stores the catalogue's columns with a final model, the first time that lists use them.

    Later versions are not stored, since they reveal part of the period that will be scored.
    """

    def store(folder: Path) -> None:
        stored = read_snapshot(folder)
        # A snapshot is `served` if lists were made with it, and not if only a refresh read it.
        served = stored.columns if stored and stored.served else {}
        if rules.catalog.keys() - served.keys():
            write_snapshot(folder, CatalogSnapshot({**rules.catalog, **served}, True))

    if rules.catalog:
        _in_final_folder(model_folder, store)


def remember_item_lists(model_folder: Path | None, rules: ListRules, users: Container[str]) -> None:
    """Stores the allowed and denied items with a final model, the first time that lists use them.

    Only rows for the model's `users` are kept, so the folder names nobody whom the log lacks.
    """

    def store(folder: Path) -> None:
        stored = read_item_lists(folder)
        if rules.item_lists.keys() - stored.keys():
            lists = {name: item_list.among(users) for name, item_list in rules.item_lists.items()}
            write_item_lists(folder, lists | stored)

    if rules.item_lists:
        _in_final_folder(model_folder, store)


def _in_final_folder(folder: Path | None, store: Callable[[Path], None]) -> None:
    """Calls `store` under the data set's lock, if the folder is that of a final model."""
    if folder is None or folder.parent.name != "final":
        return
    if not (folder.parent.parent / LOCK).exists():
        return
    try:
        with locked(folder.parent.parent):
            if (folder / MANIFEST).exists():
                store(folder)
    except OSError as error:  # a user who may only read the work directory still gets lists
        log.info("The rules are not kept for the refresh record (%s).", error.strerror)


def rules_as_served(rules: ListRules, finals: Collection[SavedModel]) -> ListRules:
    """Returns the rules with their files as they were when the final models' lists were made.

    Where no file was stored, `rules` applies unchanged, as it does for any past period.
    """
    # If the fits are of different data, the newer fit's files reveal part of the older's period.
    if len({model.record["source_hash"] for model in finals}) > 1:
        return rules
    for sent in (read_item_lists(model.folder) for model in finals if rules.item_lists):
        if sent.keys() >= rules.item_lists.keys():
            allow, deny = rules.allow and sent["allow"], rules.deny and sent["deny"]
            rules = replace(rules, allow=allow, deny=deny, todays_lists=False)
            break
    if not rules.catalog:
        return rules
    snapshots = filter(None, (read_snapshot(model.folder) for model in finals))
    # A catalogue that lists were made with is preferred to one that only a refresh read.
    for snapshot in sorted(snapshots, key=lambda snapshot: not snapshot.served):
        # The columns set aside are those that may change, so today's values must not be used.
        if all(column in snapshot.columns for column in rules.columns_set_aside):
            served = replace(rules, catalog={**rules.catalog, **snapshot.columns}, past=False)
            try:
                served.quotas(np.array(list(served.catalog[served.columns[0]]), object))
            except ToccfError:  # the rules have changed since, and do not fit that catalogue
                continue
            return served
    if rules.set_aside:
        log.info(
            "No catalogue was kept with the previous models, so the record leaves out "
            f"{rules.set_aside} this time."
        )
    return rules
