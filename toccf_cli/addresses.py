"""Tells a server's address from a path, and keeps passwords out of both."""

import re
from urllib.parse import unquote

from toccf_cli.errors import UsageError

POSTGRES = r"postgres(ql)?://"
# Besides PostgreSQL's own URLs: other tools' spellings, and libpq's `host=... dbname=...`.
KEYWORDS = r"(?=\w+\s*=.*[\s;]\w+\s*=).*\b(host|dbname|password)\s*="
SERVER = rf"(?is)\W*((jdbc:)?postgres[\w+]*:|{KEYWORDS})"
PASSWORD_KEY = r"(?i)(password|pwd|secret|_key)\s*="


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+:]+://", text))


def refuse_password(text: str) -> None:
    """Refuses an address that holds a password, without repeating any of it."""
    # A password may hold any character, so all between a colon and a later @ counts as one.
    rest = re.sub(r"[?&]user=[^&]*", "", re.sub(r"^\W*[\w+:]+:/", "", text))
    if re.search(r"(?s):.*@", unquote(rest)) or re.search(PASSWORD_KEY, unquote(text)):
        raise UsageError(
            "The address holds a password, which toccf never takes or stores. Leave it out, as in "
            "postgresql://USER@HOST/DATABASE, and put it in PGPASSWORD or in ~/.pgpass."
        )


def refuse_passwords_in(given: object) -> None:
    """Checks every PostgreSQL address in a command's words or in a config, wherever it stands."""
    if isinstance(given, dict | list):
        for each in given.values() if isinstance(given, dict) else given:
            refuse_passwords_in(each)
    elif isinstance(given, str) and re.match(SERVER, value := re.sub(r"^--[\w-]+=", "", given)):
        refuse_password(value)
