"""The command line."""

import argparse
import json

from bench import many_targets
from bench.job import Record
from bench.machine import describe_hardware
from bench.many_targets.data import LASSO_TARGETS, draw
from bench.many_targets.lasso import measure_lasso
from bench.many_targets.ridge import measure_ridge


def measure(scale: float, correlation: float, models: list[str]) -> Record:
    data = draw(scale, correlation)
    results = {"hardware": describe_hardware(), "shape": data.X.shape, "correlation": correlation}
    if "ridge" in models:
        results["ridge"] = measure_ridge(data)
    if "lasso" in models:
        results["lasso"] = measure_lasso(data.first(max(round(scale * LASSO_TARGETS), 16)))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m bench.many_targets", description=many_targets.__doc__
    )
    parser.add_argument("--scale", type=float, default=1, help="of all sizes; 0.1 for a smoke run")
    parser.add_argument("--correlation", type=float, default=0.8, help="of neighbouring columns")
    parser.add_argument(
        "--models", nargs="+", choices=["ridge", "lasso"], default=["ridge", "lasso"]
    )
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
