"""The manual's examples, and what the tests of plugins share."""

import re
from pathlib import Path

from commands import ROOT

from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.user_metrics import METRIC_PLUGINS
from toccf_cli.models.plugins import custom_scorer, loader, registry

PAGE = (ROOT / "docs" / "own-model.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


RECENT, FOLLOWS = blocks("python")
# The least that a model can declare.
BARE = RECENT[: RECENT.index("MODEL =")] + "MODEL = toccf.define_model(Params, fit)\n"
TELLTALE = "\nopen(__file__ + '.ran', 'w').close()\n"


def forget_plugins():
    """As a new process would have."""
    for kind in list(registry.PLUGINS):
        model, _ = registry.PLUGINS.pop(kind)
        custom_scorer.CLASSES.pop(model.source, None)
    while METRIC_PLUGINS:
        del METRICS[METRIC_PLUGINS.popitem()[0]]
    loader._loaded.clear()
    registry._is_installed.cache_clear()


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def ndcg(toccf, flags=""):
    """Each evaluated model's NDCG@5."""
    rows = toccf.rows(f"evaluate --format csv {flags}")
    wanted = [r for r in rows if (r["group"], r["metric"], r["k"]) == ("all", "ndcg", "5")]
    return {row["model"]: float(row["value"]) for row in wanted}
