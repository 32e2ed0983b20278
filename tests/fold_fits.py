"""The fits that `cross_validate` scores and drops, to be held to the accuracy rule."""

from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import many_alphas
from jaxreg.selection.cross_validation import splits_for
from jaxreg.sweep.axes import stack
from jaxreg.sweep.driver import sweep_target
from jaxreg.sweep.fits import to_fit
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import prepare


def fit_folds(X, y, alphas, *, folds, seed=0, **keywords):
    """The path on all rows, and then each fold's."""
    options = Options.of({"loss": "squared", "fit_intercept": True} | keywords)
    container = Container.of(X)
    with container.scope():
        request = prepare(X, y, many_alphas(alphas, None), options, container)
        group = PathGroup(request, splits_for(request, X, y, folds, seed))
        paths = [to_fit(own, k)[0] for own in sweep_target([group]) for k in range(len(own.paths))]
        return container.deliver(stack(paths, 0))
