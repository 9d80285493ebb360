"""Measures intra-list diversity: how unlike each other the items of a list are."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.models.item_vectors import item_vectors

BLOCK_ITEMS = 20_000  # how many listed items are summed at a time


def intra_list_diversity(lists: Array, view: View, ks: Sequence[int]) -> Array:
    """Returns the mean cosine distance over each list's pairs of items, as cut-offs x lists.

    `lists` has a row of item codes for each list. Features come from the view's table of items. An
    item without features is in no pair, and a list without a pair scores 0.
    """
    vectors = item_vectors(view, len(view.candidate_ids)).as_matrix().astype(np.float64)
    # The extra zero at the end is what the -1s that pad a short list look up.
    squared_norms = np.append(vectors.multiply(vectors).sum(axis=1), 0)
    values = np.zeros((len(ks), len(lists)))
    for place, k in enumerate(ks):
        step = max(1, BLOCK_ITEMS // k)
        for first in range(0, len(lists), step):
            items = lists[first : first + step, :k]
            has_features = squared_norms[items] > 0
            cells = np.nonzero(has_features)[0], items[has_features]
            shape = len(items), vectors.shape[0]
            sums = csr_array((np.ones(len(cells[0])), cells), shape) @ vectors
            # |sum of v|² - sum of |v|² is the sum of the dot products of all ordered pairs.
            products = sums.multiply(sums).sum(axis=1) - squared_norms[items].sum(axis=1)
            counts = has_features.sum(axis=1)
            pairs = counts * (counts - 1)
            values[place, first : first + step] = (pairs - products) / pairs.clip(1) * (pairs > 0)
    return values.clip(0)
