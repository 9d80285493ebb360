"""Two workers against one on eight equal, independent trials, timing the whole command."""

import tempfile
from functools import partial
from pathlib import Path

from timing import Row, alternate, run_command
from workloads import prepared

ALPHAS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
EPOCHS = 100  # the default, and the shortest in the default grid


def tune(data: Path, scratch: Path, epochs: int, workers: int, tables: set[str]) -> None:
    """Searches in a new work directory, so that no trial is reused."""
    workdir = Path(tempfile.mkdtemp(dir=scratch))
    (workdir / "ml10m").mkdir()
    (workdir / "ml10m" / "data").symlink_to(data.absolute())
    run_command(
        *("tune", "-m", "tsl", f"--workdir={workdir}"),
        *(f"--values=alpha={','.join(map(str, ALPHAS))}", f"--set=T={epochs}"),
        f"--workers={workers}",
    )
    tables.add((workdir / "ml10m" / "results" / "tuning.csv").read_text())


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    """Times a search with two workers beside the same one with one worker."""
    data = prepared("ml10m", folder)
    tables: set[str] = set()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        search = partial(tune, data, Path(scratch))
        search(1, 2, set())  # compiles the kernels
        two, one = alternate(
            repeats, partial(search, EPOCHS, 2, tables), partial(search, EPOCHS, 1, tables)
        )
    work = f"tune TSL with 2 workers: {len(ALPHAS)} trials of {EPOCHS} epochs, synthetic ML10M"
    agreement = "the same tuning.csv" if len(tables) == 1 else "tuning.csv DIFFERS"
    return [Row(work, two, one, "toccf with 1 worker", agreement)]
