import pytest
from workflows.weekly import PREPARE, deliver


@pytest.fixture
def shop(toccf, tmp_path):
    deliver(tmp_path / "orders", *range(8))
    toccf(f"{PREPARE} --repeats drop")
    toccf("train --final -m ease -m pop --set regularization=20")
    return toccf
