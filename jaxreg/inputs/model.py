"""Check the loss, the penalty, the bounds and the metric, and put each in one standard form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg import losses, metrics
from jaxreg._runtime import AnyArray, is_concrete, namespace, pytree, static
from jaxreg._runtime.snapshots import Snapshot, floats, name_of
from jaxreg.inputs.arrays import as_numbers, first, nan_unless
from jaxreg.inputs.sums import as_sum
from jaxreg.losses import Loss, recorded
from jaxreg.losses.recorded import couples_rows
from jaxreg.losses.risk_sets import Spell
from jaxreg.metrics import Metric
from jaxreg.penalties import L1, ElasticNet, GroupsAlong, Monotone, Penalty
from jaxreg.penalties.base import On, Sum, by_position
from jaxreg.penalties.columns import NEEDS_COLUMNS, Columns
from jaxreg.penalties.elastic_net import mixture_parts
from jaxreg.penalties.multi_task import MultiTask
from jaxreg.penalties.selective import Shorthand

T = TypeVar("T")

# A metric's snapshot is taken on this many, so that it is the same for all data, and shows a count
# of rows that the metric works out from a share.
PROBED_ROWS = 10_007
PROBED_PAIRS = 64  # Rows on which a loss is tried.


def _look_up(argument: str, name: str, known: Mapping[str, T], alternative: str) -> T:
    if name not in known:
        names = ", ".join(map(repr, known))
        raise ValueError(
            f"Unknown {argument} {name!r}. Choose from {names}, or pass {alternative}."
        )
    return known[name]


def _shape_of(name: str, function: Any, *shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape of what the user's `function` returns, found without compiling it."""
    arguments = (jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in shapes)
    try:
        return getattr(jax.eval_shape(function, *arguments), "shape", None)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"{name} cannot be traced by JAX. Write it with jax.numpy, and jnp.where for branches."
        ) from error


def _check_function(name: str, function: Any, arguments: str) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{name} is {function!r}. Pass a name, or a function of {arguments}.")
    try:
        hash(function)
    except TypeError as error:
        raise TypeError(
            f"{name} is not hashable, which JAX needs in order to compile it. "
            "Pass a plain function, or make its class a frozen dataclass of numbers."
        ) from error


def is_list(value: Any) -> bool:
    """Of losses, penalties or metrics. One of the user's own may be a named tuple."""
    return isinstance(value, list | tuple) and not (hasattr(value, "prox") or callable(value))


def as_list(name: str, value: Any) -> list[Any]:
    if is_list(value) and not value:
        raise ValueError(f"{name} is an empty list. Give it at least one {name}.")
    return list(value) if is_list(value) else [value]


def check_one(**arguments: Any) -> None:
    for name, value in arguments.items():
        if is_list(value):
            raise TypeError(
                f"{name} is a list, but this function takes one {name} at a time. Call it once "
                "for each. fit, fit_path and cross_validate take lists."
            )


def as_loss(loss: Any, n_rows: int) -> Loss:
    check_one(loss=loss)
    if isinstance(loss, str):
        if loss == "quantile":
            raise ValueError(
                "loss 'quantile' needs a level. Pass losses.Quantile(level): 0.5 is the median."
            )
        return _look_up("loss", loss, losses.BY_NAME, "a function (eta, y) -> loss per row")
    _check_function("loss", loss, "(eta, y)")
    loss = loss if isinstance(loss, Loss) else Loss(loss)
    loss = recorded.record(loss)
    rows = (n_rows,)
    if loss._traits.name is None and (shape := _shape_of("loss", loss, rows, rows)) != rows:
        raise ValueError(
            f"loss returned shape {shape} for {n_rows} rows. It must return one value for each "
            f"row, shape {rows}, with no sum or mean."
        )
    if loss._traits.name is None and couples_rows(
        loss, PROBED_PAIRS if takes_any_rows(loss, n_rows) else n_rows
    ):
        raise ValueError(
            "loss gives a row a value that depends on other rows, as a sum, a mean or a sort over "
            "them does. Weights and folds could then not take a row out. Write each row's loss "
            "from its own eta and y, and work out any constant beforehand. For survival, use "
            "loss='cox'."
        )
    return loss


def takes_any_rows(loss: Loss, n_rows: int) -> bool:
    """Not if the loss closes over an array with a value for each row."""
    if loss._traits.name is not None:
        return True
    try:
        return _shape_of("loss", loss, (n_rows + 1,), (n_rows + 1,)) == (n_rows + 1,)
    except (TypeError, ValueError):
        return False


