import shutil

import pytest
from builders import SINGLE_MODELS
from commands import Toccf
from serving.shop import write_log


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The command on a work directory with a final fit of every model. Tests only read it."""
    folder = tmp_path_factory.mktemp("shop")
    write_log(folder / "log.csv")
    toccf = Toccf(folder / "work")
    toccf("prepare shop --repeats drop --from", folder / "log.csv")
    models = " ".join(f"-m {name}" for name in SINGLE_MODELS)
    toccf(f"train --final {models} --set T=10 --set history_half_life=30 --set neighbors=5")
    return toccf


@pytest.fixture
def copied(shop, tmp_path):
    """A saved model's folder, away from its work directory."""
    return shutil.copytree(shop.workdir / "shop" / "final" / "tsl", tmp_path / "elsewhere")
