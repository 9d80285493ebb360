"""Find the model to recommend with, and read what is asked of it."""

import logging
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from toccf_cli.config.model_specs import find_spec, is_defined, typed_name
from toccf_cli.config.schema import Config, RuleOptions
from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.manifest import iso
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.side_tables import Source
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.workers import core_count
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recommender import COLD_USER, Query, Recommender
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.prepared_data import read_manifest
from toccf_cli.store.saved_models import MANIFEST, Choice, SavedModel, saved_models
from toccf_cli.store.workdir import LOCK, locked
from toccf_cli.workflows.datasets import open_dataset
from toccf_cli.workflows.given_ids import (
    History,
    Ids,
    Items,
    Titles,
    as_known,
    given_history,
    given_items,
    given_titles,
)
from toccf_cli.workflows.list_rules import note_idle_rules, read_rules, without_catalog
from toccf_cli.workflows.served_rules import remember_catalog

log = logging.getLogger(__name__)

FITTED_ON = {
    "everything": "the final model, fitted on {}",
    "refit": "the evaluated model, fitted on train and valid; `train --final` adds the rest",
    "train": "the evaluated model, fitted on train only; `train --final` adds the rest",
}


def open_recommender(config: Config, datasets: Sequence[str], model: str | None) -> Recommender:
    """`model` is a name in the work directory or, with a slash in it, a saved model's folder."""
    if model is not None and Path(model).name != model:
        return _from_folder(Path(model), config)
    try:
        return _from_workdir(open_dataset(config, datasets), config, model)
    except ToccfError as error:
        if model and (Path(model) / MANIFEST).exists():
            raise UsageError(f"{error} For the folder {model}, write ./{model}.") from None
        raise


def _from_folder(folder: Path, config: Config) -> Recommender:
    owner = folder.resolve().parent.parent  # if that is a data set, its models may be replaced
    with locked(owner) if (owner / LOCK).exists() else nullcontext():
        if not (folder / MANIFEST).exists():
            raise ToccfError(f"{folder} has no {MANIFEST}; give the folder of a saved model.")
        return _load(SavedModel.open(folder), config)


def _from_workdir(dataset: Dataset, config: Config, model: str | None) -> Recommender:
    with locked(dataset.folder):
        # A refresh may have ended since it was opened.
        dataset = Dataset(dataset.name, dataset.folder, read_manifest(dataset.folder / "data"))
        finals = saved_models(dataset, final=True, needed=[model])
        saved = [saved_models(dataset, needed=[] if model in finals else [model]), finals]
        evaluated, finals = (
            {name: each for name, each in own.items() if each.is_current(dataset)} for own in saved
        )
        if model is None and not (finals or evaluated):
            edited = any(each.is_edited() for own in saved for each in own.values())
            if saved[1] and not edited:
                raise ToccfError(
                    "Every model was fitted on other data; `toccf refresh` refits the final ones."
                )
            state = "Every model was fitted on other data" if any(saved) else "No model is fitted"
            state += " or code" * edited
            raise ToccfError(f"{state}; run `toccf tune` or `toccf train` first.")
        name = _best_name(finals or evaluated) if model is None else model
        if model is None and name in finals:
            _note_better(finals[name].choice, [saved.choice for saved in evaluated.values()])
        if name in finals.keys() & evaluated.keys():
            if finals[name].choice.params != evaluated[name].choice.params:
                log.warning(
                    f"The final {name} has other parameters than its latest fit; "
                    f"`toccf train --final -m {name}` renews it."
                )
        elif name in saved[1] and name not in finals:
            other = "with other code" if saved[1][name].is_edited() else "on other data"
            log.warning(f"The final {name} was fitted {other}, so it is not used.")
        if chosen := finals.get(name) or evaluated.get(name):
            return _load(chosen, config)
    return _baseline(dataset, config, name, saved[0] | saved[1])


def _best_name(models: dict[str, SavedModel]) -> str:
    if len(models) == 1:
        return next(iter(models))
    tuned = [model.choice for model in models.values() if model.choice.valid_score is not None]
    if len({choice.search["metric"] for choice in tuned}) != 1:
        raise UsageError(f"There are several fitted models ({', '.join(models)}); choose with -m.")
    best = max(tuned, key=lambda choice: choice.valid_score or 0)
    among = ", ".join(choice.name for choice in tuned)
    log.info("%s has the best %s on valid, among %s.", best.name, best.search["metric"], among)
    return best.name


