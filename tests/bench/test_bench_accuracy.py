"""That the benchmark grades fairly, and that its checks can fail."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression, MultiTaskLasso

from bench import data, everyday, judges
from bench.accuracy import MAX_EXCESS, grade, reference_from
from bench.contenders import sklearn_fits
from bench.contenders.folds import shared_gram
from bench.data import Source
from bench.exact import solve_path
from bench.objective import floor, mean_and_variance, objectives, penalty_scale, predict
from bench.problem import Answer, Problem
from bench.process import OverLimit, Programs, Solver, Stage, Worker


def small_problem(rows=80, columns=12, loss="squared"):
    problem = data.correlated(Source(), (rows, columns), 0.8, 4, 1e-2, loss)
    return replace(problem, alphas=problem.alphas[::20], folds=problem.folds % 3)


def staged(problem, folder):
    problem.save(folder)
    return Stage(problem, folder, Programs(), folder)


def as_cross_validate_shows(problem, fits):
    """The fits to all rows, and the folds' held-out predictions and errors."""
    eta = np.empty((len(problem.y), len(problem.alphas)))
    for path in range(1, problem.n_paths):
        rows = ~problem.training_rows(path)
        eta[rows] = predict(problem, rows, fits.coef[path], fits.intercept[path])
    errors = reference_from(problem, fits.coef, fits.intercept).fits.fold_errors
    return Answer(fits.coef[:1], fits.intercept[:1], errors, eta)


@pytest.fixture(scope="module")
def solved():
    problem = small_problem()
    fits = zip(*(solve_path(problem, path, problem.alphas) for path in range(4)), strict=True)
    reference = reference_from(problem, *map(np.array, fits))
    return problem, reference, reference.fits


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize("shape", [(80, 12), (30, 90)])
def test_exact_fits_meet_the_optimality_conditions(loss, shape):
    problem = small_problem(*shape, "squared" if loss == "squared" else "logistic")
    X = problem.X * np.geomspace(0.1, 100, shape[1])[None] + 5
    problem = replace(
        problem, X=X, loss=loss, standardize=True, offset=np.linspace(-1, 1, shape[0])
    )
    rows = problem.training_rows(2)
    for alpha, coef, intercept in zip(
        problem.alphas, *solve_path(problem, 2, problem.alphas), strict=True
    ):
        mean, _ = mean_and_variance(loss, (X @ coef + intercept + problem.offset)[rows])
        residual = problem.y[rows] - mean
        pull = residual @ X[rows] / rows.sum() / penalty_scale(problem, rows) / alpha
        assert abs(residual.mean()) < 1e-6
        assert np.abs(pull).max() < 1 + 1e-3
        np.testing.assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=1e-3)


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_one_bad_fold_fit_fails_the_rule(solved, factor, tmp_path):
    problem, _, fits = solved
    coef = fits.coef.copy()
    coef[2, -1] *= factor
    stage, loose = staged(problem, tmp_path), replace(fits, coef=coef)
    for grader in (judges.exact(stage, loose), judges.spot(stage, loose, paths=3, picks=[4])):
        assert grader(fits)["accurate"]
        grades = grader(loose)
        assert grades["path_excess"] < MAX_EXCESS < grades["fold_excess"]
        assert not grades["accurate"]


def test_a_bad_fold_fit_shows_in_its_held_out_predictions(solved):
    problem, reference, fits = solved
    coef = fits.coef.copy()
    coef[2, -1] *= 1.001
    loose = replace(fits, coef=coef)
    grades = grade(problem, [reference], as_cross_validate_shows(problem, loose))
    actual = grade(problem, [reference], loose)["fold_excess"]
    assert grades["implied_excess"] == pytest.approx(actual, rel=0.1)
    assert not grades["accurate"]


def test_a_loose_reference_is_noticed(solved):
    problem, reference, fits = solved
    with pytest.raises(RuntimeError, match="beat the reference"):
        grade(problem, [replace(reference, minima=reference.minima * (1 + 1e-7))], fits)


@pytest.mark.parametrize(("factor", "accurate"), [(1.0, True), (1.001, False)])
def test_timed_errors_must_come_from_the_graded_folds(solved, factor, accurate):
    problem, reference, fits = solved
    timed = replace(as_cross_validate_shows(problem, fits), fold_errors=fits.fold_errors * factor)
    assert grade(problem, [reference], timed)["accurate"] is accurate


