"""A search for a text through every stored file, unpacked."""

import html
import json
import zipfile
from urllib.parse import quote

import duckdb


def unpacked(path):
    """Yields a file's name and bytes, and those of whatever it packs."""
    yield path.name.encode()
    yield path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    elif path.suffix == ".parquet":
        rows = duckdb.execute("SELECT COLUMNS(*)::VARCHAR FROM read_parquet(?)", [str(path)])
        yield "\n".join(str(cell) for row in rows.fetchall() for cell in row).encode()


def files_with(text, folder):
    """The files below the folder, hidden ones too, that hold the text in any spelling."""
    spellings = {text, json.dumps(text)[1:-1], html.escape(text), quote(text, safe="")}
    needles = {each.encode(code) for each in spellings for code in ("utf-8", "utf-32-le")}
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if path.is_file() and any(n in content for content in unpacked(path) for n in needles)
    )
