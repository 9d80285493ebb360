"""Gather a data set's results for the HTML report."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from toccf_cli.data.options import flag
from toccf_cli.experiment import results
from toccf_cli.experiment.backtest import stored_folds
from toccf_cli.experiment.config import Config
from toccf_cli.experiment.evaluate import evaluate
from toccf_cli.experiment.saved import Fit, current_models
from toccf_cli.experiment.selection import KINDS, as_text
from toccf_cli.experiment.workdir import Dataset
from toccf_cli.report.comparison import Comparison
from toccf_cli.report.html import Section, write_report

CURVE_DEPTH = 15


def report(
    datasets: Sequence[Dataset], config: Config, models: Sequence[str] = (), out: Path | None = None
) -> tuple[Path, list[Comparison], list[results.Row]]:
    """Scores the saved fits first, so that the report and metrics.csv always agree."""
    sections, rows = [], []
    for dataset in datasets:
        comparison, own_rows = evaluate(dataset, config, models, CURVE_DEPTH)
        rows += own_rows
        names = {measured.ranked.name for measured in comparison.models}
        fits = [model.fit for name, model in current_models(dataset).items() if name in names]
        tuned = {fit.name for fit in fits if fit.search}
        blocks = [b for b in results.read_blocks(dataset, "tuning") if b["model"] in tuned]
        commands = _commands(dataset, fits, config, models)
        folds = stored_folds(dataset, config)
        sections.append(Section(comparison, results.flat_rows(dataset, blocks), commands, folds))
    path = out or datasets[0].results / "report.html"
    write_report(path, sections)
    return path, [section.comparison for section in sections], rows


def _commands(
    dataset: Dataset, fits: Sequence[Fit], config: Config, models: Sequence[str]
) -> list[str]:
    given = dataset.manifest.options.model_dump(exclude_defaults=True)
    prepare = ["prepare", given.pop("name")]
    for key, value in given.items():
        for each in value if isinstance(value, list) else [value]:
            prepare += [flag(key)] if each is True else [flag(key), str(each)]
    options = config.evaluate
    final = ["report", "-d", dataset.name, "-k", ",".join(map(str, options.k)), "--on", options.on]
    final += [word for name in models for word in ("-m", name)]
    final += ["--baseline", options.baseline] if options.baseline else []
    lines = [prepare, *(_fit_command(dataset, fit) for fit in fits), final]
    return [shlex.join(["toccf", *line]) for line in lines]


def _fit_command(dataset: Dataset, fit: Fit) -> list[str]:
    """The search itself where flags can say it, else the fit's own recorded config."""
    if fit.name != fit.kind or fit.kind == "blend" or fit.search.get("method") == "tpe":
        return ["train", "-c", f"toccf-work/{dataset.name}/models/{fit.name}/config.yaml"]
    words = ["tune" if fit.grid else "train", "-d", dataset.name, "-m", fit.name]
    for axis, values in fit.grid.items():
        words += ["--values", f"{axis}={','.join(map(as_text, values))}"]
    changed = KINDS[fit.kind](**fit.params).model_dump(exclude_defaults=True)
    for key, value in changed.items():
        if key not in fit.grid and not _implied(fit, key):
            words += ["--set", f"{key}={as_text(value)}"]
    if fit.grid and fit.search["metric"] != "ndcg@5":
        words += ["--metric", fit.search["metric"]]
    words += ["--seed", str(fit.seeds[0])] if fit.seeds[0] else []
    return words + (["--seeds", str(len(fit.seeds))] if len(fit.seeds) > 1 else [])


def _implied(fit: Fit, key: str) -> bool:
    """Whether the other parameters give this one its value, as a decay gives a scale."""
    others = {name: value for name, value in fit.params.items() if name != key}
    return bool(getattr(KINDS[fit.kind](**others), key) == fit.params[key])
