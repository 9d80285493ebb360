"""Writes the shell commands that reproduce a report in an empty folder."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from toccf_cli.config.model_specs import experiment_models
from toccf_cli.config.schema import Config
from toccf_cli.data.options import flag
from toccf_cli.evaluation.backtest import Backtest
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.metrics import METRICS, with_standard
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.plugins.references import IN_PYTHON, is_reference, relative_reference
from toccf_cli.models.registry import MODELS, algorithm_of
from toccf_cli.models.settings import as_text
from toccf_cli.store.backtests import Invocation
from toccf_cli.store.choices import Choice
from toccf_cli.store.metric_records import as_typed

CONFIG_FILE = "reproduce.yaml"  # holds the settings that have no flag


def commands(
    evaluation: Evaluation,
    saved: Mapping[str, Choice],
    config: Config,
    backtests: Sequence[tuple[Backtest, Invocation]],
) -> list[str]:
    """Returns the shell lines that make a data set's part of the report from scratch.

    `saved` has the choices of the models that have a saved fit, by name.
    """
    dataset = ["-d", evaluation.dataset]
    lines = [_line(_prepare_words(evaluation))]
    report = ["report", *dataset]
    for ranked in evaluation.models:
        name = ranked.name
        if ranked.kind == "lists":  # another tool's lists
            report += ["--lists", f"{name}={config.evaluate.lists.get(name, 'FILE')}"]
        elif name in saved:
            lines += _fit_commands(saved[name], dataset)
        elif name in config.models or config.tune.model_fields_set - {"workers", "scheduler"}:
            # This model has no saved fit, and without the config `report` would fit it differently.
            lines += _fit_commands(
                Choice(name, ranked.kind, ranked.params, [*ranked.seeds] or [0]), dataset
            )
    rules = config.rules.model_dump(exclude_defaults=True)
    for backtest, invocation in backtests:
        same_rules = backtest.rules == evaluation.rules
        lines += _backtest_commands(backtest, invocation, dataset, rules if same_rules else {})

    fitted = [model.name for model in evaluation.models if model.kind != "lists"]
    quick_defaults = {
        name for name in experiment_models({}, evaluation.manifest) if MODELS[name].quick
    }
    if set(fitted) != {*quick_defaults, *saved}:
        report += _repeat_flag("-m", [model.name for model in evaluation.models])
    options = config.evaluate
    report += ["-k", ",".join(map(str, options.k))] if "k" in options.model_fields_set else []
    report += ["--on", options.on] if options.on != "test" else []
    report += ["--baseline", options.baseline] if options.baseline else []
    codes = [(name, METRICS[name].code) for name in options.metric]
    metrics = [relative_reference(code.reference) if code else name for name, code in codes]
    report += ["--metric", ",".join(metrics)] if metrics else []
    report += _repeat_flag("--names", [f"{name}={text}" for name, text in options.names.items()])
    searched = {axis for model in evaluation.models for axis in model.tuned}
    report += _repeat_flag("--curve", [axis for axis in config.report.curve if axis in searched])
    report += ["--untitled"] * config.report.untitled
    report += _rule_flags(rules)
    if entries := _plugin_entries(saved):
        if "-m" not in report:
            report += _repeat_flag("-m", [model.name for model in evaluation.models])
        code_notes = dict.fromkeys(_code_note(entry["kind"]) for entry in entries.values())
        return [*code_notes, *lines, *_with_config(report, {"models": entries})]
    return [*lines, _line(report)]


def _plugin_entries(saved: Mapping[str, Choice]) -> dict[str, dict[str, str]]:
    """Returns a config's `models` that names the code of each user's model, so that it may run."""
    named = {name: choice.kind for name, choice in saved.items() if is_reference(choice.kind)}
    kinds = {
        kind for choice in saved.values() for kind in choice.setting().kinds if is_reference(kind)
    }
    named |= {f"part-{n}": kind for n, kind in enumerate(sorted(kinds - {*named.values()}))}
    return {name: {"kind": kind} for name, kind in named.items()}


def _code_note(kind: str) -> str:
    """Returns a shell comment that says which code a user's own model needs."""
    if kind.startswith(IN_PYTHON):
        return f"# {kind} was defined in Python; write its FILE.py:NAME in its place below."
    return f"# This needs the code of {relative_reference(kind)}."


def _rule_flags(rules: Mapping[str, Any]) -> list[str]:
    return [
        word
        for key, value in rules.items()
        if key != "title_column"
        for word in _repeat_flag(flag(key), value if isinstance(value, list) else [str(value)])
    ]


def _prepare_words(evaluation: Evaluation) -> list[str]:
    options = evaluation.manifest.options.model_dump(exclude_defaults=True)
    words = ["prepare", options.pop("name")]
    for key, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            words += [flag(key)] if each is True else [flag(key), str(each)]
    return words


