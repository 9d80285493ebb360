"""Score models on a held-out part, and store the results."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from toccf_cli import atomic
from toccf_cli.config.schema import Config, EvaluateOptions
from toccf_cli.data.read.database import write_parquet
from toccf_cli.data.read.ranked_lists import read_lists
from toccf_cli.data.timeline import HeldOut
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.comparison import DIFFERENCE_COLUMNS, Comparison, difference_rows
from toccf_cli.evaluation.measures import Measured, measure
from toccf_cli.evaluation.metric_names import OF_ALL_LISTS, REPEAT_METRICS, optional_among
from toccf_cli.evaluation.metrics import judged_users
from toccf_cli.evaluation.outside import cut_to, from_outside
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.ruled_lists import thinned_for
from toccf_cli.models.registry import PAPER_EXPERIMENT, table_order
from toccf_cli.report.breakdowns import repeats_table
from toccf_cli.report.exports import write_lists, write_qrels, write_trec_run
from toccf_cli.report.result_tables import long_table, selection
from toccf_cli.report.table_formats import render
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
OUTSIDE_DEPTH = 100  # outside lists are stored this deep, so that later commands may raise K


def evaluate(
    dataset: Dataset, config: Config, models: Sequence[str] = (), depth: int = 0
) -> tuple[Comparison, list[result_store.Row]]:
    """The comparison, and its rows of metrics.csv. `depth` asks for longer lists, for a report."""
    dataset, options = under_rules(dataset, config.rules), config.evaluate
    k = max(*options.k, depth)
    models_names = {*PAPER_EXPERIMENT, *config.models, *saved_models(dataset)}
    for name in (name for name in options.lists if check_name(name, "list") in models_names):
        raise UsageError(f"--lists: {name!r} is the name of a toccf model; choose another.")
    task = dataset.task(options.on)
    given = [
        from_outside(name, *read_lists(path, config.rules.encoding), task, max(k, OUTSIDE_DEPTH))
        for name, path in options.lists.items()
    ]
    # A model may since have taken the name of stored lists.
    earlier = [r for r in stored_outside(dataset, options.on) if r.name not in models_names]
    outside = {r.name: r for r in [*earlier, *given]}
    if dataset.rules:
        outside = {
            name: replace(r, lists=thinned_for(dataset.rules, r.lists[0], task)[None])
            for name, r in outside.items()
        }
    named = dict.fromkeys([*models, *options.lists]) if models else outside
    ranked = [
        cut_to(lists, k, max(options.k))
        for name, lists in outside.items()
        if name in named or name == options.baseline
    ]
    own = [name for name in models if name not in outside] if models else None
    if options.baseline in outside:  # they may have a newer built-in model's name
        config = config.model_copy(
            update={"evaluate": options.model_copy(update={"baseline": None})}
        )
    ranked += rank_models(dataset, config, own, options.on, k)
    comparison = compare(dataset, ranked, options.on, options.k, options.baseline, options.names)
    blocks = [_block(measured, options.on, options.metric) for measured in comparison.models]
    with dataset.unchanged():
        for lists in given:
            store_outside(dataset, lists, options.on)
        result_store.store_metrics(dataset, blocks, options.raw)
        _write_details(dataset, options, comparison)
        for kind in ["lists"] * options.save_lists + ["trec"] * options.trec:
            write_stamps(dataset, kind + "-valid" * (options.on == "valid"), blocks)
    return comparison, result_store.flat_rows(dataset, blocks)


def shown_ks(options: EvaluateOptions) -> list[int]:
    """The cut-offs of a table: those that the user chose, else the paper's K = 5 alone."""
    chosen = "k" in options.model_fields_set or options.metric
    return sorted(set(options.k)) if chosen else [min(options.k)]


