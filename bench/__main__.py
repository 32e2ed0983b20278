"""Time jaxreg beside other libraries, each at the loosest tolerance that is accurate enough."""

import argparse
import json
import os
import platform
import signal
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from bench import pins, report
from bench.data import Source
from bench.jobs import GROUPS, JOBS, PEERS
from bench.machine import describe_hardware
from bench.problem import Record
from bench.process import Programs
from bench.runner import Runner

CACHE = Path(__file__).parent / ".cache"
GPU_SECONDS = 460  # So that the group fits a loan of 8 minutes.


class OutOfTime(Exception):
    """The whole run's time is spent."""


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="jobs or groups; give none to list them")
    add("--output", type=Path, default=CACHE / "results.json", help="written after each job")
    add("--resume", action="store_true", help="keep the jobs that have passed in that output")
    add("--allow-cpu", action="store_true", help="let the jobs of gpu run without a GPU")
    add("--report", type=Path, help="run nothing, and report on this earlier output")
    add("--chart", type=Path, help="the PNG file to draw")
    add("--against", type=Path, help="another checkout of jaxreg, to run as one more peer")
    add("--pin", action="store_true", help="pin the objectives; with --against, the other's")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="none named: jaxreg alone")
    add("--data", type=Path, default=Path(), help="the folder of the real sets")
    add("--size", type=float, default=1.0, help="scales generated data, except the pinned")
    add("--seed", type=int, default=0, help="for the generated data of the everyday jobs")
    add("--rounds", type=int, default=5, help="how often each solver is timed")
    add("--limit", type=float, help="seconds that a peer may take on a job")
    add("--seconds", type=int, help=f"when to stop; {GPU_SECONDS} for the group gpu")
    add("--rscript", default=Programs.rscript, help="an Rscript that has glmnet")
    add("--adelie-python", default=Programs.adelie_python, help="a Python that has adelie")
    add("--cache", type=Path, default=CACHE, help="where minima and tolerances are kept")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in GROUPS | JOBS]:
        parser.error(f"no job or group is called {unknown[0]}. Give no name, to list them.")
    if options.against and not (options.against / "jaxreg" / "__init__.py").exists():
        parser.error(f"{options.against} holds no package jaxreg. Give the root of a checkout.")
    if options.rounds < 1 or options.size <= 0:
        parser.error("--rounds and --size must be positive.")
    return options


def run(options: argparse.Namespace) -> Record:
    # Several processes share one GPU, so none may claim it all.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    names = dict.fromkeys(job for name in options.names for job in GROUPS.get(name, [name]))
    wanted = {solver.package for name in names for solver in JOBS[name].solvers}
    programs = Programs(options.rscript, options.adelie_python)
    packages = ["jaxreg", "jax", "numpy", *(peer for peer in options.peers if peer in wanted)]
    versions = {package: programs.version(package) for package in packages}
    results = {
        "date": datetime.now(UTC).date().isoformat(),
        "hardware": describe_hardware(options.size),
        "versions": {"python": platform.python_version(), **versions},
        "size": options.size,
        "complete": False,
        "jobs": {},
    }
    for_gpu = any(JOBS[name].group == "gpu" for name in names) and not options.allow_cpu
    if for_gpu and results["hardware"]["platform"] == "cpu":
        sys.exit("JAX finds no GPU. Install jaxreg[cuda], or pass --allow-cpu to try the jobs.")
    if options.resume and options.output.exists():
        results["jobs"] = _passed_before(options.output, results)

    def save() -> None:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text(json.dumps(results, indent=1) + "\n")

    def stop(*_: object) -> None:
        raise OutOfTime

    settings = options.cache, options.rounds, options.limit, options.against, for_gpu
    source = Source(options.size, options.data, seed=options.seed)
    runner = Runner(source, programs, versions, *settings)
    usual = signal.signal(signal.SIGALRM, stop)
    signal.alarm(options.seconds or (GPU_SECONDS if "gpu" in options.names else 0))
    try:
        with closing(runner):
            for name in [name for name in names if name not in results["jobs"]]:
                results["jobs"][name] = runner.run(JOBS[name])
                print(report.summary(name, results["jobs"][name]), file=sys.stderr, flush=True)
                save()
        results["complete"] = True
    except OutOfTime:
        print("Stopped unfinished: the time is spent.", file=sys.stderr)
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, usual)
        save()
    return results


def _passed_before(output: Path, now: Record) -> Record:
    """One report describes one machine."""
    before = json.loads(output.read_text())

    def setting(results: Record) -> tuple[object, ...]:
        machine = (results["hardware"][key] for key in ("cpu", "cores", "device", "xla_flags"))
        return *machine, results["size"], results["versions"]["jax"]

    if setting(before) != setting(now):
        sys.exit(f"{output} is from {setting(before)}, not {setting(now)}. Give another --output.")
    now["versions"] = before["versions"] | now["versions"]
    return {name: job for name, job in before["jobs"].items() if report.passed(job)}


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    if not options.names and not options.report:
        print(*(f"{group}: {' '.join(names)}" for group, names in GROUPS.items()), sep="\n")
        return 0
    results = json.loads(options.report.read_text()) if options.report else run(options)
    print(report.markdown(results))
    if options.pin:
        pins.update(results, "against" if options.against else "ours")
    if options.chart:
        from bench.chart import draw  # Only this needs matplotlib.

        draw(results, options.chart)
    return 0 if report.jaxreg_passed(results) else 1


if __name__ == "__main__":
    sys.exit(main())