def _note_better(final: Choice, evaluated: list[Choice]) -> None:
    rivals = [
        choice for choice in evaluated if choice.search.get("metric") == final.search.get("metric")
    ]
    best = max([final, *rivals], key=lambda choice: choice.valid_score or 0)
    if best.name != final.name:
        log.warning(
            f"{best.name} is better on valid than the final {final.name}; "
            f"`toccf train --final -m {best.name}` puts it to use."
        )


def _load(saved: SavedModel, config: Config) -> Recommender:
    model = Recommender.load(saved, core_count(config.tune.workers))
    fitted_on = FITTED_ON[saved.record["basis"]].format(_extent(model.train, model.data_options))
    if saved.is_edited():  # only a folder that was named gets here so
        log.warning("The code of %s has been edited since this fit.", saved.choice.name)
    synthetic = " (synthetic data)" if saved.record.get("synthetic") else ""
    log.info("Using %s%s: %s.", model.choice.name, synthetic, fitted_on)
    return model


def _extent(view: View, options: DataOptions) -> str:
    whole = options.window is None and options.k_core <= 1
    return f"{'every event,' if whole else 'the events'} up to {iso(view.now)[:10]}"


def _baseline(
    dataset: Dataset, config: Config, name: str, saved: dict[str, SavedModel]
) -> Recommender:
    from toccf_cli.workflows.model_lists import fit_baselines  # seldom needed, and slow to import

    spec = find_spec(
        name, config.models, {known: model.choice.kind for known, model in saved.items()}
    )
    if not (spec.algorithm.quick and is_defined(name, config.models)):
        why = "was fitted on another version of the data" if name in saved else "is not fitted yet"
        if name in saved and saved[name].is_edited():
            why = "was fitted with another version of its code"
        flag = f"-m {typed_name(spec)}"
        raise ToccfError(f"{name} {why}; run `toccf tune {flag}` or `toccf train` first.")
    ((choice, (scorer,)),) = fit_baselines(dataset, config, [spec], "final")
    events, options = dataset.view("everything"), dataset.manifest.options
    log.info("Using %s: fitted just now on %s.", name, _extent(events, options))
    threads, trimmed = core_count(config.tune.workers), dataset.trimmed("everything")
    return Recommender(choice, True, scorer.for_serving(), events, options, threads, trimmed)


def make_lists(recommender: Recommender, query: Query) -> Iterator[Columns]:
    """Returns the blocks of lists, and keeps their catalogue for the refresh record."""
    blocks = recommender.recommend(query)
    remember_catalog(recommender.folder, query.rules)
    return blocks


def make_query(
    recommender: Recommender,
    k: int,
    users: Ids | None = None,
    *,
    history: History | None = None,
    cold: bool = False,
    allow: Items | None = None,
    deny: Items | None = None,
    titles: Titles | None = None,
    explain: bool = False,
    rules: RuleOptions | None = None,
    catalog: Source | None = None,
    mark_repeats: bool = False,
) -> Query:
    """Checks what is asked of the model, and reads those arguments that are files."""
    if not isinstance(k, Integral) or k < 1:
        raise UsageError(f"k is {k!r}; ask for a whole number of items, at least one.")
    if cold and (users is not None or history is not None):
        raise UsageError("--cold is for a user with no history; leave out --user and --history.")
    rules = rules or RuleOptions.model_validate({})
    like, encoding = recommender.data_options, rules.encoding
    if encoding:
        like = like.model_copy(update={"encoding": encoding})
    known_items = KnownIds("item", recommender.item_index, like.item)
    known_users = KnownIds("user", recommender.user_index, like.user)
    fresh = None if history is None else given_history(history, known_users, known_items, like)
    newcomers = dict.fromkeys([COLD_USER, *(fresh.audience if fresh else ())], -1)
    known_users = replace(known_users, ids=ChainMap(recommender.user_index, newcomers))

    def item_list(given: Items | None, flag: str) -> ItemList | None:
        if given is None:
            return None
        return given_items(given, flag, known_items, known_users, encoding)

    list_rules = replace(
        read_rules(rules, known_items, catalog),
        allow=item_list(allow, "--allow"),
        deny=item_list(deny, "--deny"),
    )
    note_idle_rules(list_rules, like.repeats == "keep")
    if titles is None and rules.title_column:
        titles = rules.catalog if catalog is None else catalog
        if titles is None:
            raise without_catalog(rules.title_column)
    if titles is not None:
        titles = given_titles(titles, known_items, rules.title_column, encoding)
    return Query(
        k=int(k),
        users=None if users is None else as_known(users, recommender.user_index),
        history=fresh,
        cold=cold,
        titles=titles,
        explain=explain,
        rules=list_rules,
        mark_repeats=mark_repeats,
    )
