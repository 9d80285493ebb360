"""Scores models on a held-out part, and stores the results.

Outside lists are those that other tools made, which are scored beside toccf's own models.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from toccf_cli import atomic
from toccf_cli.config.schema import Config, EvaluateOptions
from toccf_cli.data.read.database import write_parquet
from toccf_cli.data.read.frames import Frame
from toccf_cli.data.read.ranked_lists import read_lists
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.constrained_ranking import apply_rules_to_lists
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.metrics import CATALOG_METRICS, METRICS, REPEAT_METRICS
from toccf_cli.evaluation.outside import cut_to, from_outside
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.summary import DIFFERENCE_COLUMNS, standard_first
from toccf_cli.models.registry import PAPER_EXPERIMENT, table_order
from toccf_cli.report.breakdowns import repeats_table, unseen_table
from toccf_cli.report.exports import write_lists, write_qrels, write_trec_run
from toccf_cli.report.long_table import long_table
from toccf_cli.report.table_formats import render
from toccf_cli.report.tables import selection
from toccf_cli.report.wide_table import wide_table
from toccf_cli.store import result_store
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.export_stamps import write_stamps
from toccf_cli.store.outside_lists import store_outside, stored_outside
from toccf_cli.store.saved_models import saved_models
from toccf_cli.store.workdir import check_name
from toccf_cli.workflows.list_rules import under_rules
from toccf_cli.workflows.model_lists import rank_models

log = logging.getLogger(__name__)

SIGNIFICANCE_COLUMNS = ("dataset", "split", *DIFFERENCE_COLUMNS)
OUTSIDE_DEPTH = 100  # other tools' lists are stored this deep, so that K can be raised later


def evaluate(
    dataset: Dataset,
    config: Config,
    models: Sequence[str] = (),
    depth: int = 0,
    frames: Mapping[str, Frame] | None = None,
) -> tuple[Evaluation, list[result_store.Row]]:
    """Scores the models, stores the results, and returns the evaluation and its metrics.csv rows.

    `depth` asks for lists longer than the largest K, which a report needs for its curves. `frames`
    holds other tools' lists by name, in addition to the files that the config names.
    """
    dataset, options = under_rules(dataset, config.rules, ks=config.evaluate.k), config.evaluate
    dataset.require_columns(options.metric, options.group)
    k = max(*options.k, depth)
    new_lists, outside = _outside_lists(dataset, config, k, frames or {})
    named = {*models, *(lists.name for lists in new_lists), options.baseline}
    ranked = [
        cut_to(lists, k, max(options.k))
        for name, lists in outside.items()
        if name in named or not (models or config.lists_models)
    ]
    fitted = [name for name in models if name not in outside] if models else None
    if options.baseline in outside:  # do not fit a built-in model that has the same name
        no_baseline = options.model_copy(update={"baseline": None})
        config = config.model_copy(update={"evaluate": no_baseline})
    ranked += rank_models(dataset, config, fitted, options.on, k)
    evaluation = Evaluation(
        dataset.name,
        dataset.manifest,
        options.on,
        dataset.task(options.on),
        sorted(ranked, key=lambda model: table_order(model.name, model.kind)),
        sorted(set(options.k)),
        options.metric,
        options.baseline,
        options.names,
        str(dataset.rules),
        published=options.published,
    )
    blocks = [_metrics_block(evaluation, model) for model in evaluation.models]
    with dataset.lock_if_unchanged():
        for lists in new_lists:
            store_outside(dataset, lists, options.on)
        result_store.store_metrics(dataset, blocks, options.raw)
        _write_details(dataset, options, evaluation)
        for kind in ["lists"] * options.save_lists + ["trec"] * options.trec:
            write_stamps(dataset, kind + "-valid" * (options.on == "valid"), blocks)
    return evaluation, result_store.flat_rows(dataset, blocks)


def _outside_lists(
    dataset: Dataset, config: Config, k: int, frames: Mapping[str, Frame]
) -> tuple[list[Ranked], dict[str, Ranked]]:
    """Returns other tools' lists: those given to this command, and all known ones by name.

    The second part includes stored lists, and has the list rules applied.
    """
    options, rules = config.evaluate, dataset.rules
    taken = {*PAPER_EXPERIMENT, *config.models, *saved_models(dataset)}
    sources: dict[str, str | Frame] = {**options.lists, **frames}
    for name in (name for name in sources if check_name(name, "list") in taken):
        raise UsageError(f"--lists: {name!r} is the name of a toccf model; choose another.")
    task = dataset.task(options.on)
    new_lists = [
        from_outside(name, *read_lists(source, config.rules.encoding), task, max(k, OUTSIDE_DEPTH))
        for name, source in sources.items()
    ]
    # Stored lists are ignored if a model has taken their name since.
    stored = [ranked for ranked in stored_outside(dataset, options.on) if ranked.name not in taken]
    known = stored + new_lists
    if rules:
        known = [
            replace(r, lists=apply_rules_to_lists(rules, r.lists[0], task)[None]) for r in known
        ]
    return new_lists, {ranked.name: ranked for ranked in known}


def shown_ks(options: EvaluateOptions) -> list[int]:
    """Returns the cut-offs of a table: all if the user set -k or --metric, else the smallest."""
    chosen = "k" in options.model_fields_set or options.metric
    return sorted(set(options.k)) if chosen else [min(options.k)]


def tables_text(evaluations: Sequence[Evaluation], options: EvaluateOptions) -> str:
    """Returns what `evaluate` prints. LaTeX is for a paper, so it has only the table asked for."""
    form = options.format
    summaries = [evaluation.summary for evaluation in evaluations]
    shown = selection(summaries, options.group, options.metric, shown_ks(options))
    if options.layout == "wide":
        table = wide_table(evaluations, form, shown, options.gain_of)
    else:
        table = long_table(evaluations, form, shown)
    # A LaTeX label refers to the table's number, and only a table with a caption has one.
    default_caption = f"Results on {options.on}." if options.label and form == "latex" else ""
    tables = [
        replace(
            table, caption=options.caption or table.caption or default_caption, label=options.label
        )
    ]
    if form != "latex" and not set(REPEAT_METRICS) <= set(shown.metrics):
        tables += filter(None, [repeats_table(evaluations, shown.groups, shown.ks[0])])
    if form != "latex" and not set(CATALOG_METRICS) <= set(shown.metrics):
        tables += filter(None, [unseen_table(evaluations, shown.ks[0])])
    return "\n\n".join(render(each, form).rstrip() for each in tables)


def significance_rows(dataset: Dataset, evaluation: Evaluation) -> list[result_store.Row]:
    """Returns the rows of significance.csv, which hold the paired tests between models."""
    context = {"dataset": dataset.name, "split": evaluation.split}
    rules = result_store.rules_cell(dataset)
    return [context | row | rules for row in standard_first(evaluation.summary.difference_rows())]


def _metrics_block(evaluation: Evaluation, model: Ranked) -> result_store.Row:
    """Returns one model's rows of metrics.csv, in the form in which they are stored."""
    shared = {"params": model.params, "seeds": len(model.lists)}
    return {
        "model": model.name,
        "kind": model.kind,
        "split": evaluation.split,
        "fit": {"params": model.params, "seeds": list(model.seeds)},
        "rows": [row | shared for row in standard_first(evaluation.summary.rows(model.name))],
    }