def _fit_commands(choice: Choice, dataset: list[str]) -> list[str]:
    """Returns the commands that fit one model. `dataset` is the -d flag with its value.

    A grid search by `tune` is repeated; any other search is replaced by what it chose.
    """
    params = choice.setting().params
    composite = isinstance(params, CompositeParams)
    searched = bool(choice.grid) and not composite and choice.search["method"] == "grid"
    searched &= choice.search.get("command") != "backtest"  # which tunes on periods of its own
    grid = choice.grid if searched else {}
    changed = params.model_dump(exclude_defaults=True)
    fixed = {
        k: v for k, v in changed.items() if k not in grid and not _implied(choice.kind, changed, k)
    }
    algorithm = algorithm_of(choice.kind)
    if searched and algorithm.patience and algorithm.epochs and algorithm.epochs not in grid:
        fixed[algorithm.epochs] = choice.params[algorithm.epochs]  # or else it would stop early
    words = ["tune" if searched else "train", *dataset, "-m", choice.name]
    words += _value_flags(grid)
    if searched and choice.search["metric"] != "ndcg@5":
        words += ["--metric", as_typed(choice.search["metric"], choice.metric_record)]
    if searched and "periods" in choice.search:
        words += ["--periods", str(choice.search["periods"])]
    words += ["--seed", str(choice.seeds[0])] if choice.seeds[0] else []
    words += ["--seeds", str(len(choice.seeds))] if len(choice.seeds) > 1 else []
    if choice.name != choice.kind or composite:
        return _with_config(words, {"models": {choice.name: {"kind": choice.kind, **fixed}}})
    return [_line(words + _set_flags(fixed))]


def _implied(kind: str, changed: Mapping[str, Any], key: str) -> bool:
    """Tells whether the other parameters already imply the value of `key`.

    For example, setting a decay also sets its scale.
    """
    others = {name: value for name, value in changed.items() if name != key}
    return bool(
        not is_reference(kind)
        and algorithm_of(kind).params(**others).model_dump()[key] == changed[key]
    )


def _backtest_commands(
    backtest: Backtest, invocation: Invocation, dataset: list[str], report_rules: Mapping[str, Any]
) -> list[str]:
    """Returns the commands that repeat a backtest.

    `dataset` is the -d flag with its value. Any `report_rules` replace the recorded list rules.
    """
    settings, request, summary = dict(invocation.config), invocation.request, backtest.summary
    recorded_rules = settings.pop("rules", {})
    rules = _rule_flags(report_rules or recorded_rules)
    if backtest.rules and not rules:
        return [f"# The backtest under {backtest.rules} did not record its flags."]
    words = ["backtest", *dataset, *(f"{flag(key)}={v}" for key, v in invocation.cuts.items())]
    words += ["-k", ",".join(map(str, summary.ks)), *_repeat_flag("-m", request["models"]), *rules]
    asked = [name for name in summary.metrics if name not in with_standard()]
    words += _repeat_flag(
        "--metric", [as_typed(n, request.get("metric_record", {})) for n in asked]
    )
    words += ["--grid", ",".join(request["grid"])] if request["grid"] else []
    words += _value_flags(request["values"]) + _set_flags(request["set"])
    for key in ("seed", "seeds"):
        words += [flag(key), str(settings.pop(key))] if key in settings else []
    return _with_config(words, settings) if settings else [_line(words)]


def _value_flags(grid: Mapping[str, list[Any]]) -> list[str]:
    """Returns a --values flag for each axis of a grid."""
    axes = [f"{axis}={','.join(map(as_text, values))}" for axis, values in grid.items()]
    return _repeat_flag("--values", axes)


def _set_flags(params: Mapping[str, Any]) -> list[str]:
    return _repeat_flag("--set", [f"{key}={as_text(value)}" for key, value in params.items()])


def _repeat_flag(name: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (name, value)]


def _with_config(words: list[str], settings: Mapping[str, Any]) -> list[str]:
    """Returns two shell lines: one writes `settings` to a config file, and one runs with it."""
    text = shlex.quote(json.dumps(_portable(settings), ensure_ascii=False))
    return [f"printf %s {text} > {CONFIG_FILE}", _line([*words, "-c", CONFIG_FILE])]


def _portable(value: Any) -> Any:
    """Makes the paths of plugins relative to the current folder, throughout a nested value."""
    if isinstance(value, Mapping):
        return {key: _portable(element) for key, element in value.items()}
    if isinstance(value, list):
        return [_portable(element) for element in value]
    return relative_reference(value) if isinstance(value, str) and ".py:" in value else value


def _line(words: list[str]) -> str:
    return shlex.join(["toccf", *words])
