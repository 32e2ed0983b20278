"""Take the chosen jobs through calibration and side-by-side timing."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import catalog
from bench.accuracy import Reference, cached_reference
from bench.calibration import calibrated
from bench.job import Record
from bench.peers import Route, routes
from bench.process import Programs, Stage, staged
from bench.record import announce, job_entry
from bench.timing import grade_jaxreg, run_jaxreg, time_peer, with_status

OWN_LOSS = "jaxreg, own loss function"


@dataclass(frozen=True)
class Suite:
    programs: Programs
    peer_versions: dict[str, str | None]  # The chosen peers; None marks one that is missing.
    data_folder: Path | None
    cache: Path
    limit: float | None
    timed: bool  # False only fills the cache.

    def run_job(self, name: str) -> Record:
        group = catalog.GROUP_OF[name]
        try:
            job = catalog.build(name, self.data_folder)
        except FileNotFoundError:
            skipped = {"group": group, "status": "no data"}
            announce(name, f"give --data a folder that holds {name}.npz", skipped)
            return skipped
        reference = cached_reference(job, self.cache)
        ours, peers = {}, {}
        with staged(job, self.programs) as stage:
            for label, model in _jaxreg_models(name).items() if self.timed else ():
                ours[label] = with_status(partial(_jaxreg, stage, reference, model, group))
                announce(name, label, ours[label])
            for route in routes(group, job):
                if route.package in self.peer_versions:
                    route = replace(route, limit=self.limit or route.limit)
                    peers[route.name] = self._peer(route, stage, reference)
                    announce(name, route.name, peers[route.name])
        return job_entry(group, job, ours, peers)

    def _peer(self, route: Route, stage: Stage, reference: Reference) -> Record:
        about = {"role": route.role, "limit_seconds": route.limit}
        version = self.peer_versions[route.package]
        if version is None:
            return {**about, "status": "missing"}
        plan = with_status(partial(calibrated, route, version, stage, reference, self.cache))
        if plan["status"] != "ok":
            return {**about, **plan, "reason": plan.get("reason", "found in calibration")}
        if not self.timed:
            return {**about, **plan}
        measure = partial(time_peer, route, plan["variant"], plan["tolerance"], stage, reference)
        return {**about, **plan, **with_status(measure)}


def _jaxreg_models(job_name: str) -> dict[str, str]:
    """On diabetes jaxreg also picks the grid, which is the same one, as in a user's first call."""
    models = {"jaxreg": "own-grid" if job_name == "diabetes" else "plain"}
    return {**models, OWN_LOSS: "own-loss"} if job_name == "logistic" else models


def _jaxreg(stage: Stage, reference: Reference, model: str, group: str) -> Record:
    run = run_jaxreg(stage, model)
    return grade_jaxreg(stage.job, reference, run)