def _write_details(dataset: Dataset, options: EvaluateOptions, evaluation: Evaluation) -> None:
    """Writes the paired tests, each user's scores and, if asked, the lists and TREC files."""
    task, folder = evaluation.task, dataset.results
    # Files from `valid` never take the place of those from `test`.
    suffix = "" if options.on == "test" else "-valid"
    differences = significance_rows(dataset, evaluation)
    text = result_store.csv_text(SIGNIFICANCE_COLUMNS, differences, options.raw)
    atomic.write_text(folder / f"significance{suffix}.csv", text)
    for ranked in evaluation.models:
        with atomic.replacing(folder / f"users{suffix}" / f"{ranked.name}.parquet") as scratch:
            write_parquet(scratch, _per_user_columns(evaluation, ranked))
        lists_by_seed = ranked.lists[:, :, : max(evaluation.ks)]  # seeds x users x ranks
        if options.save_lists:
            paths = _seed_paths(folder / f"lists{suffix}", f"{ranked.name}.csv", ranked.seeds)
            for path, lists in zip(paths, lists_by_seed, strict=True):
                write_lists(path, lists, task, options.raw)
        if options.trec:
            paths = _seed_paths(folder / f"trec{suffix}", f"{ranked.name}.run", ranked.seeds)
            for path, lists in zip(paths, lists_by_seed, strict=True):
                write_trec_run(path, ranked.name, lists, task)
    if dataset.rules:
        log.info("Results under these rules: %s", folder)
    if options.save_lists:
        log.info("Lists: %s", folder / f"lists{suffix}")
    if options.trec:
        write_qrels(folder / f"trec{suffix}" / "qrels.txt", task)
        log.info("TREC runs and qrels: %s", folder / f"trec{suffix}")


def _seed_paths(folder: Path, name: str, seeds: Sequence[int]) -> list[Path]:
    """Returns a path for each seed, the first in `folder`, and deletes other seeds' files."""
    paths = [folder / name, *(folder / f"seed-{seed}" / name for seed in seeds[1:])]
    for earlier in {other / name for other in folder.glob("seed-*/")} - set(paths):
        earlier.unlink(missing_ok=True)
    return paths


def _per_user_columns(evaluation: Evaluation, model: Ranked) -> list[dict[str, np.ndarray]]:
    """Returns the columns of a model's Parquet file, for one seed after another."""
    task, results = evaluation.task, evaluation.results
    columns: dict[str, np.ndarray] = {}  # seeds x users, for each metric and K
    for metric in (METRICS[name] for name in results.metrics if METRICS[name].per_user):
        values, has_value = results.values(model.name, metric.name), metric.has_value(task)
        if not has_value.all():
            values = np.where(has_value, values, np.nan)  # which is written as null
        columns |= {f"{metric.name}@{k}": at_k for k, at_k in zip(results.ks, values, strict=True)}
    return [
        {
            "user": task.truth.user_ids,
            **({} if task.event_numbers is None else {"event": task.event_numbers}),
            "group": np.where(task.history_lengths > 0, "warm", "cold").astype(object),
            **({} if task.segments is None else {"segment": task.segments}),
            "seed": np.full(task.truth.n_users, seed),
            **{name: values[seed_index] for name, values in columns.items()},
        }
        for seed_index, seed in enumerate(model.seeds or (0,))
    ]
