"""The pinned jobs' objectives, so that a change to jaxreg can be checked with no other solver."""

import json
from pathlib import Path

import numpy as np

from bench.accuracy import MAX_EXCESS, relative_difference
from bench.judges import Grader
from bench.problem import Answer, Record
from bench.process import Stage

FILE = Path(__file__).with_name("pins.json")
STRETCHES = 5  # A path is pinned by its mean objective over each of these, to keep the file small.
MAX_ERROR_DIFFERENCE = MAX_EXCESS**0.5  # As far as fits within the rule move a held-out error.


def judge(stage: Stage, ours: Answer) -> Grader:
    """A job that has no pin yet fails."""
    pinned = json.loads(FILE.read_text()).get(stage.problem.job, {"objectives": [], "error": []})

    def grade(answer: Answer) -> Record:
        pin = pin_of(answer)
        objectives, error = (relative_difference(pin[key], pinned[key]) for key in pin)
        accurate = objectives <= MAX_EXCESS and error <= MAX_ERROR_DIFFERENCE
        return {"pin": pin, "off_pin": objectives, "error_off_pin": error, "accurate": accurate}

    return grade


def pin_of(answer: Answer) -> dict[str, list[float]]:
    """The objectives on all rows and, if there are folds, the mean of their held-out errors."""
    stretches = np.array_split(answer.objectives.ravel(), STRETCHES)
    parts = {"objectives": stretches, "error": [answer.fold_errors]}
    return {key: [float(f"{a.mean():.12g}") for a in own if a.size] for key, own in parts.items()}


def update(results: Record, role: str) -> None:
    """Pin what the solver in that role reached, on each job where it converged."""
    pins = json.loads(FILE.read_text())
    for name, job in results["jobs"].items():
        for run in job["runs"].values():
            if run["role"] == role and "pin" in run and run["converged"]:
                pins[name] = run["pin"]
    lines = (f' "{name}": {json.dumps(pin)}' for name, pin in sorted(pins.items()))
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
