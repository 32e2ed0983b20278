"""Serve timed runs of one Python contender: a request a line in, a JSON reply a line out.

`glmnet.R` speaks the same protocol. A request is `variant tolerance path`, where the path is a
number or `all`; the solution is written to the job's folder after the clock has stopped.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

from bench.job import Job


def serve(runner_name: str, folder: Path) -> None:
    # Keep standard output for replies, whatever the libraries print.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    runner = importlib.import_module(f"bench.runners.{runner_name}")
    job = Job.load(folder)
    runner.prepare(job)
    print("{}", file=replies)
    for request in sys.stdin:
        variant, tolerance, path = request.split()
        started = time.perf_counter()
        solution, facts = runner.solve(
            job, variant, float(tolerance), None if path == "all" else int(path)
        )
        seconds = time.perf_counter() - started
        solution.save(folder)
        print(json.dumps({"seconds": seconds, **facts}), file=replies)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
