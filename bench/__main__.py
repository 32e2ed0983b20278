"""Time jaxreg beside other libraries, each at the loosest tolerance that is accurate enough."""

import argparse
import json
import sys
from pathlib import Path

from bench import catalog, record
from bench.job import Record
from bench.peers import PACKAGES
from bench.process import Programs
from bench.suite import Suite
from bench.tables import markdown

CACHE = Path(__file__).parent / ".cache"


def build_parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    names = [*catalog.GROUPS, *catalog.GROUP_OF]
    add("--jobs", nargs="+", choices=names, default=list(catalog.GROUPS), help="default: all")
    add("--peers", nargs="*", choices=PACKAGES, default=PACKAGES, help="none named: jaxreg alone")
    add("--data", type=Path, help="the folder of the real sets' .npz files")
    add("--rscript", default=Programs.rscript, help="an Rscript that has glmnet")
    add("--adelie-python", default=Programs.adelie_python, help="a Python that has adelie")
    add("--limit", type=float, help="seconds that a peer may take on a job")
    add("--cache", type=Path, default=CACHE, help="where calibration is kept")

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("calibrate", parents=[shared], help="cache exact fits and peer tolerances")
    run = commands.add_parser("run", parents=[shared], help="time, calibrating where needed")
    run.add_argument("--output", type=Path, help="the JSON file to write")
    report = commands.add_parser("report", help="print a run's JSON as Markdown tables")
    report.add_argument("results", type=Path)
    report.add_argument("--chart", type=Path, help="the PNG file to draw")
    return parser


def run_suite(options: argparse.Namespace) -> Record:
    programs = Programs(options.rscript, options.adelie_python)
    results = record.new_results(programs, options.peers)
    versions = {peer: results["versions"][peer] for peer in options.peers}
    timed = options.command == "run"
    output = options.output if timed else None
    suite = Suite(programs, versions, options.data, options.cache, options.limit, timed)
    if output:
        results["product_gflops"] = record.measure_product_rate()
    names = [name for choice in options.jobs for name in catalog.GROUPS.get(choice, [choice])]
    for name in dict.fromkeys(names):
        results["jobs"][name] = suite.run_job(name)
        if output:
            record.save(results, output)  # After each job, so that an interrupted run is of use.
    return results


def main() -> int:
    options = build_parser().parse_args()
    if options.command != "report":
        return 0 if record.jaxreg_passed(run_suite(options)) else 1
    results = json.loads(options.results.read_text())
    print(markdown(results))
    if options.chart:
        from bench.chart import draw  # Only this needs matplotlib.

        draw(results, options.chart)
    return 0


if __name__ == "__main__":
    sys.exit(main())
