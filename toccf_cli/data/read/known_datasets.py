"""Lists the public data sets that `prepare` knows by name, and downloads them."""

import logging
import os
import sys
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from toccf_cli.errors import ToccfError

log = logging.getLogger(__name__)

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
PAPER_RATING_ABOVE = 4.0  # the TOCCF paper counts the ratings above this as positives
RETRIES = 2


@dataclass(frozen=True)
class Archive:
    """Tells which download holds a known data set, and which of its files to read."""

    file: str | None  # None if it may not be downloaded
    members: tuple[str, ...]  # patterns for the names of the files that hold the ratings
    md5: str | None = None


ARCHIVES = {
    "ml100k": Archive("ml-100k.zip", ("u.data",), "0e33842e24a9c977be4e0107933c0723"),
    "ml1m": Archive("ml-1m.zip", ("ratings.dat",), "c4d9eecfca2ab87c1945afe126590906"),
    "ml10m": Archive("ml-10m.zip", ("ratings.dat",), "ce571fd55effeba0271552578f2648bd"),
    "ml20m": Archive("ml-20m.zip", ("ratings.csv",), "cd245b17a1ae2cc31bb14903e1204af3"),
    "ml25m": Archive("ml-25m.zip", ("ratings.csv",), "6b51fb2759a8657d3bfcbfc42b592ada"),
    "ml32m": Archive("ml-32m.zip", ("ratings.csv",), "d472be332d4daa821edc399621853b57"),
    # GroupLens may change this one, so it has no checksum.
    "ml-small": Archive("ml-latest-small.zip", ("ratings.csv",)),
    "netflix": Archive(None, ("mv_*.txt", "combined_data_*.txt")),
}


def download(name: str) -> Path:
    """Returns the path of a data set's archive in the user's cache, fetching it if need be."""
    import pooch

    archive = ARCHIVES[name]
    assert archive.file is not None
    url = f"{os.environ.get('TOCCF_MIRROR', '').rstrip('/') or GROUPLENS}/{archive.file}"
    cache = Path(os.environ.get("TOCCF_CACHE") or pooch.os_cache("toccf"))
    pooch.get_logger().setLevel(logging.WARNING)

    def fetch(url: str, target: str, owner: object) -> None:
        log.info("Downloading %s to %s; GroupLens's terms of use apply.", url, cache)
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)(url, target, owner)
        # Raising here keeps a broken file out of the cache even when there is no checksum.
        with zipfile.ZipFile(target) as fetched:
            if archive.md5 is None and fetched.testzip():
                raise ValueError

    registry = {archive.file: archive.md5 and f"md5:{archive.md5}"}
    store = pooch.Pooch(cache, "", registry, {archive.file: url}, retry_if_failed=RETRIES)
    try:
        return Path(store.fetch(archive.file, downloader=fetch))
    except OSError as error:
        cause = _cause(error)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        cause = "the file is truncated or fails its checksum"
    raise ToccfError(
        f"Downloading {url} to {cache} failed ({cause}); fetch it yourself and run "
        f"`toccf prepare {name} --from {archive.file}`, or set TOCCF_MIRROR to another base URL."
    )


def _cause(error: OSError) -> str:
    """Says in a few words why a download failed."""
    import ssl

    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason}".strip()
    # The HTTP libraries wrap the system's error several times.
    root: BaseException = error
    while not isinstance(root, ssl.SSLError) and (inner := root.__cause__ or root.__context__):
        root = inner
    if isinstance(root, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted: {root.verify_message}"
    return getattr(root, "strerror", None) or str(root)
