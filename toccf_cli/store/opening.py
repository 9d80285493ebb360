"""Opens a data set's folder, after mending what a kill left and converting an older format."""

from pathlib import Path

from toccf_cli import atomic
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import FORMAT_VERSION
from toccf_cli.store.prepared_data import read_manifest
from toccf_cli.store.workdir import locked


def open_folder(name: str, folder: Path) -> Dataset:
    """Returns the data set in a folder, in the present format."""
    atomic.sweep(folder)
    with locked(folder):
        manifest = read_manifest(folder / "data")
        if manifest.format_version == FORMAT_VERSION:
            return Dataset(name, folder, manifest)
        from toccf_cli.store.conversion.datasets import convert  # it loads the models, slowly

        return convert(Dataset(name, folder, manifest))
