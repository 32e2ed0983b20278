"""The jaxtyping annotations hold in real calls, on data in which no two axes have one length."""

import gc
import sys
import threading
from functools import cache
from types import FunctionType, NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import jax
import numpy as np
import pytest
import support
from jaxtyping import AbstractArray, Float, jaxtyped
from reference import simulate
from scipy.sparse import csr_array
from storages import Sliced, stream_in_blocks_of

import jaxreg
from jaxreg import penalties
from jaxreg.engine.objective.smooth import Point


@cache
def has_shapes(hint):
    if isinstance(hint, type):
        fields = getattr(hint, "__annotations__", {}).values()
        ours = hint.__module__.startswith("jaxreg.")
        return issubclass(hint, AbstractArray) or (ours and any(map(has_shapes, fields)))
    return get_origin(hint) in (tuple, Union, UnionType) and any(map(has_shapes, get_args(hint)))


def misfits(value, hint, name=""):
    """NumPy and JAX arrays count alike, and whatever has no shape in its hint passes."""
    if value is None or not has_shapes(hint):
        return []
    if get_origin(hint) is tuple:
        return [
            m for pair in zip(value, get_args(hint), strict=False) for m in misfits(*pair, name)
        ]
    if get_origin(hint) is not None:
        return min(
            (misfits(value, own, name) for own in get_args(hint) if own is not NoneType), key=len
        )
    if issubclass(hint, AbstractArray):
        array = value if hasattr(value, "shape") else np.asarray(value)
        fits = isinstance(array, hint.dtype[Any, hint.dim_str])
        return [] if fits else [f"{name} is {array.dtype}{array.shape}, not {hint.dim_str!r}"]
    with jaxtyped("context"):  # A record's names for its axes are its own.
        fields = getattr(hint, "__annotations__", {}).items()
        return [
            m
            for key, own in fields
            for m in misfits(getattr(value, key, None), own, f"{hint.__name__}.{key}")
        ]


@pytest.fixture
def mismatches():
    """Gains an entry for each argument or result of jaxreg's functions that belies its hint."""
    found, given, checked = set(), {}, []
    ours = (
        f for f in gc.get_objects() if type(f) is FunctionType and "jaxreg" in str(f.__module__)
    )
    hints = {
        f.__code__: own
        for f in ours
        if not hasattr(f, "__wrapped__")
        and f.__name__ != "__init__"  # JAX fills those with anything.
        if (own := {name: hint for name, hint in f.__annotations__.items() if has_shapes(hint)})
    }

    def watch(frame, event, result):
        if event == "call" and frame.f_code in hints:
            given[frame] = dict(frame.f_locals)
        elif event == "return" and frame in given:
            values = given.pop(frame) | {"return": result}
            checked.append(frame.f_code)
            with jaxtyped("context"):
                for name, hint in hints[frame.f_code].items():
                    found.update(misfits(values[name], hint, f"{frame.f_code.co_qualname}:{name}"))

    threading.setprofile(watch)
    sys.setprofile(watch)
    yield found
    sys.setprofile(None)
    threading.setprofile(None)
    assert len(set(checked)) > 10


MODEL = simulate("logistic", n=83, p=70)
TARGETS = MODEL.but(y=MODEL.X[:, :17] + MODEL.y[:, None], loss="squared")


def streamed(monkeypatch):
    stream_in_blocks_of(30, monkeypatch, columns=70)
    return support.cross_validate(MODEL.but(X=Sliced(MODEL.X)), 7)


def traced(**keywords):
    def error(X):
        return support.cross_validate(MODEL.but(X=X), 7, **keywords).mean_error.sum()

    return jax.eval_shape(jax.grad(error), MODEL.X)


CALLS = {
    "traced": lambda _: traced(),
    "traced groups": lambda _: traced(penalty=penalties.GroupLasso(np.arange(70) // 2)),
    "traced classes": lambda _: traced(loss="multinomial", penalty=penalties.L2()),
    "sparse": lambda _: jaxreg.fit(csr_array(MODEL.X), MODEL.y, 0.1, loss="huber"),
    "streamed": streamed,
    "lasso targets": lambda _: support.cross_validate(TARGETS.but(X=MODEL.X[:, :66]), 7),
    "ridge": lambda _: support.cross_validate(TARGETS.but(l1_ratio=0.0), 7, folds="loo"),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("call", CALLS)
def test_arguments_and_results_have_their_shapes(call, mismatches, monkeypatch):
    CALLS[call](monkeypatch)
    assert not mismatches, "\n".join(mismatches)


def test_a_wrong_shape_does_not_fit():
    rows, lanes = np.ones(3), np.ones((2, 3))
    with jaxtyped("context"):
        assert not misfits((rows, lanes), tuple[Float[Any, " n"], Float[Any, "lanes n"]])
        assert misfits(lanes.T, Float[Any, "lanes n"])
    point = Point(lanes[..., None], lanes, lanes, lanes[..., None], lanes, lanes)
    assert not misfits(point, Point)
    assert misfits(point._replace(loss=lanes.T), Point)
