"""Makes the config that is saved with each model, to repeat its fit in any work directory."""

import glob
from pathlib import Path
from typing import Any

import yaml

from toccf_cli.store.choices import Choice


def config_text(choice: Choice, options: dict[str, Any], final: bool) -> str:
    """Returns YAML with the data options, the seeds and every parameter.

    `options` are those of `prepare`, and `final` says that the model was fitted on every event.
    """
    config = {
        "data": options | _full_paths(options),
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


def _full_paths(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the sources' paths in full, since a config's relative ones start from its folder."""

    def in_full(path: str) -> str:
        exists = Path(path).exists() or glob.glob(path, recursive=True)  # noqa: PTH207
        return str(Path(path).absolute()) if exists else path

    files = ("train", "valid", "test", "catalog")
    parts = {part: in_full(options[part]) for part in files if part in options}
    return parts | ({"from": list(map(in_full, options["from"]))} if "from" in options else {})


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if text[:1].isalpha() else "'"
    )
