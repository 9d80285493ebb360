"""Handles references, such as FILE.py:NAME or module:NAME. A plugin's reference is its `kind`."""

import importlib.metadata
import os
from pathlib import Path

from toccf_cli.addresses import with_home

GROUP = "toccf.models"  # the entry point group under which packages install models
IN_PYTHON = "<python>"  # stands for the file of a model that was passed as an object


def is_reference(text: str) -> bool:
    """Tells whether a model's kind names a plugin.

    A label may also have a colon, so use `looks_like_reference` for what a user types.
    """
    return ":" in text


def absolute_reference(reference: str, folder: Path) -> str:
    """Makes a reference's file path absolute. A relative one starts from `folder`."""
    location, colon, name = reference.rpartition(":")
    if not location.endswith(".py"):
        return reference
    return f"{(folder / with_home(location)).resolve()}{colon}{name}"


def relative_reference(kind: str) -> str:
    """Shortens a reference's file path for a message, if it lies under the current folder."""
    return kind.removeprefix(f"{Path.cwd().resolve()}{os.sep}")


def without_folder(kind: str) -> str:
    """Returns the part of a reference that stays the same when its project is moved."""
    return Path(kind).name


def loading_advice(kind: str) -> str:
    """Says why a saved model's code did not run, and how to load it."""
    if kind.startswith(IN_PYTHON):
        return "it was defined in Python, so pass it again, as `models` or `code`"
    return (
        f"toccf runs no code that you have not named, so give `-m {relative_reference(kind)}` "
        "or a config with that `kind` (in Python, `code=` for `load_model`, `refresh` and `forget`)"
    )


def installed_models() -> dict[str, str]:
    """Maps each installed entry point's name to its `module:NAME`, without importing any."""
    points = importlib.metadata.entry_points(group=GROUP)
    return {point.name: point.value.split("[")[0].replace(" ", "") for point in points}
