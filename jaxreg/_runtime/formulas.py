"""Split a user's elementwise function into its operations and its numbers.

The numbers are then data to a program. So a new value of a variable that the function reads
compiles nothing, and the program can be stored, as it holds none of them.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxreg._runtime.snapshots import Snapshot, constants

ELEMENTWISE_OPERATIONS = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    broadcast_in_dim cbrt ceil clamp convert_element_type copy copy_p cos cosh custom_jvp_call
    digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma igammac integer_pow is_finite
    jit le lgamma log log1p logistic lt max min mul ne neg not or pjit polygamma pow rem round rsqrt
    select_n sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
PRECISIONS = np.dtype(np.float32), np.dtype(np.float64)
# These tell nothing of anyone's data, and the compiler makes use of them.
PLAIN_NUMBERS = (0, 0.5, 1, 2, 3, np.inf)
SOME_ROWS = 7


@dataclass(frozen=True)
class Formula:
    """The operations on one row. Its `numbers` are those of each precision, end to end."""

    digest: str
    traces: tuple[Any, ...] = field(compare=False, repr=False)

    def __call__(self, numbers: Any, *by_row: Array) -> Array:
        dtype = jnp.result_type(*by_row, np.float32)
        place = PRECISIONS.index(dtype)
        first = sum(len(_numbers(earlier)) for earlier in self.traces[:place])
        of_row = partial(_evaluate, self.traces[place], jnp.asarray(numbers)[first:])
        return jnp.vectorize(of_row)(*jnp.broadcast_arrays(*(a.astype(dtype) for a in by_row)))


class Filled(NamedTuple):
    formula: Formula
    numbers: Any

    def __call__(self, *by_row: Array) -> Array:
        return self.formula(self.numbers, *by_row)


def as_formula(taken: Snapshot) -> Filled | None:
    """None unless the function is made of elementwise operations and scalars. It needs float64."""
    if taken.traced is None or taken.tracers or any(np.ndim(own) for own in taken.consts):
        return None
    return _as_formula(taken)


@lru_cache(32)
def _as_formula(taken: Snapshot) -> Filled | None:
    def trace(shape: tuple[int, ...], dtype: np.dtype) -> Any:
        rows = [jax.ShapeDtypeStruct(shape, dtype)] * len(taken.examples)
        return jax.make_jaxpr(lambda *given: taken.function(*given))(*rows)

    try:
        traces, several = (
            tuple(trace((), own) for own in PRECISIONS),
            trace((SOME_ROWS,), np.dtype(float)),
        )
        by_precision = [_numbers(own) for own in traces]
        # A function of how many rows there are would have other numbers.
        if not ELEMENTWISE_OPERATIONS.issuperset(_operations(several)) or _all(several) != _all(
            traces[-1]
        ):
            return None
        numbers = np.array([number for own in by_precision for number in own], float)
        shown = [
            _with_derivatives(Formula("", traces), numbers, own, len(taken.examples))
            for own in PRECISIONS
        ]
    except Exception:  # It is then traced as it is, by the programs that call it.
        return None
    # Inner functions and custom derivatives keep their own numbers.
    if not all(map(_is_plain, constants(shown))):
        return None
    text = f"{shown}{[np.asarray(own).tolist() for own in constants(shown)]}"
    return Filled(Formula(hashlib.sha256(text.encode()).hexdigest(), traces), numbers)


def _with_derivatives(formula: Formula, numbers: np.ndarray, dtype: np.dtype, n_given: int) -> Any:
    """A trace of all that a program may ask of it."""

    def up_to_second(numbers: Array, *given: Array) -> Any:
        def first(*given: Array) -> Any:
            return jax.jvp(partial(formula, numbers), given, given)

        return jax.jvp(first, given, given)

    return jax.make_jaxpr(up_to_second)(numbers, *[jax.ShapeDtypeStruct((), dtype)] * n_given)


def _evaluate(traced: Any, numbers: Array, *given: Array) -> Array:
    rest = iter(numbers)

    def filled(atom: Any) -> Any:
        return Literal(next(rest).astype(atom.aval.dtype), atom.aval) if _varies(atom) else atom

    consts = [next(rest).astype(np.result_type(own)) for own in traced.consts]
    eqns = [eqn.replace(invars=list(map(filled, eqn.invars))) for eqn in traced.jaxpr.eqns]
    jaxpr = traced.jaxpr.replace(eqns=eqns, outvars=list(map(filled, traced.jaxpr.outvars)))
    (found,) = jax.core.eval_jaxpr(jaxpr, consts, *given)
    return jnp.asarray(found)


def _numbers(traced: Any) -> list[Any]:
    """In the order in which `_evaluate` fills them in."""
    atoms = [atom for eqn in traced.jaxpr.eqns for atom in eqn.invars] + traced.jaxpr.outvars
    return [*traced.consts, *(atom.val for atom in atoms if _varies(atom))]


def _all(traced: Any) -> str:
    return repr([float(own) for own in constants(traced)])


def _varies(atom: Any) -> bool:
    return isinstance(atom, Literal) and not _is_plain(atom.val)


def _is_plain(number: Any) -> bool:
    return np.ndim(number) == 0 and (abs(own := float(number)) in PLAIN_NUMBERS or own != own)


def _operations(tree: Any) -> Iterator[str]:
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Jaxpr | ClosedJaxpr):
            for eqn in getattr(leaf, "jaxpr", leaf).eqns:
                yield eqn.primitive.name
                yield from _operations(eqn.params)
