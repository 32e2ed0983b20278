"""The table of jobs. A row gives the data, the solvers, the judge and jaxreg's further options."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bench import data, everyday, judges, pins
from bench.data import Source
from bench.judges import Judge
from bench.problem import Problem, Record
from bench.process import Solver
from jaxreg.losses import Huber, Quantile
from jaxreg.penalties import L1, L2, MCP, ElasticNet, GroupLasso, L1Ball, Lp, MultiTask
from jaxreg.solvers import ProximalGradient

Data = Callable[[Source], Problem]
ALL_PATHS = 1000


@dataclass(frozen=True)
class Job:
    """jaxreg's call is `fit` if given an `alpha`, `cross_validate` if folds, or else `fit_path`.

    Attributes:
        solvers: jaxreg comes first.
        judge: Finds the minima that the accuracy rule needs.
        options: Keywords of that call, beyond those that the data settles.
        audit: Judge jaxreg's folds by more than their held-out errors.
        fresh: Start new processes with no disk cache, and so record the first call and its memory.
        patience: A solver sits out once its rounds add up to these seconds, or to its limit.
    """

    group: str
    name: str
    data: Data
    solvers: list[Solver]
    judge: Judge = judges.exact
    options: Record = field(default_factory=dict)
    audit: bool = True
    fresh: bool = True
    patience: float = 15


def given(function: Callable[..., Any], *values: Any) -> Any:
    """`function` with all but its first argument filled in."""
    return lambda first: function(first, *values)


def each(solver: Solver, *variants: str, **changes: Any) -> list[Solver]:
    return [replace(solver, variant=variant, **changes) for variant in variants]


# Solvers. Each ladder starts at a looser tolerance than the package's default.
JAXREG = Solver("jaxreg", "jaxreg_calls", role="ours", limit=1800)
GLMNET = Solver("glmnet", "glmnet", tolerance=1e-5, ladder=ALL_PATHS)
SKLEARN = Solver("scikit-learn", "sklearn_lasso", tolerance=1e-2, ladder=ALL_PATHS)
ADELIE = Solver("adelie", "adelie_lasso", tolerance=1e-5, ladder=ALL_PATHS)
SKGLM = Solver("skglm", "skglm_lasso", tolerance=1e-2, ladder=ALL_PATHS)
SKLEARN_RIDGE = Solver("scikit-learn", "sklearn_ridge")
SKLEARN_LOOP = Solver("scikit-learn", "sklearn_loops", tolerance=1e-4)
HIMALAYA = Solver("himalaya", "himalaya_ridge", limit=300)
# `cv.glmnet` shows only its fits to all rows. Its default `thresh` is 1e-7.
CV_GLMNET = replace(GLMNET, variant="cv", role="usual", limit=300, ladder=1)
DEFAULT_GLMNET = replace(CV_GLMNET, role="default", tolerance=1e-7, ladder=0)

ONE_FIT = Solver("scikit-learn", "sklearn_fits", role="usual", tolerance=1e-2, ladder=1)
ONE_PATH = replace(GLMNET, role="usual", ladder=1)

USUAL = [JAXREG, *each(JAXREG, "jit"), *each(GLMNET, "cv", role="usual", limit=60)]
USUAL += each(SKLEARN, "cv", role="usual", limit=60)
ON_COLUMNS = [*each(SKLEARN, "columns"), *each(ADELIE, "columns"), *each(SKGLM, "columns")]
ON_GRAM = [*each(GLMNET, "covariance"), *each(SKLEARN, "fold-gram", "shared-gram")]
ON_GRAM += each(ADELIE, "shared-gram")
ON_TALL = [*USUAL, *ON_GRAM, *each(SKGLM, "shared-gram")]  # It needs more rows than columns.
ON_WIDE = [*USUAL, *each(GLMNET, "naive"), *ON_COLUMNS]
ON_LOGISTIC = [*USUAL, *each(JAXREG, "own loss"), *each(GLMNET, "Newton", "modified.Newton")]
ON_RIDGE = [JAXREG, *each(SKLEARN_RIDGE, "cholesky", "svd")]
ON_REAL = [JAXREG, CV_GLMNET, DEFAULT_GLMNET]
ON_CLASSES = [JAXREG, replace(CV_GLMNET, tolerance=1e-7, limit=1800)]
ON_PROBE = [JAXREG, *each(SKLEARN_LOOP, "newton-cg", tolerance=1e-5, limit=1800, ladder=1)]
ON_TARGETS = [JAXREG, *each(SKLEARN, "shared-gram", "shared-gram float32", limit=180)]
ON_SETS = [*each(JAXREG, "vmap float64", "vmap float32"), *each(SKLEARN_LOOP, "each set")]
ON_DEVICE = each(JAXREG, "", "X on the device")
# For the logistic loss, no peer that installs beside JAX comes near it.
ON_HOST = replace(JAXREG, variant="on the CPU", role="host", limit=150)

# Data. The numbers of `correlated` are its shape, correlation, true columns and alpha ratio.
TALL = given(data.correlated, (50_000, 500), 0.8, 50, 1e-3)
LOGISTIC = given(data.correlated, (20_000, 200), 0.8, 30, 1e-3, "logistic")
WIDE = given(data.correlated, (200, 10_000), 0.6, 20, 1e-2)
SQUARE = given(data.correlated, (2_000, 2_000), 0.8, 100, 1e-2)
SWEEP = partial(given, data.correlated, (1_000_000, 1_000), 0.8, 100, 1e-3)
MANY_COLUMNS = given(data.correlated, (100_000, 4_000), 0.8, 100, 1e-3, "logistic")
PERMUTED = given(data.correlated, (500, 100), 0.8, 10, 1e-3)
TARGETS = partial(given, data.many_targets, (5_000, 1_000))
PIN_TALL = partial(given, data.correlated, (4_000, 120), 0.8, 15, 1e-3)
PIN_LARGE = partial(given, data.correlated, (20_000, 200), 0.8, 30, 1e-3)
PIN_WIDE = partial(given, data.correlated, (100, 2_000), 0.6, 10, 1e-2)
PIN_SQUARE = given(data.correlated, (500, 500), 0.8, 40, 1e-2)
PIN_CLASSES = given(data.independent_classes, (1_000, 80), 5)
PIN_TARGETS = partial(given, data.many_targets, (1_000, 120))

SPOT = partial(judges.spot, paths=2, picks=[10, 50, 99])
SPOT_LAST = partial(judges.spot, paths=1, picks=[99])  # A fold would copy 8 GB on the host.
LASSO_BOUND = partial(judges.dual_bound, tol=1e-13)
RIDGE_BOUND = partial(judges.dual_bound, tol=1e-10)
BY_GLMNET = partial(judges.tight_peer, peer=judges.TIGHT_GLMNET, path=0)
BY_SKLEARN = partial(judges.tight_peer, peer=judges.TIGHT_SKLEARN)
unaudited = partial(Job, audit=False)


def real(name: str, loss: str) -> Job:
    return Job("real", name, given(data.real_set, name, loss), ON_REAL)


def classes(name: str, source: Data | None = None) -> Job:
    source = source or given(data.real_set, name, "multinomial")
    return unaudited("classes", name, source, ON_CLASSES, LASSO_BOUND)


def normal(shape: tuple[int, int], **settings: Any) -> Data:
    return partial(everyday.gaussian, shape=shape, **settings)


def one_fit(name: str, source: Data, alpha: float, **model: Any) -> Job:
    source = partial(everyday.one_fit, whole=source, alpha=alpha, **model)
    return unaudited("everyday", name, source, [JAXREG, ONE_FIT], LASSO_BOUND)


def one_path(name: str, source: Data, alphas: int = 100, peer: Solver = ONE_PATH) -> Job:
    group = "everyday" if peer is ONE_PATH else "grouped"
    return unaudited(group, name, source, [JAXREG, peer], LASSO_BOUND, {"alphas": alphas})


def gpu(name: str, source: Data, solvers: list[Solver], judge: Judge = SPOT) -> Job:
    return unaudited("gpu", name, source, solvers, judge, patience=3)


def briefly(variant: str, limit: float = 10) -> list[Solver]:
    """There is no time for a ladder, so scikit-learn starts at a tolerance that usually serves."""
    return each(SKLEARN, variant, tolerance=1e-5, limit=limit, ladder=0)


def pin(name: str, source: Data, variant: str = "", **options: Any) -> Job:
    """These share a process, and so whatever programs their shapes let them share."""
    options = ({} if "alpha" in options else {"alphas": 40}) | options
    source, solvers = given(data.bare, source), each(JAXREG, variant)
    job = unaudited("pinned", f"pin-{name}", source, solvers, pins.judge, options)
    return replace(job, fresh=False, patience=2)


# fmt: off
ROWS = [
    one_fit("logistic-ridge", normal((3_000, 3_000), loss="logistic"), 0.01, penalty="ridge"),
    one_fit("large-support", normal((3_000, 2_100), true_columns=1_000, noise=5), 0.05),
    one_fit("poisson-ridge", normal((50_000, 100), signal=1 / 6, loss="poisson"), 1e-3,
            penalty="ridge"),
    one_fit("positive-ridge", normal((100, 2_000)), 0.1, penalty="ridge", positive=True),
    one_fit("text-lasso", data.messages, 2e-5, fit_intercept=False),
    one_fit("text-ridge", data.messages, 2e-5, penalty="ridge"),
    one_fit("wide-targets", normal((100, 2_000), true_columns=10, outputs=30), 0.3),
    one_fit("logistic-targets", normal((1_000, 50), true_columns=5, outputs=100, loss="logistic"),
            1e-3, penalty="ridge"),
    one_path("wide-net", normal((100, 5_000), penalty="net", l1_ratio=0.01)),
    one_path("genes-net", given(everyday.genes, "leukemia", 0.02)),
    one_path("long-path", normal((200, 2_000)), 1_000),
    one_path("multi-task", normal((100, 1_000), true_columns=10, outputs=10, correlation=0.5,
                                  penalty="multi-task"), 20),
    one_path("twenty-classes", normal((3_000, 50), true_columns=40, outputs=20, signal=0.3,
                                      loss="multinomial"), 30),
    one_path("group-lasso", normal((500, 2_000), true_columns=50, correlation=0.2, penalty="group",
                                   group_size=5), peer=replace(ADELIE, role="usual", ladder=1)),
    Job("workloads", "tall", TALL, ON_TALL),
    Job("workloads", "logistic", LOGISTIC, ON_LOGISTIC + ON_COLUMNS),
    Job("workloads", "wide", WIDE, ON_WIDE),
    Job("workloads", "square", SQUARE, ON_WIDE + ON_GRAM),
    Job("ridge", "ridge-tall", given(data.ridge, TALL), ON_RIDGE),
    Job("ridge", "ridge-wide", given(data.ridge, WIDE), ON_RIDGE + each(SKLEARN_RIDGE, "kernel")),
    real("gasoline", "squared"),
    real("riboflavin", "squared"),
    real("ames", "squared"),
    real("california_housing", "squared"),
    real("leukemia", "logistic"),
    real("colon", "logistic"),
    real("saheart", "logistic"),
    real("arcene", "logistic"),
    real("spam", "logistic"),
    real("car_claims", "poisson"),
    Job("small", "diabetes", data.diabetes, [JAXREG]),
    unaudited("small", "many-small", given(data.many_sets, 1_000, (200, 20)), ON_SETS),
    classes("khan_srbct"),
    classes("zip_digits"),
    classes("independent", given(data.independent_classes, (3_000, 200), 10)),
    unaudited("classes", "probe", given(data.embeddings, (20_000, 768), 100), ON_PROBE,
              RIDGE_BOUND),
    unaudited("targets", "targets-ridge", TARGETS(2_000, True),
              [JAXREG, *each(HIMALAYA, "float64", "float32")], partial(judges.exact, targets=2)),
    Job("targets", "targets-lasso", TARGETS(100, False), ON_TARGETS, BY_SKLEARN,
        {"alphas": 20, "alpha_ratio": 1e-3}),
    unaudited("sparse", "messages", data.messages, ON_REAL, BY_GLMNET, {"alpha_ratio": 0.01}),
    unaudited("sparse", "sparse-square", given(data.sparse_square, 100_000), ON_REAL, BY_GLMNET,
              {"alpha_ratio": 0.01}),
    unaudited("streamed", "streamed-squared", given(data.mapped_file, (4_000_000, 500)), [JAXREG],
              judges.optimality),
    unaudited("streamed", "streamed-logistic",
              given(data.mapped_file, (1_000_000, 100), "logistic"), [JAXREG], judges.optimality),

    gpu("sweep-squared", SWEEP(), ON_DEVICE + briefly("shared-gram", 60), SPOT_LAST),
    gpu("sweep-logistic", SWEEP("logistic"), [*ON_DEVICE, ON_HOST], SPOT_LAST),
    gpu("gpu-targets", TARGETS(2_000, True), [JAXREG, *each(HIMALAYA, "float64", limit=60)],
        partial(judges.exact, targets=2)),
    gpu("large-probe", given(data.embeddings, (100_000, 768), 1_000), [JAXREG],
        partial(RIDGE_BOUND, last_only=True)),
    gpu("permutations", given(data.permuted, PERMUTED, 1_000),
        each(JAXREG, "jit of vmap") + briefly("shared-gram", 60), partial(judges.exact, targets=2)),
    gpu("gpu-tall", TALL, [JAXREG, *briefly("shared-gram")]),
    gpu("gpu-logistic", LOGISTIC, [JAXREG, ON_HOST]),
    gpu("gpu-wide", WIDE, [JAXREG, *briefly("columns")]),
    gpu("gpu-square", SQUARE, [JAXREG, *briefly("shared-gram")]),
    unaudited("budgets", "many-columns", MANY_COLUMNS, [JAXREG], judges.optimality,
              {"alphas": 20, "alpha_ratio": 0.1}),

    pin("lasso-tall", PIN_TALL(), folds=5),
    pin("net-tall", PIN_TALL(), folds=5, penalty=ElasticNet(0.5), standardize=True),
    pin("unpenalized-columns", PIN_TALL(), folds=5, penalty=L1(1.0 * (np.arange(120) >= 5))),
    pin("bounds", PIN_TALL(), folds=5, bounds=(0, 0.5)),
    pin("relaxed", PIN_TALL(), folds=5, gamma=[0, 0.5, 1]),
    pin("ridge-tall", PIN_TALL(), folds=5, penalty=L2()),
    pin("ridge-loo", PIN_TALL(), folds="loo", penalty=L2()),
    pin("least-squares", PIN_TALL(), alpha=0.0),
    pin("group-lasso", PIN_TALL(), folds=5, penalty=GroupLasso(np.arange(120) // 4)),
    pin("mcp", PIN_TALL(), folds=5, penalty=MCP()),
    pin("lp", PIN_TALL(), penalty=Lp(1.5), alphas=np.geomspace(1, 1e-3, 40)),
    pin("l1-ball", PIN_TALL(), penalty=L1Ball(), alphas=np.geomspace(2, 0.1, 40)),
    pin("huber", PIN_TALL(), loss=Huber(delta=1.0)),
    pin("quantile", PIN_TALL(), loss=Quantile(0.8, smoothing=0.1)),
    pin("poisson-offset", PIN_TALL("poisson"), folds=5),
    pin("proximal-gradient", PIN_TALL(), alpha=0.05, solver=ProximalGradient()),
    pin("jit", PIN_TALL(), "jit", folds=5),
    pin("lasso-large", PIN_LARGE(), folds=5),
    pin("logistic-large", PIN_LARGE("logistic"), folds=5),
    pin("lasso-square", PIN_SQUARE, folds=5),
    pin("net-square", PIN_SQUARE, folds=5, penalty=ElasticNet(0.5)),
    pin("ridge-square", PIN_SQUARE, folds=5, penalty=L2()),
    pin("lasso-wide", PIN_WIDE(), folds=5),
    pin("net-wide", PIN_WIDE(), folds=5, penalty=ElasticNet(0.5)),
    pin("logistic-wide", PIN_WIDE("logistic"), folds=5),
    pin("ridge-wide", PIN_WIDE(), folds=5, penalty=L2()),
    pin("multinomial-lasso", PIN_CLASSES),
    pin("multinomial-ridge", PIN_CLASSES, penalty=L2()),
    pin("multi-task", PIN_TARGETS(5, False), penalty=MultiTask(), alphas=20),
    pin("targets-lasso", PIN_TARGETS(32, False), folds=5, alphas=20),
    pin("targets-ridge-tall", PIN_TARGETS(200, True), folds=5, alphas=20),
    pin("targets-ridge-wide", given(data.many_targets, (100, 2_000), 50, True), folds=5, alphas=20),
    pin("sparse", given(data.sparse_square, 3_000), alphas=20, alpha_ratio=0.05),
    pin("sharded-squared", PIN_TALL(), "sharded", folds=5),
    pin("sharded-logistic", PIN_TALL("logistic"), "sharded", folds=5),
    # Just over the size up to which a file is read whole.
    pin("streamed", given(data.mapped_file, (340_000, 100))),
]
# fmt: on
JOBS = {job.name: job for job in ROWS}
GROUPS = {job.group: [own.name for own in ROWS if own.group == job.group] for job in ROWS}
PEERS = sorted({solver.package for job in ROWS for solver in job.solvers} - {"jaxreg"})
