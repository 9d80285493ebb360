"""The known data sets, on synthetic files in their layouts. Downloads come from this process."""

import gzip
import hashlib
import io
import json
import ssl
import tarfile
import zipfile
from dataclasses import replace
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import groupby
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest
import trustme
from data.logs import DAY, ODD_IDS, prepare_in, sample, text, written

from toccf_cli.data.manifest import TABLE_3
from toccf_cli.data.read import known_datasets
from toccf_cli.data.read.known_datasets import ARCHIVES
from toccf_cli.errors import ToccfError

LOG = sample()
DAT = text(LOG, "::", header=None)
CSV = text(LOG, header=("userId", "movieId", "rating", "timestamp"))
MEMBERS = {
    "ml100k": ("ml-100k/u.data", text(LOG, "\t", header=None)),
    "ml1m": ("ml-1m/ratings.dat", DAT),
    "ml10m": ("ml-10M100K/ratings.dat", DAT),
    "ml20m": ("ml-20m/ratings.csv", CSV),
    "ml25m": ("ml-25m/ratings.csv", CSV),
    "ml32m": ("ml-32m/ratings.csv", CSV),
    "ml-small": ("ml-latest-small/ratings.csv", CSV),
}
PAPER = {"rating_above": 4.0, "split": "paper", "repeats": "drop"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The fingerprint of the sample as a plain CSV file, under the paper's protocol."""
    return prepare_in(tmp_path_factory.mktemp("clean"), text(LOG), **PAPER).fingerprint


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(as_bytes(content))
            archive.addfile(entry, io.BytesIO(as_bytes(content)))
    return buffer.getvalue()


def loose(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(as_bytes(content))
    return folder


def movielens(name):
    member, content = MEMBERS[name]
    folder = Path(member).parent
    others = {f"{folder}/tags.csv": text(sample(1)), f"{folder}/movies.dat": b"1::Am\xe9lie\n"}
    return {member: content, **others}


@pytest.fixture
def mirror(monkeypatch):
    """Files to serve by name; each is served once, so that a second download fails.

    A list is served in turn, and a number in it is an HTTP status.
    """
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            body = files[name].pop(0) if type(files.get(name)) is list else files.pop(name, None)
            self.send_response(200 if isinstance(body, bytes) else body or 404)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("TOCCF_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        yield files
        server.shutdown()


def publish(mirror, monkeypatch, name):
    """Serve a stand-in, and expect its checksum where the real archive has one."""
    archive, body = ARCHIVES[name], zipped(movielens(name))
    checksum = archive.md5 and hashlib.md5(body).hexdigest()
    monkeypatch.setitem(ARCHIVES, name, replace(archive, md5=checksum))
    mirror[archive.file] = body
    return body


def manifest_of(toccf, name):
    return json.loads((toccf.workdir / name / "data" / "manifest.json").read_bytes())


@pytest.mark.parametrize("name", MEMBERS)
def test_an_archive_is_downloaded_once(toccf, mirror, monkeypatch, clean, name):
    publish(mirror, monkeypatch, name)
    assert "Downloading" in toccf(f"prepare {name}").stderr
    assert manifest_of(toccf, name)["fingerprint"] == clean
    assert "Downloading" not in toccf(f"prepare {name}").stderr


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("ml10m", lambda body: body[:-200], "truncated"),
        ("ml-small", lambda body: body[:-200], "truncated"),
        ("ml-small", lambda body: body[:80] + bytes(50) + body[130:], "truncated"),
        ("ml10m", lambda _: zipped({"ratings.dat": DAT}), "checksum"),
        ("ml10m", lambda _: None, "HTTP 404"),
    ],
)
def test_a_broken_download_is_refused_and_not_cached(
    toccf, mirror, monkeypatch, name, spoil, cause
):
    body = publish(mirror, monkeypatch, name)
    mirror[ARCHIVES[name].file] = [spoil(body)] * 3
    message = toccf(f"prepare {name}", code=1).stderr
    assert cause in message
    assert f"--from {ARCHIVES[name].file}" in message
    assert list(Path("cache").iterdir()) == []
    mirror[ARCHIVES[name].file] = body
    toccf(f"prepare {name}")


def test_a_busy_server_is_tried_again(toccf, mirror, monkeypatch):
    body = publish(mirror, monkeypatch, "ml10m")
    mirror["ml-10m.zip"] = [503, 503, 503, 502, body]
    message = toccf("prepare ml10m", code=1).stderr
    assert "failed (HTTP 503 Service Unavailable)" in message.splitlines()[-1]
    toccf("prepare ml10m")
    assert mirror["ml-10m.zip"] == []


def test_an_expired_certificate_is_explained(toccf, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1)).configure_cert(context)
    authority.cert_pem.write_to_path("authority.pem")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setattr(known_datasets, "RETRIES", 0)
        monkeypatch.setenv("TOCCF_MIRROR", f"https://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "authority.pem")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        message = toccf("prepare ml10m", code=1).stderr
    for words in ("certificate has expired", "--from ml-10m.zip", "TOCCF_MIRROR"):
        assert words in message


def test_names_that_cannot_be_downloaded(toccf, mirror):
    assert "--from" in toccf("prepare netflix", code=2).stderr
    assert "the nearest is ml10m" in toccf("prepare ml-10m", code=2).stderr


@pytest.mark.parametrize("source", ["copy.zip", "copy", "copy/ml-10M100K/ratings.dat"])
def test_a_local_copy_needs_no_checksum(prepare, clean, source):
    loose("copy", movielens("ml10m"))
    Path("copy.zip").write_bytes(zipped(movielens("ml10m")))
    assert prepare(name="ml10m", from_=source).fingerprint == clean


def test_the_wrong_archive_is_named(prepare):
    with pytest.raises(ToccfError, match=r"holds no ratings\.dat"):
        prepare(zipped(movielens("ml20m")), name="ml10m")
    with pytest.raises(ToccfError, match="could both be the ratings"):
        prepare(zipped(movielens("ml1m") | movielens("ml10m")), name="ml10m")


def test_the_row_counts_are_compared_with_table_3(toccf, monkeypatch):
    Path("ratings.dat").write_text(DAT, "utf-8")
    table = toccf("prepare ml10m --from ratings.dat").stdout.partition("Table 3")[2]
    assert (table.count(" no"), "1,277,900" in table) == (3, True)
    manifest = manifest_of(toccf, "ml10m")
    assert manifest["paper"] is None
    monkeypatch.setitem(TABLE_3, "ml10m", {n: p["pairs"] for n, p in manifest["parts"].items()})
    assert toccf("prepare ml10m --from ratings.dat").stdout.count(" yes") == 3
    assert manifest_of(toccf, "ml10m")["paper"] == "ml10m"


RATINGS = sorted(
    (
        event._replace(rating=round(event.rating))
        for event in sample(step=DAY, steps=90)
        if event.item not in ODD_IDS
    ),
    key=lambda event: event.item,
)
BLOCKS = {
    movie: f"{movie}:\n"
    + "".join(f"{e.user},{e.rating},{written(e.time, '%Y-%m-%d')}\n" for e in events)
    for movie, events in groupby(RATINGS, lambda event: event.item)
}
MOVIES = {f"training_set/mv_{movie:0>7}.txt": block for movie, block in BLOCKS.items()}
BESIDE = {"probe.txt": "20:\n001\n", "movie_titles.csv": b"20,2001,Am\xe9lie\n", "README": "Hi"}
KAGGLE = {f"combined_data_{n + 1}.txt": "".join([*BLOCKS.values()][n::4]) for n in range(4)}
NETFLIX = {
    "prize archive": {"n": gzip.compress(tarred(BESIDE | {"d/training_set.tar": tarred(MOVIES)}))},
    "inner tar": {"n": tarred(MOVIES)},
    "movie files": {f"n/{name}": block for name, block in (MOVIES | BESIDE).items()},
    "unpacked beside its tar": {f"n/{name}": block for name, block in MOVIES.items()}
    | {"n/training_set.tar": tarred(MOVIES)},
    "kaggle files": {f"n/{name}": block for name, block in (KAGGLE | BESIDE).items()},
    "kaggle zip": {"n": zipped(KAGGLE | BESIDE)},
    "one file with crlf": {"n": "".join(BLOCKS.values()).replace("\n", "\r\n")},
}


@pytest.mark.parametrize("shape", NETFLIX)
def test_netflix_in_each_shape(prepare, shape):
    loose(".", NETFLIX[shape])
    prepared = prepare(name="netflix", from_="n")
    assert prepared.manifest.steps[0].left == len(RATINGS)
    assert prepared.fingerprint == prepare(text(RATINGS), **PAPER).fingerprint


def test_a_netflix_fault_is_placed_in_its_own_file(prepare):
    name = "training_set/mv_0000025.txt"
    for row, cause in (("9,5", "fewer than the 3 fields"), ("9,5,2005-13-01", "the time")):
        spoilt = MOVIES | {name: f"25:\n8,5,2005-01-01\n{row}\n"}
        with pytest.raises(ToccfError, match=rf"mv_0000025\.txt in .*, line 3 has {cause}"):
            prepare(tarred(spoilt), name="netflix")
    with pytest.raises(ToccfError, match="repeats movie"):
        prepare(zipped(MOVIES | KAGGLE), name="netflix")


TRUNCATED = {
    "zip": zipped({"log.csv": CSV})[:-30],
    "gzip": gzip.compress(CSV.encode())[:-4],
    "tar inside a member": tarred({"log.csv": CSV})[:2000],
    "tar between members": tarred({"a.csv": CSV[: CSV.index("\n", 400) + 1], "b.csv": CSV})[:1024],
    "tar.gz": gzip.compress(tarred({"log.csv": CSV}))[:-4],
}


@pytest.mark.parametrize("kind", TRUNCATED)
def test_a_truncated_archive_is_refused(prepare, kind):
    with pytest.raises(ToccfError, match="truncated or damaged"):
        prepare(TRUNCATED[kind])


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("member", ["../log.csv", "/log.csv", "a\\..\\..\\log.csv"])
def test_a_member_outside_the_archive_s_folder_is_refused(prepare, pack, member):
    with pytest.raises(ToccfError, match="outside its own folder"):
        prepare(pack({member: CSV}))


def test_an_archive_that_expands_without_bound_is_refused(prepare):
    with pytest.raises(ToccfError, match="expands to over 200 times"):
        prepare(gzip.compress(gzip.compress(b"1,2,1700000000\n" * 100_000) * 10_000, 1))
    nested = CSV.encode()
    for _ in range(6):
        nested = gzip.compress(nested)
    with pytest.raises(ToccfError, match="levels deep"):
        prepare(nested)


def test_a_workbook_is_named(prepare):
    with pytest.raises(ToccfError, match="is a spreadsheet; save it as CSV"):
        prepare(zipped({"[Content_Types].xml": "<Types/>"}))
