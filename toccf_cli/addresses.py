"""Tells a database server's address from a path, and refuses an address with a password."""

import os
import re
from urllib.parse import unquote

from toccf_cli.errors import UsageError

POSTGRES = r"postgres(ql)?://"
# SERVER matches any PostgreSQL address: a URL in any tool's spelling, or libpq's keywords, as in
# `host=... dbname=...`.
KEYWORD_ADDRESS = r"(?=\w+\s*=.*[\s;]\w+\s*=).*\b(host|dbname|password)\s*="
SERVER = rf"(?is)\W*((jdbc:)?postgres[\w+]*:|{KEYWORD_ADDRESS})"
PASSWORD_KEY = r"(?i)(password|pwd|secret|_key)\s*="


def is_url(text: str) -> bool:
    """Tells whether the text starts with a scheme and `://`. A drive letter is no scheme."""
    return bool(re.match(r"[A-Za-z][\w+:]+://", text))


def with_home(path: str | os.PathLike[str]) -> str:
    """Expands a leading `~` or `~user`. One that names no user stays part of the path."""
    return os.path.expanduser(path)  # noqa: PTH111 (the method of `Path` would raise)


def refuse_password(text: str) -> None:
    """Refuses an address that holds a password, without repeating any of it."""
    # A password may hold any character, so any text between a colon and a later @ counts as one.
    without_scheme = re.sub(r"[?&]user=[^&]*", "", re.sub(r"^\W*[\w+:]+:/", "", text))
    if re.search(r"(?s):.*@", unquote(without_scheme)) or re.search(PASSWORD_KEY, unquote(text)):
        raise UsageError(
            "The address holds a password, which toccf never takes or stores. Leave it out, as in "
            "postgresql://USER@HOST/DATABASE, and put it in PGPASSWORD or in ~/.pgpass."
        )


def refuse_passwords_in(settings: object) -> None:
    """Refuses a password in any PostgreSQL address within a command's arguments or a config."""
    if isinstance(settings, dict | list):
        for element in settings.values() if isinstance(settings, dict) else settings:
            refuse_passwords_in(element)
    elif isinstance(settings, str) and re.match(
        SERVER, value := re.sub(r"^--[\w-]+=", "", settings)
    ):
        refuse_password(value)
