"""Put a sum of penalties in the engine's form, or say why its terms cannot be added."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, to_host
from jaxreg.penalties import ElasticNet, Monotone, MultiTask, Penalty, Quadratic
from jaxreg.penalties.base import On, Sum
from jaxreg.penalties.blocks import Blocks
from jaxreg.penalties.columns import Columns
from jaxreg.penalties.elastic_net import mixture_parts
from jaxreg.penalties.parts import Parts
from jaxreg.penalties.structured import matrices
from jaxreg.penalties.structured.quadratic import WithQuadratic

# Gives one penalty on so many columns in the engine's form.
Checker = Callable[[Any, int], Penalty]


class _Term(NamedTuple):
    name: str
    penalty: Any
    places: np.ndarray
    even: bool = False  # It is known to treat all its columns alike, even if it is traced.

    @property
    def covered(self) -> np.ndarray:
        penalized = self.penalty._penalized(len(self.places))
        return self.places[np.asarray(penalized)] if is_concrete(penalized) else self.places


def as_sum(penalty: Sum | On, n_columns: int, checked: Checker) -> Penalty:
    """Elastic nets add up to one, and quadratic terms to one matrix."""
    given = list(_terms(penalty._by_position(Columns(n_columns)), np.arange(n_columns)))
    squares = [(own._checked(len(at)), at) for own, at in given if type(own) is Quadratic]
    terms = [
        _Term(type(own).__name__, checked(own, len(at)), at, _is_even(own))
        for own, at in given
        if type(own) is not Quadratic
    ]
    if any(isinstance(own.penalty, MultiTask) for own in terms):
        raise ValueError(
            "MultiTask cannot be added to or restricted. Give it a factor for each column."
        )
    nets = [own for own in terms if type(own.penalty) is ElasticNet]
    others = [own for own in terms if type(own.penalty) is not ElasticNet]
    if squares or others:
        squares += [_as_matrix(own) for own in nets if own.penalty.smooth]
        nets = [own for own in nets if not own.penalty.smooth]
    others.sort(key=lambda own: not isinstance(own.penalty, Monotone))
    others += [_joined(nets)] if nets else []
    for first, second in combinations(others, 2):
        _check_apart(first, second)
    rest = _as_one(others, n_columns)
    if not squares:
        assert rest is not None
        return rest
    return WithQuadratic(matrices.summed(squares, n_columns), rest)


def _terms(penalty: Any, places: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    if isinstance(penalty, Sum):
        for own in penalty.terms:
            yield from _terms(own, places)
    elif isinstance(penalty, On):
        if max(penalty.columns) >= len(places):
            raise ValueError(f"The penalty is for column {max(penalty.columns)}, which X lacks.")
        yield from _terms(penalty.penalty, places[list(penalty.columns)])
    else:
        yield penalty, places


def _is_even(penalty: Any) -> bool:
    parts = mixture_parts(penalty)
    return parts is not None and not any(isinstance(own, Sequence) or np.ndim(own) for own in parts)


def _as_matrix(ridge: _Term) -> tuple[matrices.Entries, np.ndarray]:
    own = np.arange(size := len(ridge.places), dtype=np.int32)
    return matrices.Entries(ridge.penalty._weights()[1], own, own, (size, size)), ridge.places


def _scattered(values: AnyArray, places: np.ndarray, size: int) -> AnyArray:
    source = np.full(size, len(places))
    source[places] = np.arange(len(places))
    return namespace(values).append(values, 0)[source]


def _joined(nets: list[_Term]) -> _Term:
    """With an `l1_ratio` for each column."""
    if len(nets) == 1:
        return nets[0]
    places = np.unique(np.concatenate([own.places for own in nets]))
    each = [
        [
            _scattered(part, np.searchsorted(places, own.places), len(places))
            for part in own.penalty._weights()
        ]
        for own in nets
    ]
    l1, l2 = (sum(parts) for parts in zip(*each, strict=True))
    xp, factor = namespace(l1, l2), l1 + l2
    # Ridge stays ridge, and a lasso a lasso.
    unused = 1.0 * (not all(own.penalty.smooth for own in nets))
    ratio = xp.where(factor > 0, l1 / xp.where(factor > 0, factor, 1), unused)
    return _Term(nets[0].name, ElasticNet(ratio, factor), places)


def _as_one(terms: list[_Term], n_columns: int) -> Penalty | None:
    if len(terms) == 1:
        _, own, places, _ = terms[0]
        if np.array_equal(places, np.arange(n_columns)):
            return own
        if type(own) is ElasticNet:
            ratio = own.l1_ratio
            if np.ndim(ratio):
                ratio = _scattered(ratio - (end := 1.0 * (not own.smooth)), places, n_columns) + end
            return ElasticNet(ratio, _scattered(own.factor, places, n_columns))
    each, places = (
        tuple(own.penalty for own in terms),
        tuple(tuple(own.places.tolist()) for own in terms),
    )
    return Parts(each, places) if terms else None


def _check_apart(first: _Term, second: _Term) -> None:
    shared = np.intersect1d(first.covered, second.covered)
    if shared.size and not (
        isinstance(first.penalty, Monotone) and _keeps_order(second, first.places)
    ):
        raise ValueError(
            f"{first.name} and {second.name} both apply to column {shared[0]}. Give each its own "
            "columns, with .on(columns) or factors of 0. Only L2 and Quadratic may share columns "
            "with any penalty, and Monotone with an elastic net or a group that treats all its "
            "levels alike."
        )


def _keeps_order(term: _Term, places: np.ndarray) -> bool:
    """Then its prox after the projection is the prox of both (Yu, 2013)."""
    own, inside = to_host(term.penalty), np.isin(term.places, places)
    if type(own) not in (ElasticNet, Blocks) or inside.sum() < len(places):
        return False
    by_column: Any = own.factor, own.l1_ratio, getattr(own, "block", 0)
    return term.even or all(
        is_concrete(part) and np.ptp(part[inside]) == 0 for part in by_column if np.ndim(part)
    )
