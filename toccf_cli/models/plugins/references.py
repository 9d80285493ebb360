"""The text that names an own model, and is its `kind`: FILE.py:NAME or module:NAME."""

import importlib.metadata
import os
from pathlib import Path

GROUP = "toccf.models"
IN_PYTHON = "<python>"  # stands for the file of a model that was passed as an object


def is_reference(text: str) -> bool:
    """Tells whether a model's kind names a plugin.

    A label may also have a colon, so use `looks_like_reference` for what a user types.
    """
    return ":" in text


def absolute_reference(reference: str, folder: Path) -> str:
    """With a file's path in full, a relative one starting from `folder`."""
    place, colon, name = reference.rpartition(":")
    if not place.endswith(".py"):
        return reference
    return f"{(folder / Path(place).expanduser()).resolve()}{colon}{name}"


def relative_reference(kind: str) -> str:
    """With a file's path from the current folder, if it lies below."""
    return kind.removeprefix(f"{Path.cwd().resolve()}{os.sep}")


def without_folder(kind: str) -> str:
    """What stays of a kind when its project is moved."""
    return Path(kind).name


def loading_advice(kind: str) -> str:
    """Why a saved model's code did not run, and what makes it."""
    if kind.startswith(IN_PYTHON):
        return "it was defined in Python, so pass it again, as `models` or `code`"
    return (
        f"toccf runs no code that you have not named, so give `-m {relative_reference(kind)}` "
        "or a config with that `kind` (in Python, `code=` for `load_model` and `refresh`)"
    )


def installed_models() -> dict[str, str]:
    """Each entry point's `module:NAME`, by its name. Listing them imports none."""
    points = importlib.metadata.entry_points(group=GROUP)
    return {point.name: point.value.split("[")[0].replace(" ", "") for point in points}
