"""Remembers which users must be forgotten, by salted hashes of their IDs alone."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.data.interactions import Array

FORGOTTEN = "of forgotten users"  # the reason that the audit gives for dropping their rows


@dataclass(frozen=True)
class Forgotten:
    """Holds the salted hashes of some user IDs, so it can recognise an ID without storing it."""

    salt: str = ""
    hashes: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __contains__(self, user: object) -> bool:
        return bool(self.hashes) and isinstance(user, str) and self._hash(user) in self.hashes

    def marks(self, ids: Array) -> Array:
        """Returns a mask of the forgotten IDs."""
        return np.fromiter(map(self.__contains__, ids), bool, len(ids))

    def including(self, users: Iterable[str]) -> "Forgotten":
        """Returns a copy that also holds the given users."""
        salted = replace(self, salt=self.salt or secrets.token_hex(16))
        return replace(salted, hashes=self.hashes.union(map(salted._hash, users)))

    def _hash(self, user: str) -> str:
        # An export by pandas writes 17850 as 17850.0 if its column has an empty cell.
        text = user.strip()
        text = text.removesuffix(".0") if text.removesuffix(".0").isdigit() else text
        data = text.encode(errors="surrogatepass")
        return hashlib.blake2b(data, key=self.salt.encode(), digest_size=16).hexdigest()


NOBODY = Forgotten()
