"""Own models' code on its way to a cluster's workers, which have none of the user's files."""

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
from toccf_cli.fitting.segments import Segment
from toccf_cli.models.base import Params
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.plugins.loader import Plugin
from toccf_cli.models.plugins.references import is_reference, relative_reference
from toccf_cli.models.plugins.registry import PLUGINS, current_kind, refuse_unloaded, register
from toccf_cli.models.plugins.user_errors import user_code
from toccf_cli.models.settings import Setting, make_params


@dataclass(frozen=True)
class RemoteJob:
    """A segment in a form that the scheduler can unpack without the user's code."""

    segment: Segment  # without its settings
    settings: tuple[dict[str, Any], ...]
    code: tuple[bytes, ...]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # as toccf_cli is
            return import_module, (value.__name__,)
        return super().reducer_override(value)


_unpacking = Lock()


def wrap(segment: Segment) -> RemoteJob:
    kinds = filter(is_reference, Setting(segment.kind, segment.settings[0]).kinds)
    models = {kind: _named(current_kind(kind)) for kind in kinds}
    there = {kind: _kind_on_workers(model) for kind, model in models.items()}
    return RemoteJob(
        replace(segment, kind=there.get(segment.kind, segment.kind), settings=()),
        tuple(_with_kinds(params, there) for params in segment.settings),
        tuple(map(_by_value, models.values())),
    )


def unwrap(parcel: RemoteJob) -> Segment:
    kind = parcel.segment.kind
    with _unpacking, user_code(f"Loading {kind.rpartition('@')[0] or kind} on a worker"):
        for model in map(_unpacked, parcel.code):
            register(model, _kind_on_workers(model))
    settings = tuple(make_params(kind, params, kind) for params in parcel.settings)
    return replace(parcel.segment, settings=settings)


def _named(kind: str) -> Plugin:
    return PLUGINS[kind][0] if kind in PLUGINS else refuse_unloaded(kind)


def _kind_on_workers(model: Plugin) -> str:
    """Another client may be running another version of the same file there."""
    return f"{model.kind}@{model.source}"


def _with_kinds(params: Params, kinds: Mapping[str, str]) -> dict[str, Any]:
    """A composite may fit its parts itself, so they too must name the code that is sent."""
    values = params.model_dump()
    for part in values["parts"] if isinstance(params, CompositeParams) else ():
        part["kind"] = kinds.get(part["kind"], part["kind"])
    return values


@lru_cache(32)
def _by_value(model: Plugin) -> bytes:
    modules = [sys.modules[name] for name in model.modules if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled = BytesIO()
        _Pickler(pickled).dump(model)
        return pickled.getvalue()
    except Exception as error:  # pickling runs arbitrary code, which fails in any way
        raise ToccfError(
            f"{relative_reference(model.kind)} cannot be sent to the workers ({error}); make "
            "that object inside `fit`, and not at the top of the file."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@lru_cache(32)
def _unpacked(code: bytes) -> Plugin:
    model: Plugin = cloudpickle.loads(code)
    return model
