"""The JSON that a run writes, and the lines that it prints on the way."""

import json
import platform
import subprocess
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from bench.accuracy import MAX_EXCESS
from bench.job import Job, Record
from bench.machine import describe_hardware
from bench.process import Programs, environment

UNANNOUNCED = {"status", "role", "limit_seconds", "repeats", "device", "platform"}


def new_results(programs: Programs, peers: Iterable[str]) -> Record:
    packages = ["jaxreg", "jax", "numpy", *peers]
    versions = {package: programs.version(package) for package in packages}
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "hardware": describe_hardware(),
        "versions": {"python": platform.python_version(), **versions},
        "max_excess": MAX_EXCESS,
        "jobs": {},
    }


def job_entry(group: str, job: Job, ours: Record, peers: Record) -> Record:
    facts = {"group": group, "status": "ok", **job.describe(), "input_mb": job.X.nbytes / 1e6}
    return {**facts, "ours": ours, "peers": peers}


def measure_product_rate() -> Record:
    """In a process of its own, so that this one never holds JAX's threads or a GPU's memory."""
    command = [sys.executable, "-m", "bench.product_rate"]
    return json.loads(subprocess.check_output(command, env=environment()))


def save(results: Record, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=1) + "\n")


def announce(job_name: str, contender: str, record: Record) -> None:
    details = [
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in record.items()
        if value is not None and key not in UNANNOUNCED
    ]
    print(f"{job_name}: {contender}: {record['status']}", *details, flush=True)


def jaxreg_passed(results: Record) -> bool:
    """Whether every run of jaxreg finished, converged and was accurate. Speed is only reported."""
    runs = [run for job in results["jobs"].values() for run in job.get("ours", {}).values()]
    runs += [results["probe"]] if "probe" in results else []
    return all(run["status"] == "ok" and run["accurate"] and run["converged"] for run in runs)
