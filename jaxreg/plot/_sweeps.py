"""Take the part of a result that a picture shows, and name the entries of its lists."""

from typing import Any

import numpy as np

from jaxreg.results import CrossValidation, Fit, tables
from jaxreg.results.cross_validation import metric_names

METRIC_LABELS = {
    "mae": "mean absolute error",
    "misclassification": "share misclassified",
    "auc": "1 - AUC",
    "concordance": "1 - concordance",
}


def target_index(path: Fit, target: int, outputs: int | None) -> tuple[Any, ...]:
    """Indexes the axis of targets away, if there is one. `target` may count `outputs` instead."""
    count = path.alpha.shape[-1] if path._has_targets else outputs or 1
    if not isinstance(target, int | np.integer) or not -count <= target < count:
        raise IndexError(
            f"target is {target!r}, but there are {count} to choose from. Count them from 0."
        )
    return (..., int(target)) if path._has_targets else (...,)


def check_cv(cv: Any, takes_losses: bool = False) -> None:
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"cv is a {type(cv).__name__}. Pass the result of cross_validate.")
    if len(cv._shape) > (takes_losses and cv.path._has_losses):
        raise ValueError("cv has several losses, or an axis from vmap. Pick one to draw: cv[0].")


def best_place(cv: CrossValidation, own: tuple[Any, ...]) -> tuple[np.ndarray, ...]:
    """In each list, and then among the alphas. Each is one number, or one for each loss."""
    index = cv.best_index if isinstance(cv.best_index, tuple) else (cv.best_index,)
    return tuple(np.broadcast_to(part, cv.best.alpha.shape)[own] for part in index)


def ascending(path: Fit) -> Fit:
    if path._axes != ["alpha"] or not len(path):
        raise ValueError(
            f"The path has leading axes {path.alpha.shape}, but a picture needs just one, of "
            "alphas. Use fit_path, and of several losses, penalties or gammas pick one: path[0]."
        )
    return path[np.argsort(np.asarray(path.alpha), kind="stable")]


def metric_label(cv: CrossValidation) -> str:
    (name, *_), kinds = (
        metric_names(cv.metric) or ["error"],
        cv.path._each_loss.present(cv.path.alpha.shape),
    )
    if name == "deviance":
        losses = {kind.name for kind, *_ in kinds}
        name = f"{losses.pop()} deviance" if len(losses) == 1 else name
    return METRIC_LABELS.get(name, "mean squared error" if name == "squared deviance" else name)


def entries(path: Fit, axis: str) -> tuple[str, list[str]]:
    """What tells the entries of that axis apart, and each one's value of it."""
    line = path[tuple(slice(None) if name == axis else 0 for name in path._axes)]
    columns: tables.Columns = {}
    if axis == "loss":
        columns = tables.parameters(axis, line._each_loss.without_widths(), line.alpha.shape)
    elif line._model is not None:
        own = tables.parameters(axis, line._model.penalty, line.alpha.shape)
        columns = own if axis == "penalty" else {axis: np.asarray(line.gamma)}
    texts = {name: [_text(value) for value in own] for name, own in columns.items()}
    differing = {name: own for name, own in texts.items() if len(set(own)) > 1} or texts
    if len(numbers := [name for name in differing if name != axis]) == 1 and _tell_apart(
        differing[numbers[0]]
    ):
        return numbers[0], differing[numbers[0]]
    labels = []
    for k in range(len(line)):
        given = ", ".join(
            f"{name}={texts[name][k]}"
            for name in numbers
            if texts[name][k] and name not in tables.IMPLIED.get(texts[axis][k], ())
        )
        labels.append(texts[axis][k] + f"({given})" * bool(given) if texts else "")
    return axis, labels if _tell_apart(labels) else [
        f"{k} {own}".strip() for k, own in enumerate(labels)
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if np.isnan(value) else f"{value:.4g}"


def _tell_apart(labels: list[str]) -> bool:
    return all(labels) and len(set(labels)) == len(labels)


def in_words(title: str, value: str) -> str:
    if title not in ("loss", "penalty"):
        return f"{title}={value}"
    return f"{title} {value}" if value[0].isdigit() else value
