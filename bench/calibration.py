"""Find each peer's loosest tolerance that meets the accuracy rule, and remember it on disk."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from bench.accuracy import MAX_EXCESS, Reference, excess
from bench.job import Record
from bench.machine import core_count
from bench.peers import LOOSEST, Route
from bench.process import OverLimit, Runner, Stage

LADDER = [float(f"{digit}e-{power}") for power in range(1, 17) for digit in (3, 1)]


def rungs_from(start: float) -> list[float]:
    return [tolerance for tolerance in LADDER if tolerance <= start]


def loosest_passing(excess_at: Callable[[float], float], start: float) -> float | None:
    """Descend the ladder from `start`. None if no rung passes."""
    return next((rung for rung in rungs_from(start) if excess_at(rung) <= MAX_EXCESS), None)


def calibrated(
    route: Route, version: str, stage: Stage, reference: Reference, cache: Path
) -> Record:
    """A `status`, and if that is `ok`, the `variant` and `tolerance` to time."""
    if route.fixed_tolerance is not None:
        return {"status": "ok", "variant": route.variants[0], "tolerance": route.fixed_tolerance}
    key = repr((route.name, route.variants, route.judged_on_folds, version, MAX_EXCESS))
    file = cache / f"{stage.job.fingerprint}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
    workers = min(core_count(), stage.job.n_paths) if route.parallel else 1
    path_limit = route.limit * workers / stage.job.n_paths
    known = json.loads(file.read_text()) if file.exists() else None
    if known is None or (known["status"] == "over limit" and known["path_limit"] < path_limit):
        known = _calibrate(route, stage, reference, path_limit)
        file.write_text(json.dumps({"route": route.name, "path_limit": path_limit, **known}))
    if known["status"] != "ok":
        return {"status": known["status"]}
    expected = known["path_seconds"] * stage.job.n_paths / workers
    return {
        "status": "ok" if expected <= route.limit else "over limit",
        "variant": known["variant"],
        "tolerance": known["tolerance"],
        "expected_seconds": expected,
    }


def _calibrate(route: Route, stage: Stage, reference: Reference, path_limit: float) -> Record:
    """Paths go one at a time on one thread, so a rung that fails costs a fraction of a job."""

    def settle(runner: Runner, variant: str, start: float, path: int) -> Record:
        costs = []

        def excess_at(tolerance: float) -> float:
            # The extra second covers set-up that all paths would share, and writing the answer.
            costs.append(runner.run(variant, path_limit + 1, tolerance, path)["cpu_seconds"])
            solution = runner.solution()
            if not solution.coef.size:
                return float("inf")
            return excess(stage.job, reference, path, solution.coef[0], solution.intercept[0])

        tolerance = loosest_passing(excess_at, start)
        status = "inaccurate" if tolerance is None else "ok"
        found = {"variant": variant, "tolerance": tolerance, "path_seconds": costs[-1]}
        return {"status": status, **found}

    def try_variant(variant: str, start: float, paths: range) -> Record:
        found: Record = {"status": "ok", "tolerance": start}
        try:
            with Runner(route.runner, stage, one_thread=True) as runner:
                for path in paths:
                    if found["status"] == "ok":
                        found = settle(runner, variant, found["tolerance"], path)
        except OverLimit:
            return {"status": "over limit"}
        return found

    last_path = stage.job.n_paths if route.judged_on_folds else 1
    if len(route.variants) == 1:
        return try_variant(route.variants[0], LOOSEST[route.package], range(last_path))
    pilots = [try_variant(variant, LOOSEST[route.package], range(1)) for variant in route.variants]
    passed = [pilot for pilot in pilots if pilot["status"] == "ok"]
    if not passed:
        return pilots[0]
    best = min(passed, key=lambda pilot: pilot["path_seconds"])
    return try_variant(best["variant"], best["tolerance"], range(last_path))
