"""Saved models: self-contained folders of arrays, with a record of how they were made."""

import glob
import logging
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import yaml

from toccf_cli import atomic, machine
from toccf_cli.data.options import DataOptions
from toccf_cli.data.timeline import Stage
from toccf_cli.data.trimmed import Trimmed
from toccf_cli.data.view import View, content_key
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.models.plugins.references import is_reference
from toccf_cli.models.plugins.registry import code_record, is_edited, load_if_installed
from toccf_cli.models.registry import RESERVED, algorithm_of
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting, as_text, make_params
from toccf_cli.store import encoding
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.workdir import check_name, visible

log = logging.getLogger(__name__)

Use = Literal["valid", "test", "final"]  # what a fit is for

MANIFEST = "manifest.json"
HISTORY = "history.npz"
TRIMMED = "trimmed.npz"
REMEDY = "copy the model's folder again, or fit the model again"


@dataclass(frozen=True)
class Choice:
    """A model's settled parameters, and how they were chosen."""

    name: str
    kind: str
    params: dict[str, Any]
    seeds: list[int]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)  # its method and objective, if tuned
    valid_score: float | None = None

    def setting(self, seed: int = 0) -> Setting:
        return Setting(self.kind, make_params(self.kind, self.params, self.name), seed)

    @cached_property
    def settings(self) -> list[Setting]:
        """One for each seed."""
        return [self.setting(seed) for seed in self.seeds]

    def summary(self) -> str:
        """What was chosen, if it was tuned; else every parameter that has a value."""
        if own := self.setting().params.summary():
            return own
        keys = self.grid if self.search else [k for k, v in self.params.items() if v is not None]
        return " ".join(f"{key}={as_text(self.params[key])}" for key in keys)


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    choice: Choice
    record: dict[str, Any]  # the rest of the manifest

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        record = encoding.read_json(folder / MANIFEST, REMEDY)
        if not record.keys() >= {"fingerprint", "source_hash", "basis", "data", "files"}:
            raise encoding.Damaged(folder / MANIFEST, REMEDY)
        try:
            # Fields and parameters that were added since the model was saved take their defaults.
            choice = Choice(
                **{key: record.pop(key) for key in Choice.__dataclass_fields__ if key in record}
            )
            params = dict(choice.params)  # an own model's code may be absent, or edited since
            if not is_reference(choice.kind):
                params = make_params(choice.kind, params, choice.name).model_dump()
        except (AttributeError, TypeError, UsageError):
            raise encoding.Damaged(folder / MANIFEST, REMEDY) from None
        return cls(folder, replace(choice, params=params), record)

    @classmethod
    def open_as_named(cls, folder: Path) -> "SavedModel":
        """A copied folder is a model of its own, whatever name its manifest holds."""
        model, name = cls.open(folder), check_name(folder.name, "model")
        if name in RESERVED and name not in (model.choice.name, model.choice.kind):
            raise ToccfError(f"{folder} holds a {model.choice.kind} model; give it another name.")
        return replace(model, choice=replace(model.choice, name=name))

    def is_current(self, dataset: Dataset) -> bool:
        """Whether the data set would give its fits the same data today, and the same code."""
        record = self.record
        if record["fingerprint"] != dataset.fingerprint or self.is_edited():
            return False
        try:
            options = DataOptions.model_validate(record["data"])
            if "views" not in record:
                return self._escaped_format_1_faults(dataset, options)
            # An older final fit under --test-until lacks the later events of the same source.
            if dataset.has_origin(record["source_hash"], options) and options.test_until is None:
                return True  # which spares reading the events
            if record["basis"] == "everything" and record.get("trimmed") != _trimmed_key(dataset):
                return False
            return all(dataset.view(stage).key == key for stage, key in record["views"].items())
        except (AttributeError, LookupError, TypeError, ValueError):
            return True  # the damage is reported if the model is used

    def is_edited(self) -> bool:
        """Whether the source of an own model in it has changed."""
        try:
            return is_edited(self.record.get("code", {}))
        except (AttributeError, LookupError, TypeError):
            return False  # as for any other damage

    def _escaped_format_1_faults(self, dataset: Dataset, options: DataOptions) -> bool:
        stage = self.record["basis"]
        stages: list[Stage] = [stage] if stage == "everything" else ["train", stage]
        # Under a filter, a final fit may have come from a checkpoint of other events.
        filtered = options.window is not None or options.k_core > 1
        if (stage == "everything" and filtered) or any(dataset.view(s).strays for s in stages):
            return False
        with suppress(encoding.Damaged):
            return content_key(self.history()) == content_key(dataset.view(stage))
        return True

    def scorer(self, seed: int, on: str = "test") -> Scorer:
        """By default, the scorer that goes with `history`."""
        for kind in self.record.get("code", ()):
            load_if_installed(kind)
        spare = on == "valid" and _scorer_name(seed, True) in self.record["files"]
        return read_scorer(self._verified(_scorer_name(seed, spare)))

    def history(self) -> View:
        return encoding.read_view(self._verified(HISTORY))

    def trimmed(self) -> Trimmed | None:
        if TRIMMED not in self.record["files"]:
            return None
        return encoding.read_trimmed(self._verified(TRIMMED))

    def _verified(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists() or encoding.file_digest(path) != self.record["files"].get(name):
            raise encoding.Damaged(path, REMEDY)
        return path


def model_folder(dataset: Dataset, name: str, final: bool = False) -> Path:
    return dataset.folder / ("final" if final else "models") / name


def saved_models(
    dataset: Dataset, final: bool = False, needed: Container[object] = ()
) -> dict[str, SavedModel]:
    """Every saved fit, stale ones included. A broken one is an error only if it is `needed`."""
    found = {}
    with dataset.unchanged():
        for folder in filter(Path.is_dir, visible(model_folder(dataset, "", final))):
            try:
                found[folder.name] = SavedModel.open_as_named(folder)
            except ToccfError as error:
                if folder.name in needed:
                    raise
                note_skipped(folder, error)
    return found


def note_skipped(folder: Path, error: ToccfError) -> None:
    log.warning("Skipped the folder %s, which can be deleted: %s", folder, error)


def current_models(dataset: Dataset, final: bool = False) -> dict[str, SavedModel]:
    saved = saved_models(dataset, final)
    return {name: model for name, model in saved.items() if model.is_current(dataset)}


def save_model(
    dataset: Dataset,
    choice: Choice,
    scorers: dict[tuple[Use, int], Scorer],
    remote_machines: Sequence[dict[str, Any]] = (),
) -> None:
    """Scorers for `valid` are given only where they differ from those for `test`."""
    final = ("final", choice.seeds[0]) in scorers
    stage: Stage = "everything" if final else dataset.stage_for("test")
    stages: list[Stage] = [stage] if final else ["train", stage]
    folder = model_folder(dataset, choice.name, final)
    options = dataset.options.model_dump(by_alias=True, exclude_defaults=True)
    with atomic.scratch_folder(folder) as scratch:
        encoding.write_view(scratch / HISTORY, dataset.view(stage))
        if trimmed := dataset.trimmed(stage):
            encoding.write_trimmed(scratch / TRIMMED, trimmed)
        for (use, seed), scorer in scorers.items():
            write_scorer(scratch / _scorer_name(seed, spare=use == "valid"), scorer)
        record = {
            "dataset": dataset.name,
            "synthetic": dataset.manifest.synthetic,
            "fingerprint": dataset.fingerprint,
            "source_hash": dataset.manifest.source_hash,
            "basis": stage,
            "views": {each: dataset.view(each).key for each in stages},
            "trimmed": trimmed.key if trimmed else None,
            "data": options,
            "algorithm_version": algorithm_of(choice.kind).version,
            "code": code_record(choice.setting().kinds),
            **machine.describe(),
            "remote_machines": list(remote_machines),
            "files": {path.name: encoding.file_digest(path) for path in visible(scratch)},
        }
        encoding.write_json(scratch / MANIFEST, asdict(choice) | record)
        atomic.write_text(scratch / "config.yaml", _resolved_config(choice, options, final))
        with dataset.unchanged(events=final):
            atomic.swap_in(scratch, folder)


def _trimmed_key(dataset: Dataset) -> str | None:
    trimmed = dataset.trimmed("everything")
    return trimmed.key if trimmed else None


def _scorer_name(seed: int, spare: bool) -> str:
    return f"{'valid-' if spare else ''}seed-{seed}.npz"


def _resolved_config(choice: Choice, options: dict[str, Any], final: bool) -> str:
    config = {
        "data": options | _sources(options),
        "seed": choice.seeds[0],
        "seeds": len(choice.seeds),
        "models": {choice.name: {"kind": choice.kind, **choice.params}},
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
