"""One awkward data set, and the ways to store it, for the tests of data that does not fit."""

import numpy as np
import support
from numpy.testing import assert_allclose
from reference import Model, assert_optimal, pairs_of, respond

N, P = 203, 12  # The rows divide evenly into neither blocks nor devices.
WEIGHT = np.r_[0, 0, np.random.default_rng(1).uniform(0.2, 3, N - 2)]


def awkward(loss="squared", n=N, p=P, **options):
    """Mostly zeros, with one column far from zero, one empty and one constant."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.3)
    X[:, 1], X[:, 2], X[:, 3] = 1e4 + rng.standard_normal(n), 0, 3
    return Model(X, respond(loss, X[:, 0] + X[:, 4] - (X[:, 1] - 1e4) / 2, rng), loss, **options)


def assert_matches_the_reference(model, stored):
    cv = support.cross_validate(model.but(X=stored), tol=1e-10)
    errors = model.fold_errors(support.ALPHAS, pairs_of(support.fold_ids(len(model.y))))
    offset = 0 if model.offset is None else model.offset
    assert cv.fold_converged.all()
    assert_allclose(cv.fold_errors, errors, rtol=1e-4)
    assert_optimal(model, cv.path, tol=1e-10)
    assert_allclose(
        cv.path.linear_predictor(stored, model.offset),
        cv.path.coef @ model.X.T + cv.path.intercept[:, None] + offset,
        atol=1e-9,
    )


def stream_in_blocks_of(rows, monkeypatch, columns=P):
    support.tune(monkeypatch, read_whole_bytes=0, read_bytes=8 * columns * rows)


class Sliced:
    """Has only a shape and slices of rows, whose lengths it keeps."""

    def __init__(self, array):
        self._array, self.shape, self.reads = array, array.shape, []

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        self.reads.append(len(self._array[rows]))
        return self._array[rows]

    @property
    def passes(self):
        return sum(self.reads) / len(self._array)
