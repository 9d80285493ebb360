import ast
import subprocess
import sys

import pytest
from commands import ROOT

PACKAGE = ROOT / "toccf_cli"
LAYERS = ["cli", "experiment", "report", "evaluation", "models", "kernels", "data"]
HOMES = {
    "click": "cli/",
    "numba": "kernels/",
    "llvmlite": "kernels/",
    "duckdb": "data/",
    "matplotlib": "report/",
    "distributed": "experiment/cluster.py",
    "optuna": "experiment/tpe.py",
}
IMPORTS = {
    path.relative_to(PACKAGE).as_posix(): [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    for path in PACKAGE.rglob("*.py")
}


def imported_by(prefix):
    return {name for file, names in IMPORTS.items() if file.startswith(prefix) for name in names}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_only(layer):
    own = {name.split(".")[1] for name in imported_by(f"{layer}/") if name.startswith("toccf_cli.")}
    assert layer in own
    assert not own & {"api", *LAYERS[: LAYERS.index(layer)]}
    assert layer != "kernels" or own == {"kernels"}


@pytest.mark.parametrize(("library", "home"), HOMES.items())
def test_each_heavy_library_has_one_home(library, home):
    users = [f for f, names in IMPORTS.items() if any(n.split(".")[0] == library for n in names)]
    assert users
    assert all(file.startswith(home) for file in users)


@pytest.mark.parametrize("words", [["--help"], ["--version"], ["tune", "--help"]])
def test_help_loads_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "toccf_cli", *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "scipy", "pydantic", "yaml", *(HOMES.keys() - {"click"})}