def as_metric(metric: Any, loss: Loss, outputs: int | None = None) -> Metric:
    check_one(metric=metric)
    measure, many_classes = _as_function(metric, loss), loss._traits.many_classes
    if not isinstance(measure, metrics.Named):
        etas = floats(PROBED_ROWS, outputs or 1) if many_classes else floats(PROBED_ROWS)
        measure = Snapshot(
            measure, etas, floats(*_shape_of_y(loss, etas.shape)), floats(PROBED_ROWS)
        )
    return metrics.OverClasses(measure) if many_classes else measure


def _shape_of_y(loss: Loss, etas: tuple[int, ...]) -> tuple[int, ...]:
    return (len(Spell._fields), *etas) if loss._traits.survival else etas


def as_metrics(metric: Any, loss: Loss, outputs: int | None = None) -> metrics.Several:
    return metrics.Several(
        tuple(as_metric(own, loss, outputs) for own in as_list("metric", metric))
    )


def names_of_metrics(metric: Any) -> str | tuple[str, ...]:
    """A function's gains a number if another metric has it, or if it is `error`."""
    names: list[str] = []
    for own in as_list("metric", metric):
        stem = name = own if isinstance(own, str) else name_of(own).strip("<>")
        if isinstance(own, str) and own in names:
            raise ValueError(f"metric lists {own!r} twice. Give each once.")
        taken = () if isinstance(own, str) else (*metrics.METRICS, "error", *names)
        for number in range(2, len(taken) + 2):
            name = f"{stem}_{number}" if name in taken else name
        names.append(name)
    return tuple(names) if is_list(metric) else names[0]


def _as_function(metric: Any, loss: Loss) -> Metric:
    if not isinstance(metric, str):
        _check_function("metric", metric, "(eta, y, weight)")
        return metric
    _look_up("metric", metric, metrics.METRICS, "a function (eta, y, weight) -> error")
    if metric == "mae" and loss.mean is None:
        raise ValueError("metric 'mae' needs the mean response. Pass loss=Loss(fn, mean=...).")
    traits = loss._traits
    if traits.shift_free or metric == "concordance":
        known = "deviance", "concordance" if traits.survival else "misclassification"
        if not traits.shift_free:
            raise ValueError("metric 'concordance' is for loss='cox'. For two classes, use 'auc'.")
        if metric not in known:
            raise ValueError(f"metric {metric!r} does not suit {loss!r}. Choose from {known}.")
    elif loss._traits.many_classes:
        if metric == "auc":
            raise ValueError("metric 'auc' is for two classes. Use 'misclassification'.")
    elif metric in metrics.CLASS_METRICS and loss._traits.name and not loss._traits.two_class:
        raise ValueError(
            f"metric {metric!r} is for two classes, but the loss is {loss._traits.name!r}. "
            "Pass loss='logistic', or use 'deviance' or 'mae'."
        )
    return metrics.Named(metric, loss)


def check_metric_shape(metric: Metric, n_rows: int, outputs: int | None, loss: Loss) -> None:
    etas: tuple[int, ...] = (n_rows,)
    if isinstance(metric, metrics.OverClasses):
        metric, etas = metric.metric, (n_rows, outputs or 1)
    if isinstance(metric, metrics.Named):
        return
    if (shape := _shape_of("metric", metric, etas, _shape_of_y(loss, etas), (n_rows,))) != ():
        raise ValueError(f"metric returned shape {shape}. It must return one number for all rows.")


def check_classes_for(metric: Metric, y: AnyArray, weight: AnyArray, which: str) -> None:
    """The AUC is undefined on one class. Rows are the last axis, and `which` names the others."""
    if not (metrics.needs_both_classes(metric) and is_concrete(y, weight)):
        return
    both = np.any((weight > 0) & (y > 0), -1) & np.any((weight > 0) & (y < 1), -1)
    if (bad := first(~both)) is not None:
        raise ValueError(
            f"metric 'auc' needs both classes, but {which.format(*bad)} holds only one. "
            "Score more rows at a time, or use metric='deviance'."
        )


class _Opaque:
    """Hides a penalty that is no pytree. It may have been changed, so each call compiles anew."""

    def __init__(self, penalty: Any) -> None:
        self.penalty = penalty


