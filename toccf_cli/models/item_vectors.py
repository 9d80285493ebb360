"""Turns the table of items into a vector for each item, from what was known at a view's cut."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from toccf_cli.data.interactions import Array
from toccf_cli.data.item_table import ItemTable, Terms
from toccf_cli.data.view import View

# A term is a word, a category or a bin of numbers. A cell with more terms than this is scaled down
# to the weight of this many. Otherwise a long description would outweigh a title, and a path of
# categories would outweigh a brand.
MOST_TERMS = {"words": 16, "categories": 1, "numbers": 1}
BINS = 10  # a column of numbers is cut into this many quantile bins


class ItemVectors(NamedTuple):
    """Holds a vector of length 1 for each item, in a sparse and a dense part.

    A vector is shorter if its item has words that no item known at the cut has. It is all zeros if
    its item has no features.
    """

    sparse: csr_array  # float32, items x terms: TF-IDF of the words, categories and bins of numbers
    dense: Array  # float32, items x the length of the table's own vectors
    term_columns: Array  # for each term, the index of its column among the table's features

    def as_matrix(self) -> csr_array:
        """Returns both parts side by side."""
        return csr_array(hstack([self.sparse, csr_array(self.dense)], format="csr"))


def item_vectors(view: View, n_items: int) -> ItemVectors:
    """Returns the vectors of the view's first `n_items` candidates.

    Only the items that were known at the cut decide which terms count, and how much. So no later
    item changes another's vector.
    """
    table = view.catalog
    assert table is not None
    rows, known = view.catalog_rows[:n_items], view.catalog_rows[: view.n_known]
    known = known[known >= 0]
    blocks, term_columns = [csr_array((n_items, 0), dtype=np.float32)], [np.zeros(0, np.int32)]
    dense, unknown_squares = [np.zeros((n_items, 0), np.float32)], np.zeros(n_items)
    for number, (name, use) in enumerate(table.uses.items()):
        if use == "vectors":
            dense.append(_centred(table.numbers[name], rows, known))
        else:
            terms = _bins(table, name, known) if use == "numbers" else table.terms[name]
            block, block_unknown_squares = _tf_idf(terms, rows, known, MOST_TERMS[use])
            blocks.append(block)
            unknown_squares += block_unknown_squares
            term_columns.append(np.full(blocks[-1].shape[1], number, np.int32))
    sparse = csr_array(hstack(blocks, format="csr"))
    lengths = np.diff(sparse.indptr)
    entry_rows = np.repeat(np.arange(n_items), lengths)
    norms = np.sqrt(np.bincount(entry_rows, np.square(sparse.data), n_items) + unknown_squares)
    # The terms together weigh as much as each column of vectors.
    part_norms = np.sqrt(np.maximum(1, (lengths > 0) + sum(part.any(axis=1) for part in dense)))
    sparse.data /= (norms * part_norms).astype(np.float32)[entry_rows]
    stacked = np.hstack(dense) / part_norms.astype(np.float32)[:, None]
    return ItemVectors(sparse, stacked, np.concatenate(term_columns))


def rows_of_terms(terms: Terms, rows: Array) -> csr_array:
    """Returns a 0/1 matrix of the terms in the given rows of the table. Row -1 has no terms."""
    starts = np.append(terms.starts, terms.starts[-1])
    shape = len(starts) - 1, int(terms.codes.max(initial=-1)) + 1
    return csr_array((np.ones(len(terms.codes), np.float32), terms.codes, starts), shape)[rows]


def _tf_idf(terms: Terms, rows: Array, known: Array, most_terms: int) -> tuple[csr_array, Array]:
    """Returns the TF-IDF matrix of `rows`, and each row's sum of squared weights of unknown terms.

    The `known` rows give the document frequencies. A term that none of them has is unknown, and
    gets no column. It must still count in the row's norm, or else an item with many unknown terms
    would seem too similar to the items that share its few known ones.
    """
    counts = np.bincount(rows_of_terms(terms, known).indices)
    vocabulary = np.flatnonzero(counts)
    matrix = rows_of_terms(terms, rows)
    n_terms, matrix = np.diff(matrix.indptr), matrix[:, vocabulary]
    weights = 1 + np.log((1 + len(known)) / (1 + counts[vocabulary]))
    n_known_terms = np.diff(matrix.indptr)
    damping = np.sqrt(np.maximum(1, n_terms / most_terms))
    matrix.data = (weights[matrix.indices] / np.repeat(damping, n_known_terms)).astype(np.float32)
    return matrix, (n_terms - n_known_terms) * np.square((1 + np.log(1 + len(known))) / damping)


def _bins(table: ItemTable, name: str, known: Array) -> Terms:
    """Gives each number one term, which is its bin among the known items' numbers."""
    values = table.numbers[name][:, 0]
    filled = ~np.isnan(values)
    sample = values[known][filled[known]]
    edges = np.quantile(sample, np.arange(1, BINS) / BINS) if len(sample) else sample
    codes = np.searchsorted(edges, values[filled]).astype(np.int32)
    return Terms(np.append(0, np.cumsum(filled)), codes)


def _centred(vectors: Array, rows: Array, known: Array) -> Array:
    """Subtracts the known items' mean from the vectors of `rows`, and scales each to length 1.

    The mean is common to all items, so it does not tell them apart. A missing vector becomes zeros.
    """
    filled = np.asarray(~np.isnan(vectors).any(axis=1))
    sample = vectors[known[filled[known]]]
    mean = sample.sum(axis=0, dtype=np.float64) / max(1, len(sample))
    centred = vectors[rows] - mean.astype(np.float32)
    centred[(rows < 0) | ~filled[rows]] = 0
    norms = np.sqrt(np.einsum("if,if->i", centred, centred, dtype=np.float64))
    unit: Array = centred / np.where(norms > 0, norms, 1).astype(np.float32)[:, None]
    return unit
