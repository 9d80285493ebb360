"""The users who are to be forgotten, known only by salted hashes of their IDs."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.data.interactions import Array

FORGOTTEN = "of forgotten users"  # a step of the audit


@dataclass(frozen=True)
class Forgotten:
    """Tells whether it holds a given ID, and cannot list any."""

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
        salted = replace(self, salt=self.salt or secrets.token_hex(16))
        return replace(salted, hashes=self.hashes.union(map(salted._hash, users)))

    def _hash(self, user: str) -> str:
        # An export by pandas writes 17850 as 17850.0 once its column has a gap.
        text = user.strip()
        text = text.removesuffix(".0") if text.removesuffix(".0").isdigit() else text
        data = text.encode(errors="surrogatepass")
        return hashlib.blake2b(data, key=self.salt.encode(), digest_size=16).hexdigest()


NOBODY = Forgotten()
