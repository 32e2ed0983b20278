"""Which peer sets the bar on a job, and how jaxreg compares with it."""

from statistics import geometric_mean

from bench.job import Record


def jaxreg_run(job: Record, label: str = "jaxreg") -> Record:
    return job.get("ours", {}).get(label, {"status": job["status"].replace("ok", "not run")})


def counts(run: Record) -> bool:
    """A time counts unless the answer was wrong. Default routes are not held to the rule."""
    return run["status"] == "ok" and (run["accurate"] is not False or run.get("role") == "default")


def fastest(job: Record, role: str) -> tuple[str, Record] | None:
    peers = [(n, run) for n, run in job.get("peers", {}).items() if run["role"] == role]
    finished = [(name, run) for name, run in peers if counts(run)]
    return min(finished, key=lambda peer: peer[1]["seconds"], default=None)


def speedup(job: Record, role: str, measure: str = "seconds") -> float | None:
    """The fastest such peer's time over jaxreg's; None unless both count."""
    ours, peer = jaxreg_run(job), fastest(job, role)
    return peer[1]["seconds"] / ours[measure] if peer and counts(ours) else None


def mean_speedup(jobs: list[Record], role: str) -> float | None:
    """The geometric mean over all of `jobs`: None, not a flattering subset, if one is lacking."""
    speedups = [ratio for job in jobs if (ratio := speedup(job, role)) is not None]
    return geometric_mean(speedups) if jobs and len(speedups) == len(jobs) else None


def in_group(results: Record, group: str) -> dict[str, Record]:
    return {name: job for name, job in results["jobs"].items() if job["group"] == group}
