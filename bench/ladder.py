"""Find a peer's loosest tolerance that meets the accuracy rule, and remember it on disk."""

from collections.abc import Callable

from bench.judges import Grader
from bench.machine import core_count
from bench.process import OverLimit, Solver, Stage, Worker

RUNGS = [float(f"{digit}e-{power}") for power in range(1, 17) for digit in (3, 1)]


def rungs_from(start: float) -> list[float]:
    return [tolerance for tolerance in RUNGS if tolerance <= start]


def descend(passes: Callable[[float, int], bool], start: float, paths: int) -> tuple[float, bool]:
    """The rung reached, and whether all paths passed. Out of time, it is the last that ended.

    Paths go one at a time, so a rung that fails costs a fraction of a job.
    """
    path, ended = 0, None
    for rung in rungs_from(start):
        try:
            while path < paths and passes(rung, path):
                path, ended = path + 1, rung
        except OverLimit:
            if ended is None:
                raise
            break
        if path == paths:
            return rung, True
        ended = rung
    return ended or start, False


def loosest_tolerance(
    peer: Solver, version: str, stage: Stage, grade: Grader
) -> tuple[float, bool]:
    n_paths = stage.problem.n_paths
    if not peer.ladder:
        return peer.tolerance, True
    file = stage.cached(f"{peer.name}-{version}-{peer.ladder}.txt")
    if file.exists():
        return float(file.read_text()), True
    parallel = peer.role == "tuned" or peer.package == "scikit-learn"
    # A path's share of the limit, and a second for the set-up that all paths would share.
    limit = 1 + peer.limit * (min(core_count(), n_paths) if parallel else 1) / n_paths
    with Worker(peer, stage) as worker:

        def passes(tolerance: float, path: int) -> bool:
            worker.run(tolerance, path, limit)
            return grade(worker.answer(), path)["accurate"]

        tolerance, passed = descend(passes, peer.tolerance, min(peer.ladder, n_paths))
    if passed:  # A busy machine may be why it ran out of time, so a failure is not kept.
        file.write_text(repr(tolerance))
    return tolerance, passed
