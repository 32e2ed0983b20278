"""Check the loss, the penalty, the bounds and the metric, and put each in one standard form."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg import losses, metrics
from jaxreg._jax import AnyArray, is_concrete, namespace, pytree, static
from jaxreg.inputs.arrays import as_real, first, nan_unless
from jaxreg.losses import Loss
from jaxreg.metrics import Metric
from jaxreg.penalties import L1, ElasticNet, Penalty
from jaxreg.penalties.elastic_net import mixture_parts

T = TypeVar("T")


def _look_up(argument: str, name: str, known: Mapping[str, T], alternative: str) -> T:
    if name not in known:
        names = ", ".join(map(repr, known))
        raise ValueError(
            f"Unknown {argument} {name!r}. Choose from {names}, or pass {alternative}."
        )
    return known[name]


def _shape_of(function: Any, *shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    result = jax.eval_shape(
        function, *(jax.ShapeDtypeStruct(s, jnp.result_type(float)) for s in shapes)
    )
    return getattr(result, "shape", None)


def as_loss(loss: Any, n_rows: int) -> Loss:
    if isinstance(loss, str):
        return _look_up("loss", loss, losses.BY_NAME, "a function (eta, y) -> loss per row")
    if not callable(loss):
        raise TypeError(f"loss is {loss!r}. Pass a name, a Loss, or a function of (eta, y).")
    loss = loss if isinstance(loss, Loss) else Loss(loss)
    if loss._traits.name is None:
        try:
            shape = _shape_of(loss, (n_rows,), (n_rows,))
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "loss cannot be traced by JAX. Write it with jax.numpy, and jnp.where for branches."
            ) from error
        if shape != (n_rows,):
            raise ValueError(
                f"loss returned shape {shape} for {n_rows} rows. It must return one value for each "
                f"row, shape ({n_rows},), with no sum or mean."
            )
    return loss


def takes_any_rows(loss: Loss, n_rows: int) -> bool:
    """Not if the loss closes over an array with a value for each row."""
    if loss._traits.name is not None:
        return True
    try:
        return _shape_of(loss, (n_rows + 1,), (n_rows + 1,)) == (n_rows + 1,)
    except (TypeError, ValueError):
        return False


def as_metric(metric: Any, loss: Loss) -> Metric:
    if not isinstance(metric, str):
        if not callable(metric):
            raise TypeError(
                f"metric is {metric!r}. Pass a name, or a function of (eta, y, weight)."
            )
        return metric
    _look_up("metric", metric, metrics.BY_NAME, "a function (eta, y, weight) -> error")
    if metric == "mae" and loss.mean is None:
        raise ValueError("metric 'mae' needs the mean response. Pass loss=Loss(fn, mean=...).")
    if metric in metrics.FOR_CLASSES and loss._traits.name and not loss._traits.two_class:
        raise ValueError(
            f"metric {metric!r} is for two classes, but the loss is {loss._traits.name!r}. "
            "Pass loss='logistic', or use 'deviance' or 'mae'."
        )
    return metrics.Named(metric, loss)


def check_metric_shape(metric: Metric, n_rows: int) -> None:
    if (
        not isinstance(metric, metrics.Named)
        and (shape := _shape_of(metric, *[(n_rows,)] * 3)) != ()
    ):
        raise ValueError(f"metric returned shape {shape}. It must return one number for all rows.")


class _Opaque:
    """Hides a penalty that is no pytree. It may have been changed, so each call compiles anew."""

    def __init__(self, penalty: Any) -> None:
        self.penalty = penalty


@pytree
class _Adapted(Penalty):
    """A user's penalty that has `value` and `prox` but does not derive from `Penalty`."""

    tree: Any
    opaque: _Opaque | None = static()

    @property
    def _inner(self) -> Any:
        return self.tree if self.opaque is None else self.opaque.penalty

    separable: ClassVar[Any] = property(lambda self: getattr(self._inner, "separable", False))
    convex: ClassVar[Any] = property(lambda self: getattr(self._inner, "convex", False))

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return self._inner.value(w, alpha)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        return self._inner.prox(w, step, alpha)

    def alpha_max(self, gradient: Array) -> Array | None:
        return getattr(self._inner, "alpha_max", lambda _: None)(gradient)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array | None:
        return getattr(self._inner, "conjugate", lambda *_: None)(slope, alpha)


def as_penalty(penalty: Any, n_columns: int) -> Penalty:
    """A pytree. `L1` and `L2` become an `ElasticNet` with a factor for each column."""
    penalty = L1() if penalty is None else penalty
    if isinstance(penalty, type) or not (hasattr(penalty, "value") and hasattr(penalty, "prox")):
        raise TypeError(
            f"penalty is {penalty!r}. Pass an object with `value` and `prox`, such as "
            "penalties.L1(), penalties.L2() or penalties.ElasticNet(l1_ratio=0.5)."
        )
    if (parts := mixture_parts(penalty)) is not None:
        return _as_elastic_net(*parts, n_columns)
    if isinstance(penalty, Penalty) and is_concrete(penalty):
        penalty.check(n_columns)
    is_pytree = all(isinstance(leaf, ArrayLike) for leaf in jax.tree.leaves(penalty))
    if not is_pytree:
        penalty = _Adapted(None, _Opaque(penalty))
    elif not isinstance(penalty, Penalty):
        penalty = _Adapted(penalty, None)
    value = _shape_of(penalty.value, (n_columns,), ())
    prox = _shape_of(penalty.prox, (n_columns,), (), ())
    if (value, prox) != ((), (n_columns,)):
        raise ValueError(
            f"The penalty's value has shape {value} and its prox {prox}. "
            f"They must be one number, and one for each column: () and ({n_columns},)."
        )
    return penalty


def _as_elastic_net(l1_ratio: Any, factor: Any, n_columns: int) -> ElasticNet:
    l1_ratio, factor = as_real("l1_ratio", l1_ratio), as_real("factor", factor)
    l1_ratio, factor = (
        np.array(a, np.float64) if is_concrete(a) else a.astype(float) for a in (l1_ratio, factor)
    )
    # Ones stand in for traced values, so that their shapes are still checked.
    ElasticNet(*(a[()] if is_concrete(a) else np.ones(a.shape) for a in (l1_ratio, factor))).check(
        n_columns
    )
    factor = namespace(factor).broadcast_to(nan_unless(factor >= 0, factor), (n_columns,))
    return ElasticNet(nan_unless((l1_ratio >= 0) & (l1_ratio <= 1), l1_ratio), factor)


def as_bounds(bounds: Any, n_columns: int) -> tuple[AnyArray, AnyArray]:
    bounds = (None, None) if bounds is None else bounds
    if not isinstance(bounds, tuple | list | np.ndarray | Array) or len(bounds) != 2:
        raise ValueError("bounds must be a pair, (lower, upper), each a number or one a column.")

    def side(name: str, value: Any, default: float) -> AnyArray:
        array = as_real(f"The {name} of bounds", default if value is None else value)
        if array.shape not in ((), (n_columns,)):
            raise ValueError(
                f"The {name} of bounds has shape {array.shape}, but X has {n_columns} columns. "
                "Give one number, or one for each column."
            )
        array = np.array(array, np.float64) if is_concrete(array) else array.astype(float)
        return namespace(array).broadcast_to(array, (n_columns,))

    lower, upper = side("lower", bounds[0], -np.inf), side("upper", bounds[1], np.inf)
    valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"bounds leave column {bad[0]} no value: lower is {lower[bad]} and upper is "
            f"{upper[bad]}. Give lower <= upper, with -inf or inf for no bound."
        )
    return nan_unless(valid, lower), upper
