"""The kernel cache, tried on two tiny kernels in fresh processes."""

import os
import subprocess
import sys

import pytest

CALLEE = """
from toccf_cli.kernels.compiling import inlined

@inlined
def offset():
    return {}
"""
CALLER = """
from toccf_cli.kernels.compiling import kernel
from tiny.callee import offset

@kernel
def shifted(x):
    return x + offset()
"""
MAIN = """
import logging
logging.basicConfig(level=logging.INFO)
from tiny.caller import shifted
print(shifted(40))
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "tiny"
    folder.mkdir()
    (folder / "callee.py").write_text(CALLEE.format(2))
    (folder / "caller.py").write_text(CALLER)
    return folder


def call(package, main=MAIN):
    """The kernel's result, and whether the process said that it was compiling."""
    home = str(package.parent / "home")
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    run = subprocess.run(
        [sys.executable, "-B", "-c", main],
        cwd=package.parent,
        env=environment | {"HOME": home, "XDG_CACHE_HOME": home},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return int(run.stdout), "Compiling" in run.stderr


def test_a_truncated_cache_file_is_replaced_and_then_used(package):
    assert call(package) == (42, True)
    (cached,) = package.rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert call(package) == (42, True)
    assert call(package) == (42, False)


def test_an_edit_to_a_callee_in_another_file_compiles_again(package):
    assert call(package) == (42, True)
    (package / "callee.py").write_text(CALLEE.format(3))
    assert call(package) == (43, True)
    assert len(list(package.rglob("*.nbc"))) == 1


def test_cached_code_allocates_without_setting_up_the_compiler(package):
    allocating = CALLER.replace("x + offset()", "np.full(1, x + offset())[0]")
    (package / "caller.py").write_text("import numpy as np" + allocating)
    assert call(package) == (42, True)
    no_compiler = "import sys; assert 'numba.np.arraymath' not in sys.modules"
    assert call(package, MAIN + no_compiler) == (42, False)


def forbid(folder):
    """A file in its place stops even root, whom permissions do not."""
    folder.touch()


def test_a_read_only_install_caches_in_the_users_folder(package):
    forbid(package / "__pycache__")
    assert call(package) == (42, True)
    assert call(package) == (42, False)


def test_it_runs_with_nowhere_to_cache(package):
    forbid(package / "__pycache__")
    forbid(package.parent / "home")
    assert call(package) == (42, True)
    assert not list(package.parent.rglob("*.nbc"))
