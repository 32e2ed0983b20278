"""The routes by which each peer can do each job."""

from dataclasses import dataclass

from bench.job import Job

PACKAGES = ("glmnet", "scikit-learn", "adelie", "skglm")
RUNNERS = {
    "glmnet": "glmnet",
    "scikit-learn": "sklearn_lasso",
    "adelie": "adelie_lasso",
    "skglm": "skglm_lasso",
}
# Calibration starts here and tightens. Each is looser than the package's default.
LOOSEST = {"glmnet": 1e-5, "scikit-learn": 1e-2, "adelie": 1e-5, "skglm": 1e-2}
GLMNET_DEFAULT_THRESH = 1e-7
# Seconds for a whole job. A peer slower than this is far from setting the bar.
LIMITS = {"tuned": 40.0, "usual": 60.0, "real": 300.0}


@dataclass(frozen=True)
class Route:
    """One way to use a peer.

    A `usual` route is the package's own cross-validation. A `tuned` one loops its path function
    over the folds on all cores. A `default` one is usual, but not held to the accuracy rule.
    """

    package: str
    role: str
    runner: str
    variants: tuple[str, ...]  # Calibration picks the fastest.
    limit: float
    label: str = ""
    fixed_tolerance: float | None = None  # If given, there is nothing to calibrate.
    judged_on_folds: bool = True

    @property
    def name(self) -> str:
        return f"{self.package} {self.role}" + (f", {self.label}" if self.label else "")

    @property
    def parallel(self) -> bool:
        return self.role == "tuned" or self.package == "scikit-learn"


def routes(group: str, job: Job) -> list[Route]:
    match group:
        case "workloads":
            return _workload_routes(job)
        case "ridge":
            return _ridge_routes(job)
        case "real":
            return _real_routes()
        case _:
            return []


def _workload_routes(job: Job) -> list[Route]:
    rows, columns = job.X.shape

    def route(package: str, role: str, variants: tuple[str, ...], label: str = "") -> Route:
        return Route(package, role, RUNNERS[package], variants, LIMITS[role], label)

    def by_shape(with_gram: str, without: str) -> tuple[str, ...]:
        if job.loss != "squared" or columns > 2 * rows:
            return (without,)
        return (with_gram,) if rows > 2 * columns else (with_gram, without)

    logistic = job.loss == "logistic"
    found = [
        route("glmnet", "usual", ("cv",)),
        route("scikit-learn", "usual", ("cv",)),
        route(
            "glmnet",
            "tuned",
            ("Newton", "modified.Newton") if logistic else by_shape("covariance", "naive"),
        ),
        route("scikit-learn", "tuned", by_shape("fold-gram", "columns")),
        route("adelie", "tuned", by_shape("shared-gram", "columns")),
        # Its Gram route takes a Cholesky factor, which needs more rows than columns.
        route("skglm", "tuned", by_shape("shared-gram", "columns")[-1:]),
    ]
    if "shared-gram" in by_shape("shared-gram", "columns"):
        found.append(route("scikit-learn", "tuned", ("shared-gram",), "shared Gram"))
    return found


def _ridge_routes(job: Job) -> list[Route]:
    rows, columns = job.X.shape
    solvers = ("cholesky", "svd", "kernel") if columns > rows else ("cholesky", "svd")
    return [
        Route("scikit-learn", "tuned", "sklearn_ridge", (name,), LIMITS["tuned"], name, 0.0)
        for name in solvers
    ]


def _real_routes() -> list[Route]:
    """`cv.glmnet` shows only its fits to all rows, so only they are held to the rule."""
    limit = LIMITS["real"]
    return [
        Route("glmnet", "usual", "glmnet", ("cv",), limit, judged_on_folds=False),
        Route("glmnet", "default", "glmnet", ("cv",), limit, "", GLMNET_DEFAULT_THRESH),
    ]
