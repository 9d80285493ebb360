"""Saves and opens models. Each is a self-contained folder of arrays, with a manifest.

A stage says what a fit knows: `train`, `train` and `valid`, or everything. In a manifest, `basis`
is the stage that the model was fitted at, and `views` has the key of its training data at each
stage. A final model is one that was fitted on every event.
"""

import logging
from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from toccf_cli import atomic, machine
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.options import DataOptions
from toccf_cli.data.timeline import Stage
from toccf_cli.data.trimmed import Trimmed
from toccf_cli.data.view import SignalView, View
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.models.plugins.references import is_reference
from toccf_cli.models.plugins.registry import code_record, is_edited, load_if_installed
from toccf_cli.models.registry import PAPER_EXPERIMENT, algorithm_of
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import make_params
from toccf_cli.store.choices import Choice
from toccf_cli.store.conversion.model_files import converted_history, converted_manifest
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import (
    Damaged,
    file_digest,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from toccf_cli.store.item_tables import ITEM_TABLE, load_item_table, write_item_table
from toccf_cli.store.model_config import config_text
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.table_files import as_arrays, as_fields
from toccf_cli.store.workdir import check_name, visible

log = logging.getLogger(__name__)

Use = Literal["valid", "test", "final"]  # what a fit is for

MANIFEST = "manifest.json"
HISTORY = "history.npz"
SIGNALS = "signals.npz"
TRIMMED = "trimmed.npz"
REMEDY = "copy the model's folder again, or fit the model again"


@dataclass(frozen=True)
class SavedModel:
    """Gives access to a saved model's folder. Only the manifest is read when it is opened."""

    folder: Path
    choice: Choice
    record: dict[str, Any]  # the rest of the manifest

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        """Reads the manifest. The arrays are read when they are asked for."""
        record = read_json(folder / MANIFEST, REMEDY)
        if not record.keys() >= {"fingerprint", "source_hash", "basis", "data", "files"}:
            raise Damaged(folder / MANIFEST, REMEDY)
        try:
            record = converted_manifest(record)
            # Fields and parameters that were added since the model was saved take their defaults.
            names = Choice.__dataclass_fields__.keys() & record.keys()
            choice = Choice(**{name: record.pop(name) for name in names})
            params = dict(choice.params)  # a plugin's code may be absent, or edited since
            if not is_reference(choice.kind):
                params = make_params(choice.kind, params, choice.name).model_dump()
        except (AttributeError, KeyError, TypeError, UsageError):
            raise Damaged(folder / MANIFEST, REMEDY) from None
        return cls(folder, replace(choice, params=params), record)

    @classmethod
    def open_as_named(cls, folder: Path) -> "SavedModel":
        """Opens a model under its folder's name, so that a copied folder is a model of its own."""
        model, name = cls.open(folder), check_name(folder.name, "model")
        if name in PAPER_EXPERIMENT and name != model.choice.kind:
            raise ToccfError(f"{folder} holds a {model.choice.kind} model; give it another name.")
        return replace(model, choice=replace(model.choice, name=name))

    @property
    def is_final(self) -> bool:
        """Tells whether it was fitted on every event."""
        return bool(self.record["basis"] == "everything")

    def is_current(self, dataset: Dataset) -> bool:
        """Tells whether fitting it again would use the same events, and the same plugin code."""
        record = self.record
        if record["fingerprint"] != dataset.fingerprint or not record["views"] or self.is_edited():
            return False
        if not (self.is_final or self.choice.objective_is_current(dataset)):
            return False
        try:
            if dataset.has_origin(
                record["source_hash"], DataOptions.model_validate(record["data"])
            ):
                return True  # no need to read the events
            if self.is_final and record.get("trimmed") != _key_of(dataset.trimmed("everything")):
                return False
            if record.get("catalog", []) != _catalog_keys(self.choice, dataset, record["views"]):
                return False
            return all(
                dataset.view(stage).full_key == key for stage, key in record["views"].items()
            )
        except (AttributeError, LookupError, TypeError, ValueError):
            return True  # the damage is reported if the model is used

    def is_edited(self) -> bool:
        """Tells whether the source of a plugin in it has changed."""
        try:
            return is_edited(self.record.get("code", {}))
        except (AttributeError, LookupError, TypeError):
            return False  # the damage is reported if the model is used

    def scorer(self, seed: int, on: str = "test") -> Scorer:
        """Reads one seed's scorer for the part `on`.

        `valid` has a scorer of its own only if the one for `test` was fitted on other data.
        """
        for kind in self.record.get("code", ()):
            load_if_installed(kind)
        for_valid = on == "valid" and _scorer_name(seed, True) in self.record["files"]
        return read_scorer(self._verified(_scorer_name(seed, for_valid)))

    def history(self) -> View:
        """Reads the events that the model was fitted on."""
        view = View(**as_fields(converted_history(read_arrays(self._verified(HISTORY)))))
        if SIGNALS not in self.record["files"]:
            return view
        all_events = SignalView(**as_fields(read_arrays(self._verified(SIGNALS))))
        return replace(view, all_events=all_events)

    def catalog(self) -> ItemTable | None:
        """Reads the table of items as it was at the fit."""
        if ITEM_TABLE not in self.record["files"]:
            return None
        return load_item_table(self._verified(ITEM_TABLE), REMEDY)

    def trimmed(self) -> Trimmed | None:
        """Reads the events that --window or --k-core left out of the fit, if any."""
        if TRIMMED not in self.record["files"]:
            return None
        return Trimmed(**as_fields(read_arrays(self._verified(TRIMMED))))

    def _verified(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists() or file_digest(path) != self.record["files"].get(name):
            raise Damaged(path, REMEDY)
        return path


def model_folder(dataset: Dataset, name: str, final: bool = False) -> Path:
    return dataset.folder / ("final" if final else "models") / name


def saved_models(
    dataset: Dataset, final: bool = False, needed: Container[object] = ()
) -> dict[str, SavedModel]:
    """Opens every saved model, current or not: with `final` the final ones, or else the others.

    A broken one is skipped with a warning, unless its name is in `needed`.
    """
    models = {}
    with dataset.lock_if_unchanged():
        for folder in filter(Path.is_dir, visible(model_folder(dataset, "", final))):
            try:
                models[folder.name] = SavedModel.open_as_named(folder)
            except ToccfError as error:
                if folder.name in needed:
                    raise
                note_skipped(folder, error)
    return models


def note_skipped(folder: Path, error: ToccfError) -> None:
    log.warning("Skipped the folder %s, which can be deleted: %s", folder, error)


def current_models(dataset: Dataset) -> dict[str, SavedModel]:
    """Returns the models, except final ones, that were fitted on the present data and plugins."""
    saved = saved_models(dataset)
    return {name: model for name, model in saved.items() if model.is_current(dataset)}


def save_model(
    dataset: Dataset,
    choice: Choice,
    scorers: dict[tuple[Use, int], Scorer],
    remote_machines: Sequence[dict[str, Any]] = (),
) -> None:
    """Writes a model's folder.

    `scorers` is keyed by use and seed, and has fits for `valid` only if `test` needs other fits.
    `remote_machines` describes any Dask workers that made the fits.
    """
    final = ("final", choice.seeds[0]) in scorers
    stage: Stage = "everything" if final else dataset.stage_for("test")
    stages: list[Stage] = [stage] if final else ["train", stage]
    folder = model_folder(dataset, choice.name, final)
    options = dataset.options.model_dump(by_alias=True, exclude_defaults=True)
    with atomic.scratch_folder(folder) as scratch:
        write_arrays(scratch / HISTORY, as_arrays(dataset.view(stage)))
        if all_events := dataset.view(stage).all_events:
            write_arrays(scratch / SIGNALS, as_arrays(all_events))
        if trimmed := dataset.trimmed(stage):
            write_arrays(scratch / TRIMMED, as_arrays(trimmed))
        if catalog := dataset.catalog():
            write_item_table(scratch / ITEM_TABLE, catalog)
        for (use, seed), scorer in scorers.items():
            write_scorer(scratch / _scorer_name(seed, for_valid=use == "valid"), scorer)
        record = {
            "dataset": dataset.name,
            "synthetic": dataset.manifest.synthetic,
            "fingerprint": dataset.fingerprint,
            "source_hash": dataset.manifest.source_hash,
            "basis": stage,
            "views": {name: dataset.view(name).full_key for name in stages},
            "trimmed": _key_of(trimmed),
            "catalog": _catalog_keys(choice, dataset, stages),
            "data": options,
            "algorithm_version": algorithm_of(choice.kind).version,
            "code": code_record(choice.setting().kinds),
            **machine.describe(),
            "remote_machines": list(remote_machines),
            "files": {path.name: file_digest(path) for path in visible(scratch)},
        }
        write_json(scratch / MANIFEST, asdict(choice) | record)
        atomic.write_text(scratch / "config.yaml", config_text(choice, options, final))
        with dataset.lock_if_unchanged(events=final):
            atomic.swap_in(scratch, folder)


def _catalog_keys(choice: Choice, dataset: Dataset, stages: Iterable[Stage]) -> list[str]:
    """Hashes what the model reads of the table of items at each of the stages."""
    if dataset.manifest.catalog is None:
        return []
    views = [dataset.view(stage) for stage in dict.fromkeys(stages)]
    return [key for view in views for key in choice.setting().catalog_keys(view)]


def _key_of(trimmed: Trimmed | None) -> str | None:
    return trimmed.key if trimmed else None


def _scorer_name(seed: int, for_valid: bool) -> str:
    return f"{'valid-' if for_valid else ''}seed-{seed}.npz"
