"""The public data sets that `prepare` knows by name, and their download."""

import logging
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from toccf_cli.errors import ToccfError

log = logging.getLogger(__name__)

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
PAPER_RATING_ABOVE = 4.0
RETRY_PAUSES = (1, 4)  # seconds


@dataclass(frozen=True)
class Archive:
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
    """The archive in the user's cache folder, fetched first if it is not there."""
    import zipfile
    import zlib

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

    checksum = archive.md5 and f"md5:{archive.md5}"
    for pause in (*RETRY_PAUSES, None):
        try:
            return Path(pooch.retrieve(url, checksum, archive.file, cache, downloader=fetch))
        except OSError as error:
            cause, may_pass = _explained(error)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            cause, may_pass = "the file is truncated or fails its checksum", False
        if pause is None or not may_pass:
            break
        log.info("The download failed (%s); trying again in %s s.", cause, pause)
        time.sleep(pause)
    raise ToccfError(
        f"Downloading {url} to {cache} failed ({cause}); fetch it yourself and run "
        f"`toccf prepare {name} --from {archive.file}`, or set TOCCF_MIRROR to another base URL."
    )


def _explained(error: OSError) -> tuple[str, bool]:
    """The cause in words, and whether another try may succeed."""
    import ssl

    if (response := getattr(error, "response", None)) is not None:
        status = response.status_code
        return f"HTTP {status} {response.reason}".strip(), status >= 500 or status in (408, 429)
    # The HTTP libraries wrap the system's error several times.
    root: BaseException = error
    while not isinstance(root, ssl.SSLError) and (inner := root.__cause__ or root.__context__):
        root = inner
    if isinstance(root, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted: {root.verify_message}", False
    if isinstance(root, TimeoutError):
        return "the server did not answer in time", True
    is_local = error.filename is not None or error.errno is not None or root is error
    words = getattr(root, "strerror", None) or (str(root) if is_local else "the connection broke")
    return words, not is_local
