"""A run's results as Markdown."""

from collections.abc import Iterable

from bench.job import Record
from bench.ratios import fastest, in_group, jaxreg_run, mean_speedup, speedup
from bench.suite import OWN_LOSS

BLANK = "-"
Rows = list[dict[str, str]]


def markdown(results: Record) -> str:
    jobs = {name: job for name, job in results["jobs"].items() if job["status"] == "ok"}
    sections = {
        "Workloads": _workloads(in_group(results, "workloads") | in_group(results, "sweep")),
        "Real data": _real(in_group(results, "real")),
        "Ridge": _ridge(in_group(results, "ridge")),
        "A user's own loss function": _own_loss(jobs),
        "Arithmetic rate": _rates(jobs, results.get("product_gflops")),
        "jaxreg on every job": _ours(jobs),
        "Every peer": _peers(jobs),
    }
    tables = [f"### {title}\n\n{_table(rows)}" for title, rows in sections.items() if rows]
    return "\n\n".join([_setting(results), *tables])


def _setting(results: Record) -> str:
    hardware, versions = results["hardware"], results["versions"].items()
    device = f", {hardware['device']}" if "device" in hardware else ""
    return (
        f"Measured on {results['date']}: {hardware['cpu']}, {hardware['cores']} cores, "
        f"{hardware['memory_gb']} GB{device}, {hardware['system']}. Versions: "
        + ", ".join(f"{package} {version or 'missing'}" for package, version in versions)
        + "."
    )


def _workloads(jobs: dict[str, Record]) -> Rows:
    return [
        {
            "Workload": name,
            "jaxreg, warm": _time(jaxreg_run(job)),
            "Fastest tuned peer": _bar(job, "tuned"),
            "Warm speed-up": _ratio(speedup(job, "tuned")),
            "jaxreg, first call": _time(jaxreg_run(job), "first_call_seconds"),
            "Fastest usual peer": _bar(job, "usual"),
            "First-call speed-up": _ratio(speedup(job, "usual", "first_call_seconds")),
            "Warm speed-up over usual": _ratio(speedup(job, "usual")),
        }
        for name, job in jobs.items()
    ]


def _real(jobs: dict[str, Record]) -> Rows:
    def glmnet(job: Record, role: str) -> Record:
        return job.get("peers", {}).get(f"glmnet {role}", {"status": BLANK})

    rows = [
        {
            "Data": name,
            "jaxreg, warm": _time(jaxreg_run(job)),
            "`cv.glmnet`, equal accuracy": _time(glmnet(job, "usual")),
            "Its `thresh`": _small(glmnet(job, "usual").get("tolerance")),
            "Speed-up": _ratio(speedup(job, "usual")),
            "`cv.glmnet`, default": _time(glmnet(job, "default")),
            "Its objective error": _small(glmnet(job, "default").get("path_excess")),
            "Speed-up over default": _ratio(speedup(job, "default")),
        }
        for name, job in jobs.items()
    ]
    means = {
        "Data": "Geometric mean",
        "Speed-up": _ratio(mean_speedup(list(jobs.values()), "usual")),
        "Speed-up over default": _ratio(mean_speedup(list(jobs.values()), "default")),
    }
    return [*rows, means] if rows else []


def _ridge(jobs: dict[str, Record]) -> Rows:
    return [
        {
            "Job": name,
            "jaxreg, warm": _time(jaxreg_run(job)),
            "Best scikit-learn route": _bar(job, "tuned"),
            "Speed-up": _ratio(speedup(job, "tuned")),
        }
        for name, job in jobs.items()
    ]


def _own_loss(jobs: dict[str, Record]) -> Rows:
    pairs = {name: (jaxreg_run(job), jaxreg_run(job, OWN_LOSS)) for name, job in jobs.items()}
    return [
        {
            "Workload": name,
            "Built-in loss": _time(built_in),
            "Own function": _time(own),
            "Times as long": _ratio(own["seconds"] / built_in["seconds"]),
        }
        for name, (built_in, own) in pairs.items()
        if built_in["status"] == own["status"] == "ok"
    ]


def _rates(jobs: dict[str, Record], ceilings: Record | None) -> Rows:
    rows = []
    for name, job in jobs.items():
        run = jaxreg_run(job)
        if ceilings and "flops" in run:
            rate = run["flops"] / run["seconds"] / 1e9
            shares = {
                f"Share of {dtype} products ({ceiling:.0f} GFLOP/s)": f"{rate / ceiling:.0%}"
                for dtype, ceiling in ceilings.items()
            }
            work = {"GFLOP in products": f"{run['flops'] / 1e9:.0f}", "GFLOP/s": f"{rate:.0f}"}
            rows.append({"Workload": name, **work, **shares})
    return rows


def _ours(jobs: dict[str, Record]) -> Rows:
    return [
        {
            "Job": name + label.removeprefix("jaxreg"),
            "Shape": f"{job['rows']:,} x {job['columns']:,}",
            "Warm": _time(run),
            "First call": _time(run, "first_call_seconds"),
            "`X`": _megabytes(job["input_mb"]),
            "Peak memory beyond the input": _megabytes(run.get("peak_extra_mb")),
            **_errors(run),
            "Converged": {True: "yes", False: "no", None: BLANK}[run.get("converged")],
        }
        for name, job in jobs.items()
        for label, run in job["ours"].items()
    ]


def _peers(jobs: dict[str, Record]) -> Rows:
    return [
        {
            "Job": name,
            "Peer": peer,
            "Variant": run.get("variant", BLANK),
            "Tolerance": _small(run.get("tolerance") or None),
            "Time": _time(run),
            **_errors(run),
        }
        for name, job in jobs.items()
        if job["group"] != "real"  # Their own table holds both of their peers.
        for peer, run in job["peers"].items()
    ]


def _errors(run: Record) -> dict[str, str]:
    return {
        "Objective error, all rows": _small(run.get("path_excess")),
        "Objective error, folds": _small(run.get("fold_excess")),
        "Held-out error, off by": _small(run.get("fold_error_deviation")),
    }


def _time(run: Record, measure: str = "seconds") -> str:
    if run["status"] == "over limit" and "limit_seconds" in run:
        return f"over {run['limit_seconds']:.0f} s"
    if run["status"] != "ok":
        return run["status"]
    seconds = run[measure]
    text = f"{seconds * 1e3:.0f} ms" if seconds < 0.1 else f"{seconds:.3g} s"
    held_to_rule = run.get("role") != "default"
    return f"{text} (inaccurate)" if held_to_rule and run["accurate"] is False else text


def _bar(job: Record, role: str) -> str:
    peer = fastest(job, role)
    return f"{_time(peer[1])} ({peer[0].replace(f' {role}', '')})" if peer else BLANK


def _ratio(ratio: float | None) -> str:
    return BLANK if ratio is None else f"{ratio:.3g}"


def _small(value: float | None) -> str:
    return BLANK if value is None else f"{value:.0e}"


def _megabytes(value: float | None) -> str:
    return BLANK if value is None else f"{value:.0f} MB"


def _table(rows: Rows) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    header = list(rows[0])
    body = [line(row.get(column, "") for column in header) for row in rows]
    return "\n".join([line(header), line("---" for _ in header), *body])
