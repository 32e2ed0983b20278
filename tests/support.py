"""Sizes and tools that the tests share. Fits of one size share their compiled programs."""

import os
import re
import sys
import warnings
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest
from reference import Model

import jaxreg
from jaxreg._runtime import hardware, is_tracing

ALPHAS = np.array([0.3, 0.1, 0.03, 0.01, 0.003])
N_FOLDS = 4
GRID_END = "end of the grid"


def fold_ids(n_rows):
    return np.arange(n_rows) % N_FOLDS


def fit(model, alpha, **keywords):
    return jaxreg.fit(model.X, model.y, alpha, **model.keywords | keywords)


def fit_path(model, alphas=ALPHAS, **keywords):
    return jaxreg.fit_path(model.X, model.y, alphas, **model.keywords | keywords)


def cross_validate(model, alphas=ALPHAS, **keywords):
    """Without the warning about the grid's end, which so short a grid often draws."""
    keywords = {"folds": fold_ids(len(model.y))} | model.keywords | keywords
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*{GRID_END}")
        return jaxreg.cross_validate(model.X, model.y, alphas, **keywords)


def assert_same(first, second):
    """Two results agree in their structure and in every bit."""
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), first, second)


def tune(monkeypatch, **changes):
    """Change the settings of whichever platform the tests run on."""
    for name in "CPU", "ACCELERATOR":
        monkeypatch.setattr(hardware, name, replace(getattr(hardware, name), **changes))


def watch_programs(monkeypatch, record):
    """Call `record(name, traced)` for each block run from the host. `traced()` traces it."""

    def spy_on(block):
        def spied(*args, **kwargs):
            if not is_tracing():
                record(block.__name__, lambda: block.trace(*args, **kwargs))
            return block(*args, **kwargs)

        spied.begin = block.begin
        return spied

    for name, module in list(sys.modules.items()):
        if name.startswith("jaxreg."):
            for attribute, value in list(vars(module).items()):
                if hasattr(value, "__wrapped__") and hasattr(value, "begin"):
                    monkeypatch.setattr(module, attribute, spy_on(value))


@contextmanager
def compilations():
    """Yields a list that gains an entry for each program that is prepared for compiling."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with mock.patch.dict(os.environ, JAXREG_CACHE="off"):  # Or a stored one would go unseen.
            yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def refused(message, call, *arguments, **keywords):
    """The message holds the parts between the bars, in order."""
    pattern = ".*".join(map(re.escape, message.split("|")))
    with compilations() as compiled:
        with pytest.raises((ValueError, TypeError), match=pattern) as caught:
            call(*arguments, **keywords)
        assert not compiled
    return str(caught.value)


def model_of(case):
    """From the catalog of hard cases."""
    renamed = {"sample_weight": "weight", "penalty_factor": "factor"}
    options = {renamed.get(name, name): value for name, value in case.options.items()}
    return Model(case.X, case.y, case.loss, case.l1_ratio, **options)
