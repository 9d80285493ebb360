import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest
from commands import ROOT

from toccf_cli.models.registry import MODELS

PACKAGE = ROOT / "toccf_cli"
LAYERS = [
    *("cli", "api", "workflows", "serving", "report", "tuning", "fitting", "config", "store"),
    *("evaluation", "models", "kernels", "data/read", "data"),
]
HOMES = {
    "click": "cli/",
    "numba": "kernels/",
    "llvmlite": "kernels/",
    "duckdb": "data/read/",
    "matplotlib": "report/",
    "distributed": "fitting/cluster.py",
    "psycopg": "data/read/databases/postgres.py",
    "lightgbm": "models/ranker/boosting.py",
    "optuna": "tuning/tpe.py",
    "torch": "models/sasrec/torch_training.py",
}
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
}
IMPORTS = {
    file: [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    for file, tree in TREES.items()
}


def file_of(name):
    """The package's own module that an imported name is or comes from, if any."""
    top, *steps = name.split(".")
    files = (f"{'/'.join(steps[:n])}.py" for n in range(len(steps), 0, -1))
    return next((file for file in files if file in TREES), None) if top == PACKAGE.name else None


# Imports inside functions count too.
GRAPH = {file: set(filter(None, map(file_of, names))) for file, names in IMPORTS.items()}


def depth(file):
    """The modules at the top of the package, but for its doors, are below every layer."""
    if file in ("__init__.py", "__main__.py"):
        return -1
    inside = (n for n, layer in enumerate(LAYERS) if file.startswith((f"{layer}/", f"{layer}.py")))
    return next(inside, len(LAYERS))


def test_every_folder_is_a_layer():
    assert {file for file in TREES if "/" in file and depth(file) == len(LAYERS)} == set()
    assert {depth(file) for file in TREES} >= set(range(len(LAYERS)))


def test_imports_point_down_only():
    edges = [(file, other) for file, others in GRAPH.items() for other in others]
    assert len(edges) > len(TREES)
    assert [(file, other) for file, other in edges if depth(other) < depth(file)] == []
    from_kernels = {other for file, other in edges if file.startswith("kernels/")}
    assert all(other.startswith("kernels/") for other in from_kernels)


def test_there_is_no_circle_of_imports():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(TREES)


def test_no_file_above_the_models_and_the_report_names_a_model():
    named = [
        (file, node.value)
        for file, tree in TREES.items()
        if depth(file) < LAYERS.index("models") and not file.startswith("report/")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in {*MODELS, "alpha", "T"}
    ]
    assert named == []


def test_only_the_top_layers_are_handed_the_whole_config():
    users = {f for f, names in IMPORTS.items() if "toccf_cli.config.schema.Config" in names}
    below = {file for file in users if depth(file) > LAYERS.index("workflows")}
    assert below == {"config/loading.py"}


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
