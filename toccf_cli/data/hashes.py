"""Computes seeded hashes of IDs and events.

They stand in for random numbers. Since they depend on IDs and times alone, a split or an order of
ties is the same however the rows of the file are sorted.
"""

from hashlib import blake2b

import numpy as np

from toccf_cli.data.interactions import Array


def id_hashes(ids: Array, seed: int, role: bytes) -> Array:
    """Returns 64 bits for each ID, which are the same on every machine and in every version.

    `role`, such as b"user", keeps a user and an item with the same ID from sharing a hash.
    """
    prefix = blake2b(seed.to_bytes(8, "little") + role, digest_size=8)
    digests = []
    for text in ids:
        digest = prefix.copy()  # copying is quicker than making a new hasher
        digest.update(text.encode())
        digests.append(digest.digest())
    return np.frombuffer(b"".join(digests), "<u8")


def mix(x: Array) -> Array:
    """Scrambles 64-bit numbers with the output function of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = x ^ (x >> np.uint64(31))
    return mixed


def event_hashes(user_hashes: Array, item_hashes: Array, times: Array) -> Array:
    """Combines the hashes of each event's user and item with its time."""
    return mix(mix(user_hashes ^ item_hashes) ^ times.view(np.uint64))
