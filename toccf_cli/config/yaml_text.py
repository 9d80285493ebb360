"""Reads YAML as people mean it: `1e-3` is a number, and `on`, `007` and `2024_01` are text."""

import re
from pathlib import Path
from typing import Any

import yaml

from toccf_cli.errors import UsageError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000  # after aliases are expanded


# A YAML 1.2 library such as ruamel.yaml would need these rules too: it reads the ID `007` as 7 and
# the name `2024_01` as 202401, misses a repeated key beside `<<`, and sets no limit on aliases.
class _Loader(yaml.SafeLoader):
    """Reads as text every unquoted value that none of the patterns below matches."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's own class attribute


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d{0,30})",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def read_yaml(path: Path) -> Any:
    """Reads a config file, and refuses one that is too large to be a config."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 1024} KiB; is it really the config?")
    return _parse(content, str(path))


def parse_value(text: str) -> Any:
    """Reads the value of a flag such as `--set` as it would be read in a config."""
    return _parse(text, f"The value {text!r}")


def _parse(content: bytes | str, where: str) -> Any:
    """Parses YAML. `where` names its origin in an error."""
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, where)
        return loader.construct_document(root)
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{where} is not text ({error.reason}); save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{where} is not valid YAML{line} ({error.problem}); mend it.") from None
    except RecursionError:
        raise UsageError(f"{where} nests too deeply; flatten it.") from None
    except ValueError as error:
        raise UsageError(f"{where} has a value that does not fit its tag ({error}).") from None


def _check_nodes(root: yaml.Node, where: str) -> None:
    """Refuses repeated keys, and aliases that would expand past the limit."""
    stack, visited = [root], 1
    while stack:
        node = stack.pop()
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _check_keys([key for key, _ in node.value], where)
            children = [child for pair in node.value for child in pair]
        stack += children
        visited += len(children)
        if visited > MAX_VALUES:
            raise UsageError(f"{where} expands to over {MAX_VALUES:,} values; use fewer aliases.")


def _check_keys(keys: list[yaml.Node], where: str) -> None:
    """Refuses a mapping that repeats a key."""
    seen = set()
    for key in keys:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                line = key.start_mark.line + 1
                raise UsageError(f"{where}, line {line}: {key.value!r} is given twice; keep one.")
            seen.add(key.value)
