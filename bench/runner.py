"""Take one job through its solvers: a first call each, which is graded, then rounds in turn."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import numpy as np

from bench.accuracy import relative_difference
from bench.data import Source
from bench.jobs import Job
from bench.judges import Grader
from bench.ladder import loosest_tolerance, rungs_from
from bench.problem import KEEP, Answer, Record
from bench.process import Failed, OverLimit, Programs, Solver, Stage, Worker

LONG_SECONDS = 30


@dataclass
class Runner:
    source: Source
    programs: Programs
    versions: dict[str, str | None]  # Of the chosen packages. None marks one that is missing.
    cache: Path
    rounds: int = 5
    limit: float | None = None  # In place of each peer's own.
    against: Path | None = None
    needs_accelerator: bool = False
    _workers: dict[Solver, Worker] = field(default_factory=dict)

    def run(self, job: Job) -> Record:
        runs = {
            solver: {"status": "ok", "role": solver.role, "limit_seconds": solver.limit}
            for solver in self._solvers(job)
        }
        with tempfile.TemporaryDirectory(prefix="jaxreg-bench-") as scratch, ExitStack() as after:
            if job.fresh:
                self.close()
                after.callback(self.close)
            folder = Path(scratch)
            try:
                problem = replace(job.data(replace(self.source, scratch=folder)), job=job.name)
            except FileNotFoundError as error:
                status = f"no {Path(error.filename).name} in the folder of --data"
                return {"group": job.group, "status": status, "runs": {}}
            problem.save(folder)
            self._first_calls(job, Stage(problem, folder, self.programs, self.cache), runs)
            self._time_in_turn(runs, job.patience)
        X = problem.X
        about = {"shape": X.shape, "input_mb": X.size * X.dtype.itemsize / 1e6}
        named = {solver.name: run for solver, run in runs.items()}
        return {"group": job.group, "status": "ok", **about, "runs": named}

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _solvers(self, job: Job) -> list[Solver]:
        ours = [solver for solver in job.solvers if solver.role == "ours"]
        others = [replace(ours[0], role="against", checkout=self.against)] if self.against else []
        peers = [s for s in job.solvers if s.role != "ours" and s.package in self.versions]
        return ours + others + [replace(peer, limit=self.limit or peer.limit) for peer in peers]

    def _worker(self, solver: Solver, stage: Stage, fresh: bool = True) -> Worker:
        if solver in self._workers and not self._workers[solver].closed:
            self._workers[solver].open(stage)
        else:
            self._workers[solver] = Worker(solver, stage, disk_cache=not fresh)
        return self._workers[solver]

    def _first_calls(self, job: Job, stage: Stage, runs: dict[Solver, Record]) -> None:
        """jaxreg goes first, as it may pick the grid and give the judge its starting point."""
        answers, first, grade = {}, next(iter(runs)), None
        for solver, run in runs.items():
            if solver.package == "jaxreg":
                with _noting_failure(run):
                    answers[solver] = self._call_jaxreg(job, solver, stage, run)
        if ours := answers.get(first):
            if not stage.problem.alphas.size:
                stage = replace(stage, problem=replace(stage.problem, alphas=ours.alphas))
                np.save(stage.folder / "alphas.npy", ours.alphas)
            with _noting_failure(runs[first]):
                grade = job.judge(stage, ours)
        for solver, run in runs.items():
            with _noting_failure(run):
                if run["status"] != "ok":
                    continue
                if ours is None or grade is None:
                    run["status"] = "not judged"
                elif solver not in answers:
                    run |= self._call_peer(job, solver, stage, grade)
                elif solver.role == "against":
                    run |= grade(answers[solver]) | _differences(ours, answers[solver])
                elif job.audit and solver.variant != "jit":  # That program gives only one answer.
                    run |= grade(_audited(self._workers[solver], stage, answers[solver]))
                else:
                    run |= grade(answers[solver])

    def _call_jaxreg(self, job: Job, solver: Solver, stage: Stage, run: Record) -> Answer:
        worker = self._worker(solver, stage, job.fresh)
        holding_input, seconds = worker.memory_mb("VmRSS"), worker.run(0)
        if job.fresh:
            run["first_seconds"] = seconds
            run["peak_extra_mb"] = worker.memory_mb("VmHWM") - holding_input
        answer = worker.answer()
        if answer.passes.size:
            run["passes"] = float(answer.passes)
            if job.fresh:  # The peak would count the file's pages, which can be dropped.
                run |= {"peak_extra_mb": None, "own_mb": worker.own_mb}
        if answer.device_bytes.size:
            run["device_mb"] = float(answer.device_bytes) / 1e6
        elif self.needs_accelerator and solver.role == "ours":
            raise Failed("its process fell back to the CPU")
        # Compiling is little of so long a call.
        stands_alone = solver.role == "host" and seconds > LONG_SECONDS
        run |= {"converged": bool(answer.converged.all()), "rounds": [seconds] * stands_alone}
        return answer

    def _call_peer(self, job: Job, solver: Solver, stage: Stage, grade: Grader) -> Record:
        if (version := self.versions[solver.package]) is None:
            return {"status": "missing"}
        tolerance, passed = loosest_tolerance(solver, version, stage, grade)
        # Accuracy does not always improve with tolerance, so the ladder's may need a notch more.
        notches = rungs_from(tolerance)[1:3] if passed and solver.role != "default" else []
        worker, run = self._worker(solver, stage), {}
        for rung in [tolerance, *notches]:
            seconds = worker.run(rung)
            run = {"tolerance": rung, "first_seconds": seconds, **grade(worker.answer())}
            if run["accurate"]:
                break
        run["accurate"] &= passed
        # Peers compile nothing in a first run, so one that exhausts our patience can stand alone.
        return run | {"rounds": [seconds] if seconds > job.patience else []}

    def _time_in_turn(self, runs: dict[Solver, Record], patience: float) -> None:
        """Since a machine's speed drifts over minutes."""
        for _ in range(self.rounds):
            for solver, run in runs.items():
                if run["status"] == "ok" and sum(run["rounds"]) < min(patience, solver.limit):
                    with _noting_failure(run):
                        run["rounds"].append(self._workers[solver].run(run.get("tolerance", 0)))
        for run in runs.values():
            if run["status"] == "ok":
                run["seconds"] = median(run["rounds"])


def _audited(worker: Worker, stage: Stage, timed: Answer) -> Answer:
    """Add what can be seen of jaxreg's folds: their held-out predictions, and refits to them."""
    worker.run(0, KEEP)
    fits = [replace(timed, out_of_fold=worker.answer().out_of_fold)]
    if stage.problem.alphas.ndim == 1:  # `fit_path` cannot be given a grid for each target.
        for path in range(1, stage.problem.n_paths):
            worker.run(0, path)
            fits.append(worker.answer())
    coef, intercept = (np.concatenate([vars(f)[k] for f in fits]) for k in ("coef", "intercept"))
    return replace(fits[0], coef=coef, intercept=intercept)


def _differences(ours: Answer, theirs: Answer) -> Record:
    found = {"objective_difference": relative_difference(ours.objectives, theirs.objectives)}
    if ours.fold_errors.size:
        found["fold_error_difference"] = relative_difference(ours.fold_errors, theirs.fold_errors)
    return found


@contextmanager
def _noting_failure(run: Record) -> Iterator[None]:
    """So that one solver cannot end the whole benchmark."""
    try:
        yield
    except OverLimit:
        run["status"] = "over limit"
    except (Failed, RuntimeError) as failure:
        run |= {"status": "failed", "reason": str(failure)}
