"""Run a job on the CPU as an accelerator would, and see each program that it calls.

Unlike the timed jobs, which must run on any checkout, this reaches into jaxreg's private modules.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from bench.contenders.jaxreg_calls import prepare
from bench.data import Source
from bench.jobs import GROUPS, JOBS
from bench.problem import Answer, Problem
from jaxreg._runtime import hardware
from jaxreg._runtime.programs.compiling import Program

# Is given a program and its arguments' leaves, and returns what should run in its place, or None.
Watcher = Callable[[Program, list[Any]], Callable[..., Any] | None]


@contextmanager
def rehearsing(tuning: hardware.Tuning, watcher: Watcher) -> Iterator[None]:
    usual = Program.compiled

    def compiled(program: Program, leaves: list[Any]) -> Any:
        return watcher(program, leaves) or usual(program, leaves)

    with (
        mock.patch.object(hardware, "CPU", tuning),
        mock.patch.object(Program, "compiled", compiled),
    ):
        yield


@contextmanager
def job_problem(name: str, options: argparse.Namespace) -> Iterator[Problem]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*The best alpha")
        yield replace(JOBS[name].data(Source(options.size, options.data, Path(scratch))), job=name)


def variant(problem: Problem) -> str:
    return JOBS[problem.job].solvers[0].variant


def solve(problem: Problem) -> Answer:
    return prepare(problem, variant(problem))(0, None)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="+", choices=[*GROUPS, *JOBS], metavar="NAME", help="jobs or groups")
    add("--data", type=Path, default=Path(), help="the folder of the real sets")
    add("--size", type=float, default=1.0, help="scales generated data, except the pinned")
    add("--memory", type=float, default=60, help="the gigabytes that JAX may use of the card's")
    add("--capability", default="9.0", help="the card's; 8.9, say, is slow in float64")


def card(options: argparse.Namespace) -> hardware.Tuning:
    return hardware.for_card(int(options.memory * 1e9), options.capability)


def job_names(options: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(job for name in options.names for job in GROUPS.get(name, [name])))
