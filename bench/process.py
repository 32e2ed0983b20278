"""Start a contender in a fresh process, ask it for timed runs, and stop it at a time limit."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.job import Job, Record, Solution
from bench.machine import core_count, proc_field

PROJECT = Path(__file__).parent.parent
# The first two can pin OpenBLAS to slow kernels; the rest would take cores away.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")
START_LIMIT = 600.0


class OverLimit(Exception):
    """A run took longer than it was allowed."""


class RunnerFailed(Exception):
    """A contender's process ended without a reply."""


@dataclass(frozen=True)
class Programs:
    """The interpreters that hold the contenders."""

    rscript: str = "Rscript"
    adelie_python: str = sys.executable

    def command(self, runner: str, folder: Path) -> list[str]:
        if runner == "glmnet":
            script = PROJECT / "bench" / "runners" / "glmnet.R"
            return [self.rscript, str(script), str(folder), str(core_count())]
        python = self.adelie_python if runner == "adelie_lasso" else sys.executable
        return [python, "-m", "bench.runners", runner, str(folder)]

    def version(self, package: str) -> str | None:
        """None if the package, or its interpreter, is not installed."""
        if package == "glmnet":
            command = [self.rscript, "-e", 'cat(format(packageVersion("glmnet")))']
        else:
            code = f"import importlib.metadata as m; print(m.version({package!r}))"
            command = [self.adelie_python if package == "adelie" else sys.executable, "-c", code]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
        return done.stdout.strip()


@dataclass(frozen=True)
class Stage:
    """A job, written to a folder that contenders read it from."""

    job: Job
    folder: Path
    programs: Programs


@contextmanager
def staged(job: Job, programs: Programs) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="jaxreg-bench-") as folder:
        job.save(Path(folder))
        yield Stage(job, Path(folder), programs)


def environment(one_thread: bool = False) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in UNSET}
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    variables["PYTHONPATH"] = os.pathsep.join([str(PROJECT), variables.get("PYTHONPATH", ".")])
    if one_thread:
        variables |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return variables


class Runner:
    """A contender's process, with its imports done and the job in memory.

    With `one_thread`, limits are in CPU time, so that a busy machine disqualifies no peer.
    """

    def __init__(self, name: str, stage: Stage, one_thread: bool = False) -> None:
        self._stage, self._one_thread, self._log = stage, one_thread, stage.folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                stage.programs.command(name, stage.folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment(one_thread),
                start_new_session=True,  # So that its own children can be stopped with it.
            )
        self._proc = Path("/proc") / str(self._process.pid)

    def __enter__(self) -> Self:
        try:
            self._reply(START_LIMIT)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def run(
        self, variant: str, limit: float, tolerance: float = 0.0, path: int | None = None
    ) -> Record:
        """One timed run, of the whole job unless `path` is given."""
        request = variant, tolerance, "all" if path is None else path
        print(*request, file=self._process.stdin, flush=True)
        return self._reply(limit)

    def solution(self) -> Solution:
        """The answer of the last run."""
        return Solution.load(self._stage.folder, self._stage.job)

    def memory_mb(self, field: str) -> float | None:
        """`VmRSS` is what the process holds now, and `VmHWM` the most that it ever has."""
        kibibytes = proc_field(self._proc / "status", field)
        return None if kibibytes is None else int(kibibytes.split()[0]) * 1024 / 1e6

    def _reply(self, limit: float) -> Record:
        replies = self._process.stdout
        assert replies is not None
        deadline = self._clock() + limit
        while not select.select([replies], [], [], 0.2)[0]:
            if self._clock() > deadline:
                raise OverLimit
        if line := replies.readline():
            return json.loads(line)
        print(self._log.read_text()[-4000:], file=sys.stderr)
        raise RunnerFailed(f"its process ended with status {self._process.wait()}")

    def _clock(self) -> float:
        if not (self._one_thread and self._proc.exists()):
            return time.monotonic()
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