def test_a_peer_is_graded_and_stopped_at_its_limit(solved, tmp_path):
    problem, reference, _ = solved
    peer = Solver("scikit-learn", "sklearn_lasso", "shared-gram")
    with Worker(peer, staged(problem, tmp_path)) as worker:
        worker.run(1e-8)
        grades = grade(problem, [reference], worker.answer())
        assert grades["accurate"]
        assert grades["fold_error_deviation"] < 1e-5
        worker.open(staged(data.correlated(Source(), (500, 500), 0.99, 100, 1e-4), tmp_path))
        with pytest.raises(OverLimit):
            worker.run(1e-12, limit=0.1)
        assert worker.closed


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    problem = data.many_targets(Source(), (200, 20), 3, ridge=False)
    problem = replace(problem, alphas=np.geomspace([1] * 3, 0.01, 4))
    stage = staged(problem, tmp_path_factory.mktemp("targets"))
    grader = judges.tight_peer(stage, Answer(), judges.TIGHT_SKLEARN)
    with np.load(stage.cached("scikit-learn.npz")) as tight:
        return problem, grader, Answer(**tight)


def test_a_peer_in_float32_stays_in_float32(targets):
    problem, dtypes = targets[0].in_precision("float32"), set()

    def solve(gram, Xy, y, alphas):
        dtypes.update(part.dtype for part in (gram, Xy, y))
        return np.zeros((len(alphas), len(Xy)))

    for path in range(problem.n_paths):
        shared_gram(problem, solve)(path)
    assert dtypes == {np.dtype("float32")}


@pytest.mark.parametrize("path", [0, 3], ids=["all rows", "a fold"])
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_one_bad_fit_of_one_target_fails_the_rule(targets, path, factor):
    _, grader, tight = targets
    assert grader(tight)["accurate"]
    coef = tight.coef.copy()
    coef[path, -1, 1] *= factor
    assert not grader(replace(tight, coef=coef))["accurate"]


def test_the_judge_of_streamed_jobs_would_notice_a_miss(tmp_path):
    problem = data.mapped_file(Source(scratch=tmp_path), (3000, 20))
    doubled = replace(problem, X=problem.X.astype(float), y=2 * problem.y)
    coef, intercept = solve_path(doubled, 0, np.array([0.1]))
    assert judges.violation(doubled, coef[0], intercept[0], 0.1) < 1e-3
    assert judges.violation(problem, coef[0], intercept[0], 0.1) > 1


@pytest.mark.parametrize("ridge", [True, False])
def test_the_multinomial_floor_is_never_above_the_minimum_and_meets_it(ridge):
    drawn = data.independent_classes(Source(), (120, 8), 3)
    X, y, alpha = drawn.X * np.linspace(0.5, 2, 8), drawn.y, 0.02
    model = {"penalty": "ridge"} if ridge else {"standardize": True}
    problem = Problem(X, y, np.array([alpha]), loss="multinomial", **model)

    def objective_and_floor(coef, intercept):
        objective = objectives(problem, 0, coef[None], intercept[None])[0]
        return objective, floor(problem, coef, intercept, alpha)

    spread = 1 if ridge else X.std(0)
    peer = LogisticRegression(C=1 / (alpha * len(y)), l1_ratio=0 if ridge else 1, solver="saga")
    peer.set_params(tol=1e-12, max_iter=10**5, random_state=0).fit(X / spread, y)
    best = peer.coef_ / spread
    least, bound = objective_and_floor(best, peer.intercept_)
    assert bound == pytest.approx(least, rel=1e-9)

    for coef, intercept in (
        (0.9 * best, peer.intercept_),
        (best, np.add(peer.intercept_, [0.1, 0, 0])),
    ):
        objective, bound = objective_and_floor(coef, intercept)
        assert bound <= least * (1 + 1e-12)
        assert objective > least * (1 + MAX_EXCESS)


@pytest.mark.parametrize(
    "model",
    [
        {"penalty": "ridge", "positive": True},
        {"penalty": "ridge", "loss": "poisson", "signal": 0.2},
        {"penalty": "ridge", "loss": "logistic"},
        {"penalty": "net", "l1_ratio": 0.3},
        {"penalty": "multi-task", "outputs": 3},
        {"fit_intercept": False},
    ],
)
def test_the_floor_of_each_everyday_model_is_its_minimum(model):
    problem = everyday.gaussian(Source(), (80, 12), 4, alphas=np.array([0.05]), **model)
    peer = {
        "net": ElasticNet(0.05, l1_ratio=0.3, tol=1e-14),
        "multi-task": MultiTaskLasso(0.05, tol=1e-14),
    }.get(problem.penalty)
    peer = (sklearn_fits._estimator(problem, 1e-13) if peer is None else peer).fit(
        problem.X, problem.y
    )
    coef = peer.coef_.reshape(*problem.y.shape[1:], -1)
    intercept = np.reshape(peer.intercept_, problem.y.shape[1:])
    (least,) = objectives(problem, 0, coef[None], intercept[None])
    assert floor(problem, coef, intercept, 0.05) == pytest.approx(least, rel=1e-9)
    assert floor(problem, 0.9 * coef, intercept, 0.05) < least
