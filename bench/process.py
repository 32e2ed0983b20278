"""Start a solver in a process of its own, ask it for timed runs, and stop it at a time limit."""

import importlib.metadata
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.machine import core_count, proc_field
from bench.problem import Answer, Problem

PROJECT = Path(__file__).parent.parent
# The first two can pin OpenBLAS to slow kernels; the rest would take cores away.
UNSET = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"
UNTIMED_LIMIT = 600.0  # Seconds to import, to read a problem or to write an answer.


class OverLimit(Exception):
    """A run took longer than it was allowed."""


class Failed(Exception):
    """A solver is missing, or its process ended without a reply."""


@dataclass(frozen=True)
class Solver:
    """One way to use one package.

    Attributes:
        module: Its file in `contenders/`, which is given the `variant`.
        role: `ours` is jaxreg, and `against` another checkout of it. `usual` is a peer's own
            cross-validation, and `default` the same but not held to the accuracy rule. `tuned`
            is its fastest route, on all cores. `host` is jaxreg with no accelerator.
        tolerance: Where its search for one starts. Zero if it takes none.
        limit: Seconds for one run. A slower peer is far from setting the bar.
        ladder: On how many paths that search is made, before the whole job is run.
    """

    package: str
    module: str
    variant: str = ""
    role: str = "tuned"
    tolerance: float = 0.0
    limit: float = 40.0
    ladder: int = 0
    checkout: Path = PROJECT

    @property
    def name(self) -> str:
        role = {"ours": "", "host": "", "against": " of the other checkout"}.get(
            self.role, f" {self.role}"
        )
        return self.package + role + (f", {self.variant}" if self.variant else "")


@dataclass(frozen=True)
class Programs:
    """The interpreters that hold the solvers."""

    rscript: str = "Rscript"
    adelie_python: str = sys.executable

    def command(self, solver: Solver) -> list[str]:
        if solver.package == "glmnet":
            return [self.rscript, str(PROJECT / "bench/contenders/glmnet.R"), str(core_count())]
        python = self.adelie_python if solver.package == "adelie" else sys.executable
        return [python, "-P", "-m", "bench.contenders", solver.module, str(solver.checkout)]

    def version(self, package: str) -> str | None:
        """None if the package, or its interpreter, is not installed."""
        code = "import importlib.metadata as m; print(m.version('adelie'))"
        command = {
            "glmnet": [self.rscript, "-e", 'cat(format(packageVersion("glmnet")))'],
            "adelie": [self.adelie_python, "-c", code],
        }.get(package)
        with suppress(OSError, subprocess.CalledProcessError, ImportError):
            if command is None:
                return importlib.metadata.version(package)
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        return None


@dataclass(frozen=True)
class Stage:
    """A problem, and the folder that it has been written to for the solvers."""

    problem: Problem
    folder: Path
    programs: Programs
    cache: Path

    def cached(self, name: str) -> Path:
        self.cache.mkdir(parents=True, exist_ok=True)
        return self.cache / f"{self.problem.fingerprint}-{name}"


class Worker:
    """A solver's process. `contenders/__main__.py` describes what is said to it."""

    def __init__(self, solver: Solver, stage: Stage, disk_cache: bool = False) -> None:
        variables = {name: value for name, value in os.environ.items() if name not in UNSET}
        if not disk_cache:
            variables |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAXREG_CACHE": "off"}
        if solver.role == "host":
            variables["JAX_PLATFORMS"] = "cpu"
        paths = filter(None, [str(PROJECT), variables.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join(paths)
        self.solver, self.own_mb = solver, 0.0  # The most anonymous memory seen while waiting.
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (`close` closes it)
        command = stage.programs.command(solver)
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        try:
            # In a process group of its own, so that its children can be stopped with it.
            self._process = subprocess.Popen(
                command, **streams, text=True, env=variables, process_group=0
            )
        except OSError as error:
            self._log.close()
            raise Failed(f"{command[0]} cannot be started") from error
        self.open(stage)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._log.closed

    def close(self) -> None:
        if not self.closed:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self._log.close()

    def open(self, stage: Stage) -> None:
        self._folder = stage.folder
        self._ask(UNTIMED_LIMIT, "open", stage.folder, self.solver.variant)

    def run(self, tolerance: float, path: int | None = None, limit: float | None = None) -> float:
        """The seconds of one run, of the whole job unless `path` is given."""
        part = "all" if path is None else path
        return self._ask(limit or self.solver.limit, "run", tolerance, part)

    def answer(self) -> Answer:
        """That of the last run."""
        self._ask(UNTIMED_LIMIT, "answer")
        return Answer.take(self._folder)

    def memory_mb(self, field: str) -> float:
        """`VmRSS` is what the process holds now, and `VmHWM` its most. Zero except on Linux."""
        kibibytes = proc_field(Path(f"/proc/{self._process.pid}/status"), field) or "0"
        return int(kibibytes.split()[0]) * 1024 / 1e6

    def _ask(self, limit: float, *request: object) -> float:
        replies, deadline = self._process.stdout, time.monotonic() + limit
        assert replies is not None
        try:
            with suppress(BrokenPipeError):
                print(*request, sep="\t", file=self._process.stdin, flush=True)
            while not select.select([replies], [], [], 0.05)[0]:
                self.own_mb = max(self.own_mb, self.memory_mb("RssAnon"))
                if time.monotonic() > deadline:
                    raise OverLimit
            if line := replies.readline():
                return float(line)
            self._log.seek(0)
            print(self._log.read()[-4000:], file=sys.stderr)
            raise Failed(f"the process of {self.solver.name} ended with {self._process.wait()}")
        except BaseException:
            self.close()
            raise
