"""Makes the rows that `toccf similar` writes, for one item or in blocks for every item.

An unseen item is in the table of items but has no event, so it is compared by its content.
Quotas are the list rules, as arrays over the items.
"""

import logging
from collections.abc import Iterator

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.constrained_ranking import filter_rankings
from toccf_cli.evaluation.quotas import Quotas
from toccf_cli.evaluation.similar_items import SimilarItems
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.together import Together
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recipients import nearest_id
from toccf_cli.serving.recommender import BLOCK_ROWS, Query, Recommender

log = logging.getLogger(__name__)

BLOCK_ITEMS = 4096  # the most items whose similar items are ranked at once
NO_PAIRS = "If the lines of an order differ in time, name its column with `prepare --order`."


def similar_to(model: Recommender, item: str, query: Query, together: bool = False) -> Columns:
    """Returns the rows of the items most similar to `item`, leaving out those of similarity 0.

    With `together`, items are similar if they share orders, and the model is not used.
    """
    name = "The log" if together else model.choice.name
    if item not in model.item_index:
        raise ToccfError(
            f"{name} has no item {item!r}; the nearest ID is "
            f"{nearest_id(item, model.train.candidate_ids)!r}."
        )
    code = model.item_index[item]
    scorer = model.together if together else model.scorer
    if not together and code >= model.train.n_seen:
        scorer = model.by_content
    elif not together and code >= model.n_scored:
        raise ToccfError(
            f"{name} knows nothing of {item!r}, which is the item of no target; "
            "choose a model that reads signals, such as ease with signal_weight=0.3."
        )
    rows = _one_item(model, scorer, code, query, _quotas(model, query))
    if not len(rows["rank"]):
        remedy = f" {NO_PAIRS}" * (together and not _has_pairs(model.together))
        log.warning("%s links %r to none of the items on offer.%s", name, item, remedy)
    return rows


def similar_to_all(model: Recommender, query: Query, together: bool = False) -> Iterator[Columns]:
    """Checks the query at once, and returns an iterator over blocks of every item's similar items.

    The items come in the order of their IDs, except that those without events come last.
    `together` is as in `similar_to`.
    """
    quotas, ids = _quotas(model, query), model.train.candidate_ids
    # A group is a scorer, the number of items that it covers, and the items that it serves.
    if together:
        groups: list[tuple[Scorer, int, range]] = [(model.together, len(ids), range(len(ids)))]
        if not _has_pairs(model.together):
            log.warning("No order has two items. %s", NO_PAIRS)
    else:
        _similarities(model, model.scorer, 0)  # fails early if the model has no item similarity
        groups = [(model.scorer, model.n_scored, range(min(model.n_scored, model.train.n_seen)))]
        if unseen := range(model.train.n_seen, len(ids)):
            groups.append((model.by_content, len(ids), unseen))

    def blocks() -> Iterator[Columns]:
        k = min(query.k, quotas.longest)
        for scorer, n_covered, codes in groups:
            ranking = SimilarItems(scorer, n_covered, model.threads)
            items = np.array(sorted(codes, key=ids.tolist().__getitem__), np.int32)
            if quotas.reserved or quotas.only_unseen:  # these need each item's whole ranking
                yield from (_one_item(model, scorer, item, query, quotas) for item in items)
                continue
            for part in even_slices(len(items), max(1, min(BLOCK_ITEMS, BLOCK_ROWS // k))):
                yield _columns(model, items[part], *ranking.best(items[part], k, quotas), query)

    return blocks()


def _has_pairs(together: Together) -> bool:
    """Tells whether any order has more than one item."""
    return bool(together.orders.nnz > together.orders.shape[0])


def _quotas(model: Recommender, query: Query) -> Quotas:
    query.rules.check_room(query.k)
    if any(item_list.by_user for item_list in query.rules.item_lists.values()):
        raise ToccfError(
            "Similar items are the same for every user, so --allow and --deny cannot name "
            "users here; remove the user column."
        )
    return model.quotas(query.rules)


def _similarities(model: Recommender, scorer: Scorer, item: int) -> Array:
    scores = scorer.similarities(item)
    if scores is None:
        raise ToccfError(
            f"{model.choice.name} has no item similarity; choose a model such as tsl or ease, or "
            "add --together."
        )
    return scores


def _one_item(
    model: Recommender, scorer: Scorer, item: int, query: Query, quotas: Quotas
) -> Columns:
    """Returns the rows for one item, by ranking every item and then applying the rules."""
    scores = _similarities(model, scorer, item)
    candidates = scores != 0
    candidates[item] = False
    order = np.argsort(-scores, kind="stable")
    ranking, k = order[candidates[order]], min(query.k, len(scores))
    if quotas.reserved or quotas.only_unseen:
        ranking, scores = _with_unseen(model, item, ranking, scores, quotas)
    best = filter_rankings(quotas, ranking[None], [], k)
    return _columns(model, np.array([item]), best, scores[best], query)


def _with_unseen(
    model: Recommender, item: int, ranking: Array, scores: Array, quotas: Quotas
) -> tuple[Array, Array]:
    """Extends an item's similar items by the unseen ones that the rules ask for.

    `quotas.reserved` holds the rules of --at-least. It returns the longer ranking and scores.
    """
    if len(scores) == quotas.n_items or model.train.catalog is None:
        return ranking, scores
    by_content = model.by_content.similarities(item)
    wanted = np.any([quota.items for quota in quotas.reserved], axis=0) | quotas.only_unseen
    unseen = np.flatnonzero(wanted & (by_content > 0))
    unseen = unseen[unseen >= max(len(scores), model.train.n_seen)]
    ranking = np.append(ranking, unseen[np.argsort(-by_content[unseen], kind="stable")])
    return ranking, np.append(scores, by_content[len(scores) :])


def _columns(
    model: Recommender, items: Array, lists: Array, scores: Array, query: Query
) -> Columns:
    """Returns the output rows for `items`. `lists` has a row for each, padded with -1."""
    listed, ids = lists >= 0, model.train.candidate_ids
    columns = {
        "item": np.repeat(ids[items], listed.sum(axis=1)),
        "rank": np.cumsum(listed, axis=1)[listed],
        "similar": ids[lists[listed]],
        "score": scores[listed].astype(np.float32),
    }
    if query.titles is not None:
        columns["title"] = query.titles[lists[listed]]
    return columns