@pytree
class _Adapted(Penalty):
    """A user's penalty, with defaults for whatever it lacks beyond `value` and `prox`."""

    tree: Any
    # JAX takes registered dataclasses with the same fields for one another, and would then run
    # one's compiled program for the other. Naming the classes keeps them apart.
    classes: tuple[type, ...] = static()
    opaque: _Opaque | None = static(default=None)
    snapshot: Snapshot | None = static(default=None)  # Its methods may read other variables too.

    @property
    def _inner(self) -> Any:
        return self.tree if self.opaque is None else self.opaque.penalty

    separable: ClassVar[Any] = property(lambda self: getattr(self._inner, "separable", False))
    convex: ClassVar[Any] = property(lambda self: getattr(self._inner, "convex", False))
    smooth: ClassVar[Any] = property(lambda self: getattr(self._inner, "smooth", False))

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return self._inner.value(w, alpha)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        return self._inner.prox(w, step, alpha)

    def alpha_max(self, gradient: Array) -> Array | None:
        return getattr(self._inner, "alpha_max", lambda _: None)(gradient)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array | None:
        return getattr(self._inner, "conjugate", lambda *_: None)(slope, alpha)

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array] | None:
        return getattr(self._inner, "_grid_ends", lambda *_: None)(gradient, curvature)


def _all_methods(penalty: Penalty, w: Array, alpha: Array) -> Any:
    found = penalty.value(w, alpha), penalty.prox(w, alpha, alpha)
    return found, penalty.alpha_max(w), penalty.conjugate(w, alpha)


def _classes_in(structure: Any) -> tuple[type, ...]:
    if (node := structure.node_data()) is None:
        return ()
    return node[0], *(cls for child in structure.children() for cls in _classes_in(child))


def as_penalty(penalty: Any, n_columns: int) -> Penalty:
    """A pytree. `L1` and `L2` become an `ElasticNet` with a factor for each column."""
    penalty = L1() if penalty is None else penalty
    if isinstance(penalty, type) or not (hasattr(penalty, "value") and hasattr(penalty, "prox")):
        raise TypeError(
            f"penalty is {penalty!r}. Pass an object with `value` and `prox`, such as "
            "penalties.L1(), penalties.L2() or penalties.ElasticNet(l1_ratio=0.5)."
        )
    if isinstance(penalty, GroupsAlong):
        raise TypeError(
            "GroupsAlong is for the arrays of minimize and optim. For groups of columns, use "
            "penalties.GroupLasso."
        )
    if isinstance(penalty, Monotone):
        penalty = by_position(penalty, Columns(n_columns))
    if isinstance(penalty, Sum | On):
        return as_sum(penalty, n_columns, as_penalty)
    if (parts := mixture_parts(penalty)) is not None:
        return _as_elastic_net(*parts, n_columns)
    if isinstance(penalty, MultiTask):
        net = _as_elastic_net(penalty.l1_ratio, penalty.factor, n_columns)
        is_ridge = is_concrete(net.l1_ratio) and net.l1_ratio == 0
        return net if is_ridge else MultiTask(net.l1_ratio, net.factor)
    # A subclass may have changed `value` or `prox`.
    if isinstance(penalty, Shorthand) and type(penalty).__module__.startswith("jaxreg."):
        return penalty._in_full(n_columns)
    if isinstance(penalty, Penalty) and is_concrete(penalty):
        penalty.check(n_columns)
    is_pytree = all(isinstance(leaf, ArrayLike) for leaf in jax.tree.leaves(penalty))
    if not is_pytree:
        penalty = _Adapted(None, (), _Opaque(penalty))
    elif not type(penalty).__module__.startswith("jaxreg."):
        penalty = _Adapted(penalty, _classes_in(jax.tree.structure(penalty)))
        like = jax.eval_shape(lambda own: own, penalty), floats(n_columns), floats()
        penalty = replace(penalty, snapshot=Snapshot(_all_methods, *like))
    value = _shape_of("The penalty's value", penalty.value, (n_columns,), ())
    prox = _shape_of("The penalty's prox", penalty.prox, (n_columns,), (), ())
    if (value, prox) != ((), (n_columns,)):
        raise ValueError(
            f"The penalty's value has shape {value} and its prox {prox}. "
            f"They must be one number, and one for each column: () and ({n_columns},)."
        )
    return penalty


def _as_elastic_net(l1_ratio: Any, factor: Any, n_columns: int) -> ElasticNet:
    if isinstance(factor, Mapping):
        raise TypeError(NEEDS_COLUMNS)
    l1_ratio, factor = as_numbers("l1_ratio", l1_ratio), as_numbers("factor", factor)
    # Ones stand in for traced values, so that their shapes are still checked.
    known = (a if is_concrete(a) else np.ones(a.shape) for a in (l1_ratio, factor))
    ElasticNet(*(a if a.ndim else a.item() for a in known)).check(n_columns)
    factor = namespace(factor).broadcast_to(nan_unless(factor >= 0, factor), (n_columns,))
    return ElasticNet(nan_unless((l1_ratio >= 0) & (l1_ratio <= 1), l1_ratio), factor)
