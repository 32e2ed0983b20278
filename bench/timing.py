"""Time one contender on one job, and grade what it returned."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bench.accuracy import Reference, assess, deviation
from bench.calibration import rungs_from
from bench.job import Job, Record, Solution
from bench.objective import held_out_errors
from bench.peers import Route
from bench.process import OverLimit, Runner, RunnerFailed, Stage

JAXREG_LIMIT = 600.0
REPEATS = 3
SLOW_SECONDS = 5.0  # A run this long is timed once.
BRIEF_SECONDS = 0.5  # Runs shorter than this in total are mostly noise, so they go on.
# Errors from fits within the accuracy rule can still move by about its square root, and further
# where few rows are held out. The peers' deviations, at the same accuracy, are shown beside ours.
MAX_FOLD_ERROR_DEVIATION = 2e-2
# The timed call's errors must be those of the fold fits that were graded, up to float32 scoring.
MAX_SCORING_DEVIATION = 1e-4


@dataclass(frozen=True)
class JaxregRun:
    facts: Record
    timed: Solution  # From `cross_validate`, which drops the folds' coefficients.
    with_folds: Solution | None  # From the same lanes, run again to keep them.


def with_status(measure: Callable[[], Record]) -> Record:
    """Make a record of a failure too, so that one contender cannot end the whole benchmark."""
    try:
        return {"status": "ok", **measure()}
    except (OverLimit, RunnerFailed) as failure:
        return failure_record(failure)


def failure_record(failure: OverLimit | RunnerFailed) -> Record:
    if isinstance(failure, OverLimit):
        return {"status": "over limit"}
    return {"status": "failed", "reason": str(failure)}


def best_time(run: Callable[[], Record]) -> Record:
    replies = [run()]
    while replies[-1]["seconds"] < SLOW_SECONDS and (
        len(replies) < REPEATS or sum(reply["seconds"] for reply in replies) < BRIEF_SECONDS
    ):
        replies.append(run())
    best = min(replies, key=lambda reply: reply["seconds"])
    return {**best, "repeats": len(replies)}


def time_peer(
    route: Route, variant: str, tolerance: float, stage: Stage, reference: Reference
) -> Record:
    """Accuracy does not always improve with tolerance, so a calibrated one may need a notch."""
    attempts = [tolerance] if route.fixed_tolerance is not None else rungs_from(tolerance)[:3]
    record: Record = {}
    with Runner(route.runner, stage) as runner:
        for rung in attempts:
            timed = best_time(lambda rung=rung: runner.run(variant, route.limit, rung))
            record = {"tolerance": rung, "seconds": timed["seconds"], "repeats": timed["repeats"]}
            record |= assess(stage.job, reference, runner.solution())
            if record["accurate"] is not False:
                break
    return record


def run_jaxreg(
    stage: Stage, model: str, *, keep_folds: bool = True, count_work: bool = False
) -> JaxregRun:
    with Runner("jaxreg_cv", stage) as runner:
        holding_input = runner.memory_mb("VmRSS")
        first_call = runner.run(f"{model}:time", JAXREG_LIMIT)["seconds"]
        facts = best_time(lambda: runner.run(f"{model}:time", JAXREG_LIMIT))
        peak = runner.memory_mb("VmHWM")
        facts["first_call_seconds"] = first_call
        facts["peak_extra_mb"] = None if None in (peak, holding_input) else peak - holding_input
        timed, with_folds = runner.solution(), None
        if count_work:
            facts["flops"] = runner.run(f"{model}:count", JAXREG_LIMIT)["flops"]
        if keep_folds:
            runner.run(f"{model}:folds", JAXREG_LIMIT)
            with_folds = runner.solution()
    return JaxregRun(facts, timed, with_folds)


def grade_jaxreg(job: Job, reference: Reference, run: JaxregRun) -> Record:
    solution, scoring_deviation = run.timed, None
    if run.with_folds is not None:
        coef = np.concatenate([run.timed.coef, run.with_folds.coef[1:]])
        intercept = np.concatenate([run.timed.intercept, run.with_folds.intercept[1:]])
        solution = replace(run.timed, coef=coef, intercept=intercept)
        rescored = [held_out_errors(job, k, coef[k], intercept[k]) for k in range(1, job.n_paths)]
        scoring_deviation = deviation(run.timed.fold_errors, np.array(rescored))
    grades = assess(job, reference, solution)
    grades["accurate"] = (
        grades["accurate"]
        and (grades["fold_error_deviation"] or 0) <= MAX_FOLD_ERROR_DEVIATION
        and (scoring_deviation or 0) <= MAX_SCORING_DEVIATION
    )
    return {**run.facts, **grades, "scoring_deviation": scoring_deviation}
