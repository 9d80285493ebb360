"""The shell commands that reproduce a report in an empty folder."""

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

CONFIG_FILE = "reproduce.yaml"  # for what flags cannot say


def commands(
    evaluation: Evaluation,
    saved: Mapping[str, Choice],
    config: Config,
    backtests: Sequence[tuple[Backtest, Invocation]],
) -> list[str]:
    """Returns the shell lines that make a data set's part of the report from scratch."""
    dataset = ["-d", evaluation.dataset]
    lines = [_line(_prepare(evaluation))]
    final = ["report", *dataset]
    for ranked in evaluation.models:
        name = ranked.name
        if ranked.kind == "lists":
            final += ["--lists", f"{name}={config.evaluate.lists.get(name, 'FILE')}"]
        elif name in saved:
            lines += _fit(saved[name], dataset)
        elif name in config.models or config.tune.model_fields_set - {"workers", "scheduler"}:
            # Fitted on the spot, but not as a report without the config would fit it.
            lines += _fit(Choice(name, ranked.kind, ranked.params, [*ranked.seeds] or [0]), dataset)
    rules = config.rules.model_dump(exclude_defaults=True)
    for backtest, invocation in backtests:
        same_rules = backtest.rules == evaluation.rules
        lines += _backtest(backtest, invocation, dataset, rules if same_rules else {})

    fitted = [model.name for model in evaluation.models if model.kind != "lists"]
    unasked = {name for name in experiment_models({}, evaluation.manifest) if MODELS[name].quick}
    if set(fitted) != {*unasked, *saved}:
        final += _repeated("-m", [model.name for model in evaluation.models])
    options = config.evaluate
    final += ["-k", ",".join(map(str, options.k))] if "k" in options.model_fields_set else []
    final += ["--on", options.on] if options.on != "test" else []
    final += ["--baseline", options.baseline] if options.baseline else []
    codes = [(name, METRICS[name].code) for name in options.metric]
    metrics = [relative_reference(code.reference) if code else name for name, code in codes]
    final += ["--metric", ",".join(metrics)] if metrics else []
    final += _repeated("--names", [f"{name}={text}" for name, text in options.names.items()])
    searched = {axis for model in evaluation.models for axis in model.tuned}
    final += _repeated("--curve", [axis for axis in config.report.curve if axis in searched])
    final += ["--untitled"] * config.report.untitled
    final += _rule_flags(rules)
    if entries := _plugin_entries(saved):
        if "-m" not in final:
            final += _repeated("-m", [model.name for model in evaluation.models])
        needs = dict.fromkeys(_need(entry["kind"]) for entry in entries.values())
        return [*needs, *lines, *_with_config(final, {"models": entries})]
    return [*lines, _line(final)]


def _plugin_entries(saved: Mapping[str, Choice]) -> dict[str, dict[str, str]]:
    """Returns a config's `models` that names the code of every plugin, so that it may run."""
    named = {name: choice.kind for name, choice in saved.items() if is_reference(choice.kind)}
    kinds = {
        kind for choice in saved.values() for kind in choice.setting().kinds if is_reference(kind)
    }
    named |= {f"part-{n}": kind for n, kind in enumerate(sorted(kinds - {*named.values()}))}
    return {name: {"kind": kind} for name, kind in named.items()}


def _need(kind: str) -> str:
    if kind.startswith(IN_PYTHON):
        return f"# {kind} was defined in Python; write its FILE.py:NAME in its place below."
    return f"# This needs the code of {relative_reference(kind)}."


def _rule_flags(rules: Mapping[str, Any]) -> list[str]:
    return [
        word
        for key, value in rules.items()
        if key != "title_column"
        for word in _repeated(flag(key), value if isinstance(value, list) else [str(value)])
    ]


def _prepare(evaluation: Evaluation) -> list[str]:
    given = evaluation.manifest.options.model_dump(exclude_defaults=True)
    words = ["prepare", given.pop("name")]
    for key, value in given.items():
        for each in value if isinstance(value, list) else [value]:
            words += [flag(key)] if each is True else [flag(key), str(each)]
    return words


def _fit(choice: Choice, dataset: list[str]) -> list[str]:
    """Returns the commands that fit one model.

    A grid search is repeated; any other search is replaced by what it chose.
    """
    params = choice.setting().params
    composite = isinstance(params, CompositeParams)
    searched = bool(choice.grid) and not composite and choice.search["method"] == "grid"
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
    words += ["--seed", str(choice.seeds[0])] if choice.seeds[0] else []
    words += ["--seeds", str(len(choice.seeds))] if len(choice.seeds) > 1 else []
    if choice.name != choice.kind or composite:
        return _with_config(words, {"models": {choice.name: {"kind": choice.kind, **fixed}}})
    return [_line(words + _set_flags(fixed))]


def _implied(kind: str, changed: Mapping[str, Any], key: str) -> bool:
    """Tells whether the other parameters give this one its value, as a decay gives a scale."""
    others = {name: value for name, value in changed.items() if name != key}
    return bool(
        not is_reference(kind)
        and algorithm_of(kind).params(**others).model_dump()[key] == changed[key]
    )


def _backtest(
    backtest: Backtest, invocation: Invocation, dataset: list[str], report_rules: Mapping[str, Any]
) -> list[str]:
    settings, request, summary = dict(invocation.config), invocation.request, backtest.summary
    recorded_rules = settings.pop("rules", {})
    rules = _rule_flags(report_rules or recorded_rules)
    if backtest.rules and not rules:
        return [f"# The backtest under {backtest.rules} did not record its flags."]
    words = ["backtest", *dataset, *(f"{flag(key)}={v}" for key, v in invocation.cuts.items())]
    words += ["-k", ",".join(map(str, summary.ks)), *_repeated("-m", request["models"]), *rules]
    asked = [name for name in summary.metrics if name not in with_standard()]
    words += _repeated("--metric", [as_typed(n, request.get("metric_record", {})) for n in asked])
    words += ["--grid", ",".join(request["grid"])] if request["grid"] else []
    words += _value_flags(request["values"]) + _set_flags(request["set"])
    for key in ("seed", "seeds"):
        words += [flag(key), str(settings.pop(key))] if key in settings else []
    return _with_config(words, settings) if settings else [_line(words)]


def _value_flags(grid: Mapping[str, list[Any]]) -> list[str]:
    axes = [f"{axis}={','.join(map(as_text, values))}" for axis, values in grid.items()]
    return _repeated("--values", axes)


def _set_flags(params: Mapping[str, Any]) -> list[str]:
    return _repeated("--set", [f"{key}={as_text(value)}" for key, value in params.items()])


def _repeated(name: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (name, value)]


def _with_config(words: list[str], settings: Mapping[str, Any]) -> list[str]:
    text = shlex.quote(json.dumps(_portable(settings), ensure_ascii=False))
    return [f"printf %s {text} > {CONFIG_FILE}", _line([*words, "-c", CONFIG_FILE])]


def _portable(value: Any) -> Any:
    """Names the files of plugins from the current folder, and not in full."""
    if isinstance(value, Mapping):
        return {key: _portable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_portable(each) for each in value]
    return relative_reference(value) if isinstance(value, str) and ".py:" in value else value


def _line(words: list[str]) -> str:
    return shlex.join(["toccf", *words])
