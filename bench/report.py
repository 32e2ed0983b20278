"""Which peer sets the bar on each job, and a run's results as Markdown."""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import Any

from bench.problem import Record

BLANK = "-"
ROLES = {
    "tuned": "the fastest tuned peer",
    "usual": "the fastest usual peer",
    "default": "a peer at its default tolerance",
    "host": "jaxreg on the host's CPU",
    "against": "the other checkout",
}
COLUMNS = {  # Of the tables of runs: a key's heading and format.
    "tolerance": ("Tolerance", "{:.0e}"),
    "peak_extra_mb": ("Peak memory beyond the input", "{:.0f} MB"),
    "device_mb": ("Peak device memory", "{:.0f} MB"),
    "own_mb": ("Own memory", "{:.0f} MB"),
    "passes": ("Passes", "{:.0f}"),
    "path_excess": ("Objective error, all rows", "{:.0e}"),
    "fold_excess": ("Objective error, folds", "{:.0e}"),
    "implied_excess": ("The same, implied by predictions", "{:.0e}"),
    "fold_error_deviation": ("Held-out error, off by", "{:.0e}"),
    "off_pin": ("Objectives, off their pins by", "{:.0e}"),
    "error_off_pin": ("Held-out error, off its pin by", "{:.0e}"),
    "violation": ("KKT violation", "{:.0e}"),
    "converged": ("Converged", "{}"),
    "reason": ("Failure", "{}"),
}
DIFFERENCES = {
    "objective_difference": "Objectives differ by",
    "fold_error_difference": "Held-out errors differ by",
}
Rows = list[dict[str, str]]


def in_role(job: Record, *roles: str) -> dict[str, Record]:
    return {name: run for name, run in job["runs"].items() if run["role"] in roles}


def counts(run: Record) -> bool:
    """A time counts unless the answer was wrong. Default tolerances are not held to the rule."""
    return run["status"] == "ok" and (run.get("accurate", True) or run["role"] == "default")


def fastest(job: Record, role: str) -> tuple[str, Record] | None:
    finished = [(name, run) for name, run in in_role(job, role).items() if counts(run)]
    return min(finished, key=lambda peer: peer[1]["seconds"], default=None)


def speedup(job: Record, role: str, measure: str = "seconds") -> float | None:
    """The fastest such peer's time over that of jaxreg's first variant; None unless both count."""
    ours, peer = next(iter(job["runs"].values()), {}), fastest(job, role)
    if not (peer and counts(ours) and measure in ours):
        return None
    return peer[1][measure if role == "against" else "seconds"] / ours[measure]


def mean_speedup(jobs: Iterable[Record], role: str) -> float | None:
    """The geometric mean over all of `jobs`: None, not a flattering subset, if one is lacking."""
    ratios: list[Any] = [speedup(job, role) for job in jobs]
    return geometric_mean(ratios) if ratios and all(ratios) else None


def comparisons(results: Record) -> dict[tuple[str, str], dict[str, Record]]:
    """The jobs of each group, for each role that a peer has in it."""
    jobs = results["jobs"]
    return {
        (job["group"], role): {k: own for k, own in jobs.items() if own["group"] == job["group"]}
        for job in jobs.values()
        for role in ROLES
        if in_role(job, role)
    }


def passed(job: Record) -> bool:
    """Whether it ran, and jaxreg converged and was accurate. Speed is only reported."""
    runs = in_role(job, "ours").values()
    return job["status"] == "ok" and all(counts(run) and run["converged"] for run in runs)


def jaxreg_passed(results: Record) -> bool:
    return results["complete"] and all(map(passed, results["jobs"].values()))


def summary(name: str, job: Record) -> str:
    times = "; ".join(f"{solver}: {_time(run)}" for solver, run in job["runs"].items())
    return f"{name}: {times or job['status']}"


def markdown(results: Record) -> str:
    sections = {
        f"{group.capitalize()}, beside {ROLES[role]}": _comparison(jobs, role)
        for (group, role), jobs in comparisons(results).items()
    }
    sections["jaxreg on every job"] = _runs(results, "ours")
    sections["Every peer"] = _runs(results, *ROLES)
    tables = [f"### {title}\n\n{table(rows)}" for title, rows in sections.items() if rows]
    machine = results["hardware"]
    versions = ", ".join(
        f"{k} {version or 'missing'}" for k, version in results["versions"].items()
    )
    setting = (
        f"Measured on {results['date']}: {machine['cpu']}, {machine['cores']} cores, "
        f"{machine['memory_gb']} GB, {machine['system']}, with JAX on {machine['device']}. "
        f"Versions: {versions}."
        + (f" `XLA_FLAGS={machine['xla_flags']}`." if machine["xla_flags"] else "")
        + (f" Generated data is scaled by {results['size']}." if results["size"] != 1 else "")
        + ("" if results["complete"] else " **The run is unfinished.**")
    )
    return "\n\n".join([setting, *tables])


def _comparison(jobs: dict[str, Record], role: str) -> Rows:
    rows, total = [], {"Job": "Geometric mean"}
    for name, job in jobs.items():
        ours = next(iter(job["runs"].values()), job)
        label, peer = fastest(job, role) or next(iter(in_role(job, role).items()), ("", {}))
        row = {
            "Job": name,
            "jaxreg, warm": _time(ours),
            "Peer": _time(peer) + ("" if role == "against" else f" ({label})") if peer else BLANK,
            "Speed-up": _shown(speedup(job, role)),
            "First-call speed-up": _shown(speedup(job, role, "first_seconds")),
        }
        rows.append(row | {text: _shown(peer.get(k), "{:.0e}") for k, text in DIFFERENCES.items()})
    for key, text in DIFFERENCES.items():
        found = [run.get(key) for job in jobs.values() for run in in_role(job, role).values()]
        total[text] = _shown(max(set(found) - {None}, default=None), "At most {:.0e}")
    return [*rows, total | {"Speed-up": _shown(mean_speedup(jobs.values(), role))}]


def _runs(results: Record, *roles: str) -> Rows:
    return [
        {
            "Job": name,
            "Shape": " x ".join(f"{side:,}" for side in job["shape"]),
            "Solver": solver,
            "Warm": _time(run),
            "First call": _shown(run.get("first_seconds"), "{:.3g} s"),
            **{heading: _shown(run.get(key), form) for key, (heading, form) in COLUMNS.items()},
        }
        for name, job in results["jobs"].items()
        for solver, run in in_role(job, *roles).items()
    ]


def _time(run: Record) -> str:
    if run["status"] != "ok":
        return (
            f"over {run['limit_seconds']:g} s" if run["status"] == "over limit" else run["status"]
        )
    seconds = run["seconds"]
    text = f"{seconds * 1e3:.0f} ms" if seconds < 0.1 else f"{seconds:.3g} s"
    return text if counts(run) else f"{text} (inaccurate)"


def _shown(value: object, form: str = "{:.3g}") -> str:
    return BLANK if value is None else form.format(value)


def table(rows: Rows) -> str:
    """Leaves out the columns that no row fills."""
    header = [key for key in rows[0] if any(row.get(key, BLANK) != BLANK for row in rows)]
    lines = [header, ["---"] * len(header), *([row.get(key, "") for key in header] for row in rows)]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)
