"""Serve one Python solver. `glmnet.R` speaks the same protocol.

A request is a line of fields between tabs, and its reply is the seconds that it took:
`open FOLDER VARIANT` reads a problem, `run TOLERANCE PATH` solves it (PATH may be `all`), and
`answer` writes the last run's answer to that folder.
"""

import importlib
import os
import sys
import time
from pathlib import Path

from bench.problem import Problem


def serve(module: str, checkout: str) -> None:
    # Keep standard output for replies, whatever the libraries print.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.path.insert(0, checkout)  # jaxreg comes from there; `bench` is imported already.
    contender = importlib.import_module(f"bench.contenders.{module}")
    for request in sys.stdin:
        action, *given = request.rstrip("\n").split("\t")
        if action != "answer":
            answer = None  # Freed before the clock starts.
        started = time.perf_counter()
        if action == "open":
            folder = Path(given[0])
            solve = contender.prepare(Problem.load(folder), given[1])
        elif action == "run":
            answer = solve(float(given[0]), None if given[1] == "all" else int(given[1]))
        else:
            answer.save(folder)
        print(time.perf_counter() - started, file=replies)


if __name__ == "__main__":
    serve(*sys.argv[1:])
