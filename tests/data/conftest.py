from functools import partial

import pytest
from data.logs import prepare_in, sample, text


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """The data layer without the command, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    return partial(prepare_in, tmp_path)


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The fingerprint of the sample's ratings above 4, from a plain CSV file."""
    return prepare_in(
        tmp_path_factory.mktemp("clean"), text(sample()), rating_above=4.0
    ).fingerprint


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save
