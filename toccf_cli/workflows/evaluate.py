"""Score models on a held-out part, and store the results."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toccf_cli import atomic
from toccf_cli.config.choices import table_order
from toccf_cli.config.schema import Config, EvaluateOptions
from toccf_cli.data.read.side_files import write_parquet
from toccf_cli.evaluation.comparison import DIFFERENCE_COLUMNS, Comparison, difference_rows
from toccf_cli.evaluation.measures import Measured, measure
from toccf_cli.evaluation.outside import cut_to
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.report.exports import write_lists, write_qrels, write_trec_run
from toccf_cli.store import result_store as results
from toccf_cli.store.workdir import Dataset
from toccf_cli.workflows import model_lists as scoring

log = logging.getLogger(__name__)


def evaluate(
    dataset: Dataset, config: Config, models: Sequence[str] = (), depth: int = 0
) -> tuple[Comparison, list[results.Row]]:
    """The comparison, and its rows of metrics.csv. `depth` asks for longer lists, for a report."""
    options = config.evaluate
    k = max(*options.k, depth)
    given = [scoring.read_outside(dataset, config, name, k) for name in options.lists]
    outside = {r.name: r for r in [*scoring.stored_outside(dataset, config), *given]}
    named = dict.fromkeys([*models, *options.lists]) if models else outside
    ranked = [
        cut_to(lists, k, max(options.k))
        for name, lists in outside.items()
        if name in named or name == options.baseline
    ]
    own = [name for name in models if name not in outside] if models else None
    ranked += scoring.rank_models(dataset, config, own, k)
    comparison = compare(dataset, config, ranked)
    blocks = [_block(measured, options.on) for measured in comparison.models]
    with dataset.unchanged():
        for lists in given:
            scoring.store_outside(dataset, lists, options.on)
        results.store_metrics(dataset, blocks, options.raw)
        _write_details(dataset, config, comparison)
    return comparison, results.flat_rows(dataset, blocks)


def shown_ks(options: EvaluateOptions) -> list[int]:
    """The cut-offs of a table: those that the user chose, else the paper's K = 5 alone."""
    chosen = "k" in options.model_fields_set or options.metric
    return sorted(set(options.k)) if chosen else [min(options.k)]


def compare(dataset: Dataset, config: Config, ranked: Sequence[Ranked]) -> Comparison:
    options = config.evaluate
    task, ks = dataset.task(options.on), tuple(sorted(set(options.k)))
    in_order = sorted(ranked, key=lambda lists: table_order(lists.name, lists.kind))
    models = [measure(lists, task, ks) for lists in in_order]
    return Comparison(
        dataset.name, dataset.manifest, options.on, task, ks, models, options.baseline
    )


def _block(measured: Measured, on: str) -> results.Row:
    ranked = measured.ranked
    shared = {"params": ranked.params, "seeds": len(ranked.lists)}
    rows = [row._asdict() | shared for row in measured.rows()]
    fit = {"params": ranked.params, "seeds": list(ranked.seeds)}
    return {"model": ranked.name, "kind": ranked.kind, "split": on, "fit": fit, "rows": rows}


def _write_details(dataset: Dataset, config: Config, comparison: Comparison) -> None:
    options, task, folder = config.evaluate, comparison.task, dataset.results
    # Files from `valid` never take the place of those from `test`.
    suffix = "" if options.on == "test" else "-valid"
    context = {"dataset": dataset.name, "split": options.on}
    differences = [context | row for row in difference_rows(comparison)]
    text = results.csv_text((*context, *DIFFERENCE_COLUMNS), differences, options.raw)
    atomic.write_text(folder / f"significance{suffix}.csv", text)
    for measured in comparison.models:
        ranked = measured.ranked
        with atomic.replacing(folder / f"users{suffix}" / f"{ranked.name}.parquet") as scratch:
            write_parquet(scratch, _per_user_columns(measured, comparison))
        lists = ranked.lists[:, :, : max(comparison.ks)]
        if options.save_lists:
            paths = _seed_paths(folder / f"lists{suffix}", f"{ranked.name}.csv", ranked.seeds)
            for path, layer in zip(paths, lists, strict=True):
                write_lists(path, layer, task, options.raw)
        if options.trec:
            paths = _seed_paths(folder / f"trec{suffix}", f"{ranked.name}.run", ranked.seeds)
            for path, layer in zip(paths, lists, strict=True):
                write_trec_run(path, ranked.name, layer, task)
    if options.save_lists:
        log.info("Lists: %s", folder / f"lists{suffix}")
    if options.trec:
        write_qrels(folder / f"trec{suffix}" / "qrels.txt", task)
        log.info("TREC runs and qrels: %s", folder / f"trec{suffix}")


def _seed_paths(folder: Path, name: str, seeds: Sequence[int]) -> list[Path]:
    """A file for each seed, the first in `folder` itself. Those of earlier fits' seeds go."""
    paths = [folder / name, *(folder / f"seed-{seed}" / name for seed in seeds[1:])]
    for earlier in {other / name for other in folder.glob("seed-*/")} - set(paths):
        earlier.unlink(missing_ok=True)
    return paths


def _per_user_columns(measured: Measured, comparison: Comparison) -> list[dict[str, np.ndarray]]:
    task = comparison.task
    return [
        {
            "user": task.truth.user_ids,
            "group": np.where(task.history_lengths > 0, "warm", "cold").astype(object),
            "seed": np.full(task.truth.n_users, seed),
            **{name: values[layer] for name, values in measured.per_user.items()},
        }
        for layer, seed in enumerate(measured.ranked.seeds or (0,))
    ]
