"""Packs a segment of a fit, with its plugins' code, for workers that lack the user's files.

A plugin is a user's own model or metric. A model's "kind" is its name in the registry.
"""

import marshal
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from io import BytesIO
from threading import Lock
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.user_metrics import METRIC_PLUGINS, as_metric
from toccf_cli.fitting.segments import Scoring, Segment
from toccf_cli.models.base import Params
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.plugins.loader import Plugin
from toccf_cli.models.plugins.references import is_reference, relative_reference
from toccf_cli.models.plugins.registry import PLUGINS, current_kind, refuse_unloaded, register
from toccf_cli.models.plugins.user_errors import user_code
from toccf_cli.models.settings import Setting, make_params


@dataclass(frozen=True)
class RemoteJob:
    """Holds a segment in a form that the scheduler can unpickle without the user's code."""

    segment: Segment  # without its settings
    settings: tuple[dict[str, Any], ...]
    code: tuple[bytes, ...]  # each plugin, pickled
    versions: tuple[int | str, ...]  # the client's versions of the model and of its parts
    objective: bytes | None = None  # the pickled metric, if it is a user's own


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a plugin's code for Dask's workers."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # such as toccf_cli
            return import_module, (value.__name__,)
        return super().reducer_override(value)


_loading = Lock()


def to_remote_job(segment: Segment) -> RemoteJob:
    """Packs a segment on the client."""
    setting = Setting(segment.kind, segment.settings[0])
    kinds = filter(is_reference, setting.kinds)
    models = {kind: _loaded_plugin(current_kind(kind)) for kind in kinds}
    worker_kinds = {kind: _kind_on_workers(model) for kind, model in models.items()}
    output = segment.output
    objective = output.objective if isinstance(output, Scoring) else None
    metric = METRIC_PLUGINS.get(objective) if isinstance(objective, str) else None
    return RemoteJob(
        replace(segment, kind=worker_kinds.get(segment.kind, segment.kind), settings=()),
        tuple(_with_kinds(params, worker_kinds) for params in segment.settings),
        tuple(map(_pickled, models.values())),
        tuple(algorithm.version for algorithm in setting.algorithms),
        _pickled(metric) if metric else None,
    )


def from_remote_job(job: RemoteJob) -> Segment:
    """Loads the job's plugins on a worker, and returns its segment."""
    kind = job.segment.kind
    with _loading, user_code(f"Loading {kind.rpartition('@')[0] or kind} on a worker"):
        for model in map(_unpickled, job.code):
            register(model, _kind_on_workers(model))
    settings = tuple(make_params(kind, params, kind) for params in job.settings)
    setting = Setting(kind, settings[0])
    for name, algorithm, version in zip(
        setting.kinds, setting.algorithms, job.versions, strict=True
    ):
        if algorithm.version != version:  # as when the worker has another release of a library
            raise ToccfError(
                f"{name} has the version '{algorithm.version}' on a worker, and '{version}' here; "
                "install the same libraries on every worker, and restart them."
            )
    output = job.segment.output
    if job.objective and isinstance(output, Scoring):
        # It is not added to METRICS, since another client may send another version.
        with _loading, user_code(f"Loading the metric {output.objective} on a worker"):
            output = output._replace(objective=as_metric(_unpickled(job.objective)))
    return replace(job.segment, settings=settings, output=output)


def _loaded_plugin(kind: str) -> Plugin[Any]:
    return PLUGINS[kind][0] if kind in PLUGINS else refuse_unloaded(kind)


def _kind_on_workers(model: Plugin[Any]) -> str:
    """Adds the source hash to a plugin's kind, since another client may send another version."""
    return f"{model.kind}@{model.source}"


def _with_kinds(params: Params, kinds: Mapping[str, str]) -> dict[str, Any]:
    """Returns the parameters as a dict, with each part's kind renamed as `kinds` says."""
    values = params.model_dump()
    for part in values["parts"] if isinstance(params, CompositeParams) else ():
        part["kind"] = kinds.get(part["kind"], part["kind"])
    return values


@lru_cache(32)
def _pickled(model: Plugin[Any]) -> bytes:
    """Pickles a plugin together with the code of the user's modules that it needs."""
    modules = [sys.modules[name] for name in model.modules if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled = BytesIO()
        _Pickler(pickled).dump(model)
        return pickled.getvalue()
    except Exception as error:  # pickling runs arbitrary code, which fails in any way
        place = "`fit`" if model.definition.noun == "model" else "the function"
        raise ToccfError(
            f"{relative_reference(model.kind)} cannot be sent to the workers ({error}); make "
            f"that object inside {place}, and not at the top of the file."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@lru_cache(32)
def _unpickled(code: bytes) -> Plugin[Any]:
    model: Plugin[Any] = cloudpickle.loads(code)
    return model
