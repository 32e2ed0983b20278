"""Time jaxreg beside one peer, each in a new process with the store off."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bench.data import Source
from bench.duels.jobs import DUELS, Timed
from bench.machine import proc_field
from bench.process import PROJECT, UNSET
from bench.report import table

MOST_REPEATS, REPEAT_SECONDS = 3, 15  # A side that is slower at first is run only once.


def measured(side: Any, given: dict[str, Any], is_ours: bool) -> dict[str, Any]:
    warnings.filterwarnings("ignore", ".*The best alpha")
    times, found = [], None
    while len(times) <= is_ours or (len(times) <= MOST_REPEATS and sum(times) < REPEAT_SECONDS):
        began = time.perf_counter()
        found = side(**given)
        seconds, found = found if isinstance(found, Timed) else (time.perf_counter() - began, found)
        times.append(seconds)
    peak = int((proc_field(Path("/proc/self/status"), "VmHWM") or "0").split()[0]) * 1024 / 1e6
    return {"first": times[0], "warm": np.median(times[1:] or times), "peak": peak, "found": found}


def in_new_process(python: str, name: str, side: str, options: argparse.Namespace) -> Any:
    variables = {key: value for key, value in os.environ.items() if key not in UNSET}
    variables |= {"JAXREG_CACHE": "off", "PYTHONPATH": str(PROJECT)}
    command = [
        python,
        "-m",
        "bench.duels",
        name,
        f"--data={options.data}",
        f"--size={options.size}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/found.npz"
        subprocess.run([*command, "--inside", side, output], env=variables, check=True)
        with np.load(output) as saved:
            return dict(saved)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.duels", description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(DUELS))
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the real sets")
    parser.add_argument("--size", type=float, default=1.0, help="scales generated data")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peer")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    options, rows = parser.parse_args(arguments), []
    source = Source(options.size, options.data)
    if options.inside:
        (side, output), duel = options.inside, DUELS[options.names[0]]
        return np.savez(output, **measured(getattr(duel, side), duel.data(source), side == "ours"))
    for name in options.names:
        ours = in_new_process(sys.executable, name, "ours", options)
        theirs = in_new_process(options.peer_python, name, "theirs", options)
        given = (duel := DUELS[name]).data(source)
        row = {
            "Job": name,
            "Shape": "{:,} x {:,}".format(*given["X"].shape),
            "jaxreg, warm": f"{ours['warm']:.3g} s",
            "First call": f"{ours['first']:.3g} s",
            "Peer": f"{theirs['warm']:.3g} s ({duel.peer})",
            "Speed-up": f"{theirs['warm'] / ours['warm']:.2g}",
            "Our peak memory": f"{ours['peak']:.0f} MB",
            "Answers": duel.verdict(ours["found"], theirs["found"], **given),
        }
        print(*row.values(), sep="; ", file=sys.stderr, flush=True)
        rows.append(row)
    print(table(rows))


if __name__ == "__main__":
    main()
