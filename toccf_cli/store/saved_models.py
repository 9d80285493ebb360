"""Saved models: self-contained folders of arrays, with a record of how they were made."""

import glob
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from toccf_cli import atomic, machine
from toccf_cli.config.choices import as_text, make_params
from toccf_cli.data.view import View
from toccf_cli.errors import UsageError
from toccf_cli.models.blend.mixture import BlendParams
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer
from toccf_cli.store import encoding
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.workdir import Basis, Dataset, visible

MANIFEST = "manifest.json"
HISTORY = "history.npz"
REMEDY = "copy the model's folder again, or fit the model again"


@dataclass(frozen=True)
class Fit:
    """A model's settled parameters, and how they were chosen."""

    name: str
    kind: str
    params: dict[str, Any]
    seeds: list[int]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)  # its method and objective, if tuned
    valid_score: float | None = None

    def summary(self) -> str:
        """What was chosen, if it was tuned; else every parameter that has a value."""
        if self.kind == "blend":
            return BlendParams(**self.params).summary()
        keys = self.grid if self.search else [k for k, v in self.params.items() if v is not None]
        return " ".join(f"{key}={as_text(self.params[key])}" for key in keys)


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    fit: Fit
    record: dict[str, Any]  # the rest of the manifest

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        record = encoding.read_json(folder / MANIFEST)
        if not record.keys() >= {"fingerprint", "source_hash", "basis", "data", "files"}:
            raise encoding.Damaged(folder / MANIFEST, REMEDY)
        try:
            # Fields and parameters that were added since the model was saved take their defaults.
            fit = Fit(**{key: record.pop(key) for key in Fit.__dataclass_fields__ if key in record})
            params = make_params(fit.kind, fit.params, fit.name).model_dump()
        except (AttributeError, TypeError, UsageError):
            raise encoding.Damaged(folder / MANIFEST, REMEDY) from None
        return cls(folder, replace(fit, params=params), record)

    def is_current(self, dataset: Dataset) -> bool:
        fingerprint, events = dataset.version(self.record["basis"])
        return self.record["fingerprint"] == fingerprint and events in (
            "",
            self.record["source_hash"],
        )

    def scorer(self, seed: int, basis: Basis | None = None) -> Scorer:
        """By default, the scorer that goes with `history`."""
        spare = basis not in (None, self.record["basis"])
        return read_scorer(self._verified(_scorer_name(seed, spare)))

    def history(self) -> View:
        return encoding.read_view(self._verified(HISTORY))

    def _verified(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists() or encoding.file_digest(path) != self.record["files"].get(name):
            raise encoding.Damaged(path, REMEDY)
        return path


def model_folder(dataset: Dataset, name: str, final: bool = False) -> Path:
    return dataset.folder / ("final" if final else "models") / name


def saved_models(dataset: Dataset, final: bool = False) -> dict[str, SavedModel]:
    """Every saved fit, stale ones included."""
    with dataset.unchanged():
        folders = visible(model_folder(dataset, "", final))
        return {folder.name: SavedModel.open(folder) for folder in folders if folder.is_dir()}


def current_models(dataset: Dataset, final: bool = False) -> dict[str, SavedModel]:
    saved = saved_models(dataset, final)
    return {name: model for name, model in saved.items() if model.is_current(dataset)}


def save_model(
    dataset: Dataset,
    fit: Fit,
    scorers: dict[tuple[Basis, int], Scorer],
    remote_machines: Sequence[dict[str, Any]] = (),
) -> None:
    """Where the split refits, the scorers fitted on `train` alone are kept too, for `valid`."""
    final = ("everything", fit.seeds[0]) in scorers
    basis: Basis = "everything" if final else dataset.basis_for("test")
    folder = model_folder(dataset, fit.name, final)
    options = dataset.manifest.options.model_dump(by_alias=True, exclude_defaults=True)
    with atomic.scratch_folder(folder) as scratch:
        encoding.write_view(scratch / HISTORY, dataset.events(basis))
        for (fitted_on, seed), scorer in scorers.items():
            write_scorer(scratch / _scorer_name(seed, spare=fitted_on != basis), scorer)
        record = {
            "dataset": dataset.name,
            "synthetic": dataset.manifest.synthetic,
            "fingerprint": dataset.fingerprint,
            "source_hash": dataset.manifest.source_hash,
            "basis": basis,
            "data": options,
            "algorithm_version": MODELS[fit.kind].version if fit.kind in MODELS else None,
            **machine.describe(),
            "remote_machines": list(remote_machines),
            "files": {path.name: encoding.file_digest(path) for path in visible(scratch)},
        }
        encoding.write_json(scratch / MANIFEST, asdict(fit) | record)
        atomic.write_text(scratch / "config.yaml", _resolved_config(fit, options, final))
        with dataset.unchanged(basis):
            atomic.swap_in(scratch, folder)


def _scorer_name(seed: int, spare: bool) -> str:
    return f"{'valid-' if spare else ''}seed-{seed}.npz"


def _resolved_config(fit: Fit, options: dict[str, Any], final: bool) -> str:
    config = {
        "data": options | _sources(options),
        "seed": fit.seeds[0],
        "seeds": len(fit.seeds),
        "models": {fit.name: {"kind": fit.kind, **fit.params}},
    }
    # Text such as 1e3 needs quotes, which PyYAML would leave out.
    dumper = type("QuotingDumper", (yaml.SafeDumper,), {})
    yaml.add_representer(str, _represent_text, dumper)
    text = yaml.dump(config, Dumper=dumper, sort_keys=False, allow_unicode=True)
    command = "toccf train --final -c" if final else "toccf train -c"
    return f"# Repeat this fit with `{command}` and this file.\n{text}"


def _sources(options: dict[str, Any]) -> dict[str, Any]:
    """The source paths in full, since a config's relative paths start from its own folder."""

    def in_full(path: str) -> str:
        found = Path(path).exists() or glob.glob(path, recursive=True)  # noqa: PTH207
        return str(Path(path).absolute()) if found else path

    parts = {part: in_full(options[part]) for part in ("train", "valid", "test") if part in options}
    return parts | ({"from": list(map(in_full, options["from"]))} if "from" in options else {})


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if text[:1].isalpha() else "'"
    )
