"""Reads a config file, and puts the flags on top of it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toccf_cli.addresses import is_url, refuse_passwords_in, with_home
from toccf_cli.config.metric_plugins import MetricLoader
from toccf_cli.config.schema import Config, ConfigFile
from toccf_cli.config.yaml_text import read_yaml
from toccf_cli.data.options import PER_USER_SPLITS
from toccf_cli.errors import UsageError
from toccf_cli.validation import validated


def load_config(path: Path | None, flags: dict[str, Any] | None = None) -> Config:
    """Returns the file's config with `flags` on top.

    The flags nest as the file does, and None means that one was not given.
    """
    refuse_passwords_in(flags)
    metrics = MetricLoader()
    settings, file = _read(path, metrics) if path else ({}, None)
    for key, value in metrics.labelled(flags or {}, Path.cwd()).items():
        if isinstance(value, dict):
            section = {name: flag for name, flag in value.items() if flag is not None}
            merge = _merge_data if key == "data" else _merge_section
            settings[key] = merge(settings.get(key, {}), section)
        elif value is not None:
            settings[key] = value
    return validated(Config, settings, "Bad option").with_file(file)


def load_named_plugins(
    config: Config, names: Iterable[Any], assigned: Mapping[str, Any] | None = None
) -> tuple[Config, list[str]]:
    """Loads the plugins (user models) among `names`, in --set (`assigned`) and in --baseline.

    Returns the config with an entry for each plugin in `names` or --baseline, and the label of each
    of `names`.
    """
    names, baseline = list(names), config.evaluate.baseline
    texts = [*map(str, (assigned or {}).values()), baseline or ""]
    if all(isinstance(n, str) and ":" not in n and not n.endswith(".py") for n in names + texts):
        return config, names  # there are no plugins, so skip the slow import of Numba
    from toccf_cli.config.plugins import load_component_plugins, with_plugins

    entries, labels = with_plugins(config.models, names)
    load_component_plugins(assigned or {}, entries, Path.cwd())
    changes: dict[str, Any] = {}
    if baseline:
        entries, (label,) = with_plugins(entries, [baseline])
        changes["evaluate"] = config.evaluate.model_copy(update={"baseline": label})
    changes |= {"models": entries} if entries != config.models else {}
    return config.model_copy(update=changes), labels


def _merge_data(entries: Any, flags: dict[str, Any]) -> Any:
    """Puts the flags on top of each of the file's data sets, or of the one that they name."""
    entries = entries or [{}]
    if len(entries) > 1 and "name" in flags:
        name = flags["name"]
        stored_as = [entry for entry in entries if (entry.get("as") or entry.get("name")) == name]
        if stored_as:
            flags = {key: value for key, value in flags.items() if key != "name"}
        entries = stored_as or [entry for entry in entries if entry.get("name") == name] or [{}]
    merged = [_merge_section(entry, flags) for entry in entries]
    return merged if len(merged) > 1 else merged[0]


def _merge_section(from_file: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Applies the flags to one section of the file.

    A flag also removes the keys that are alternatives to it, as `query` is to `table`.
    """
    alternatives = [
        ({"from"}, {"train", "valid", "test"}),
        ({"table"}, {"query"}),
        ({"catalog_table"}, {"catalog_query"}),
        ({"shares"}, {"valid_from", "test_from"}),
        ({"horizon"}, {"shares", "valid_from", "test_from"}),
        ({"folds", "horizon"}, {"cuts"}),
    ]
    for one, other in [*alternatives, *(pair[::-1] for pair in alternatives)]:
        if one & flags.keys():
            from_file = {key: value for key, value in from_file.items() if key not in other}
    if "horizon" in flags and from_file.get("split") in ("paper", *PER_USER_SPLITS):
        from_file = {key: value for key, value in from_file.items() if key != "split"}
    return from_file | flags


def _read(path: Path, metrics: MetricLoader) -> tuple[dict[str, Any], ConfigFile]:
    """Returns a config file's validated keys, with absolute paths, and its `ConfigFile`."""
    if not path.exists():
        raise UsageError(f"There is no config at {path}; check the path, or run `toccf init`.")
    content = read_yaml(path)
    refuse_passwords_in(content)
    if isinstance(content, dict):
        content = {
            k: v for k, v in content.items() if v is not None or k not in Config.model_fields
        }
    config = validated(Config, metrics.labelled(content, path.absolute().parent), str(path))
    entries_as_written = [
        entry.model_dump(exclude_defaults=True) for entry in config.models.values()
    ]
    if config.models or config.tune.grid or config.tune.ranges:
        # Imported here because the models load Numba, which a plain `prepare` does not need.
        from toccf_cli.config.model_specs import check_models
        from toccf_cli.config.plugins import load_entry_plugins

        try:
            if config.models:
                entries = load_entry_plugins(config.models, path.absolute().parent)
                config = config.model_copy(update={"models": entries})
            check_models(config.models, config.tune)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
    settings = config.model_dump(by_alias=True, exclude_unset=True)
    _anchor_paths(settings, path.absolute().parent)
    shared = config.model_dump(
        include={"seed", "seeds", "tune"},
        exclude={"tune": {"workers", "scheduler"}},
        exclude_defaults=True,
    )
    entries_by_name = dict(zip(config.models, entries_as_written, strict=True))
    return settings, ConfigFile(
        path, entries_by_name, {key: setting for key, setting in shared.items() if setting}
    )


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Makes the config's paths relative to its folder, and not to the current one."""

    def anchored(path: str) -> str:
        return path if path == "-" or is_url(path) else str(folder / with_home(path))

    data, lists = settings.get("data", []), settings.get("evaluate", {}).get("lists", {})
    parts = [(entry, ["train", "valid", "test", "catalog"]) for entry in data]
    parts.append((settings.get("rules", {}), ["catalog", "allow", "deny"]))
    for section, keys in ((settings, ["workdir"]), *parts, (lists, lists)):
        section.update({key: anchored(section[key]) for key in keys if section.get(key)})
    for entry in data:
        if "from" in entry:
            entry["from"] = [anchored(path) for path in entry["from"]]