def tables_text(comparisons: Sequence[Comparison], options: EvaluateOptions) -> str:
    """What `evaluate` prints. LaTeX goes into a paper, so it holds only the table asked for."""
    form = options.format
    shown = selection(comparisons, options.group, options.metric, shown_ks(options))
    if options.layout == "wide":
        table = wide_table(comparisons, form, shown, options.gain_of)
    else:
        table = long_table(comparisons, form, shown)
    # A label refers to the number that only a caption gives.
    least = f"Results on {options.on}." if options.label and form == "latex" else ""
    tables = [
        replace(table, caption=options.caption or table.caption or least, label=options.label)
    ]
    if form != "latex" and not set(REPEAT_METRICS) <= set(shown.metrics):
        tables += filter(None, [repeats_table(comparisons, shown.groups, shown.ks[0])])
    return "\n\n".join(render(each, form).rstrip() for each in tables)


def compare(
    dataset: Dataset,
    ranked: Sequence[Ranked],
    on: HeldOut,
    k: Sequence[int],
    baseline: str | None,
    display_names: Mapping[str, str] | None = None,
) -> Comparison:
    task, ks = dataset.task(on), tuple(sorted(set(k)))
    in_order = sorted(ranked, key=lambda lists: table_order(lists.name, lists.kind))
    models = [measure(lists, task, ks) for lists in in_order]
    return Comparison(
        dataset.name,
        dataset.manifest,
        on,
        task,
        ks,
        models,
        baseline,
        display_names or {},
        str(dataset.rules),
    )


def significance_rows(
    dataset: Dataset, comparison: Comparison, asked: Sequence[str]
) -> list[result_store.Row]:
    context = {"dataset": dataset.name, "split": comparison.split}
    rules = result_store.rules_cell(dataset)
    return [context | row | rules for row in difference_rows(comparison, asked)]


def _block(measured: Measured, on: str, asked: Sequence[str]) -> result_store.Row:
    ranked = measured.ranked
    shared = {"params": ranked.params, "seeds": len(ranked.lists)}
    rows = [row._asdict() | shared for row in measured.rows(asked)]
    choice = {"params": ranked.params, "seeds": list(ranked.seeds)}
    return {"model": ranked.name, "kind": ranked.kind, "split": on, "fit": choice, "rows": rows}


def _write_details(dataset: Dataset, options: EvaluateOptions, comparison: Comparison) -> None:
    task, folder = comparison.task, dataset.results
    # Files from `valid` never take the place of those from `test`.
    suffix = "" if options.on == "test" else "-valid"
    differences = significance_rows(dataset, comparison, options.metric)
    text = result_store.csv_text(SIGNIFICANCE_COLUMNS, differences, options.raw)
    atomic.write_text(folder / f"significance{suffix}.csv", text)
    for measured in comparison.models:
        ranked = measured.ranked
        with atomic.replacing(folder / f"users{suffix}" / f"{ranked.name}.parquet") as scratch:
            write_parquet(scratch, _per_user_columns(measured, options.metric))
        lists = ranked.lists[:, :, : max(comparison.ks)]
        if options.save_lists:
            paths = _seed_paths(folder / f"lists{suffix}", f"{ranked.name}.csv", ranked.seeds)
            for path, layer in zip(paths, lists, strict=True):
                write_lists(path, layer, task, options.raw)
        if options.trec:
            paths = _seed_paths(folder / f"trec{suffix}", f"{ranked.name}.run", ranked.seeds)
            for path, layer in zip(paths, lists, strict=True):
                write_trec_run(path, ranked.name, layer, task)
    if dataset.rules:
        log.info("Results under these rules: %s", folder)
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


def _per_user_columns(measured: Measured, asked: Sequence[str]) -> list[dict[str, np.ndarray]]:
    task, columns = measured.task, dict(measured.per_user)
    for metric in (name for name in optional_among(asked) if name not in OF_ALL_LISTS):
        judged = judged_users(task, metric)
        for k in measured.ks:  # NaN is written as null
            columns[f"{metric}@{k}"] = np.where(judged, measured.user_values(metric, k), np.nan)
    return [
        {
            "user": task.truth.user_ids,
            "group": np.where(task.history_lengths > 0, "warm", "cold").astype(object),
            "seed": np.full(task.truth.n_users, seed),
            **{name: values[layer] for name, values in columns.items()},
        }
        for layer, seed in enumerate(measured.ranked.seeds or (0,))
    ]
