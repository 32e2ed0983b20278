"""Count a job's round trips to the host and its arithmetic, with a GPU's settings and a CPU's.

It runs on a CPU. A round trip is a call of a program, a test of a loop whose length depends on the
data, or a choice of a branch. Arithmetic is that of matrix products and factorizations.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from math import prod
from threading import Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from bench import rehearsal
from bench.accuracy import MAX_EXCESS, relative_difference
from bench.report import table
from jaxreg._runtime import hardware
from jaxreg._runtime.programs.compiling import Program

TRIP = np.array([1.0, 0, 0])
# For a matrix of `m` rows and `k <= m` columns, in `m k^2` (Golub and Van Loan).
FACTORING = {"cholesky": 1 / 3, "lu": 2 / 3, "qr": 4, "geqrf": 2, "eigh": 9, "svd": 21}


class Counts(NamedTuple):
    trips: float
    flops: float
    float64_flops: float


def counted(closed: Any, counts: Array, *arguments: Any) -> tuple[Array, list[Any]]:
    """Evaluate a jaxpr, and add what it did to `counts`."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments], strict=True))

    def read(variables: Any) -> list[Any]:
        return [own.val if isinstance(own, Literal) else values[own] for own in variables]

    for equation in jaxpr.eqns:
        counts, results = _step(equation, counts, read(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return counts, read(jaxpr.outvars)


def _step(equation: Any, counts: Array, given: list[Any]) -> tuple[Array, list[Any]]:
    primitive, params = equation.primitive, equation.params
    match primitive.name:
        case "while":
            return _while(counts, given, **params)
        case "scan":
            return _scan(equation, counts, given)
        case "cond":
            branches = [partial(counted, branch) for branch in params["branches"]]
            decided = params.get("branches_platforms") is not None  # When it is compiled.
            return lax.switch(given[0], branches, counts + (not decided) * TRIP, *given[1:])
        case "jit" | "closed_call" | "custom_jvp_call" | "custom_vmap_call" | "remat2":
            (inner,) = (params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params)
            return counted(inner, counts, *given)
    results = primitive.bind(*given, **params)
    if flops := _flops(equation):
        counts += flops * np.array([0, 1, equation.invars[0].aval.dtype == np.float64])
    return counts, results if primitive.multiple_results else [results]


def _while(counts: Array, given: list[Any], **params: Any) -> tuple[Array, list[Any]]:
    first, second = np.cumsum([params["cond_nconsts"], params["body_nconsts"]])

    def goes_on(state: Any) -> Array:
        return counted(params["cond_jaxpr"], state[0], *given[:first], *state[1])[1][0]

    def step(state: Any) -> Any:
        counts, new = counted(
            params["body_jaxpr"], state[0] + TRIP, *given[first:second], *state[1]
        )
        running = goes_on(state)  # Under `vmap`, one for each item.
        kept = (jnp.expand_dims(running, range(running.ndim, jnp.ndim(own))) for own in new)
        return counts, list(map(jnp.where, kept, new, state[1]))

    return lax.while_loop(lambda state: goes_on(state).any(), step, (counts + TRIP, given[second:]))


def _scan(equation: Any, counts: Array, given: list[Any]) -> tuple[Array, list[Any]]:
    params = equation.params
    n_consts, n_carried = params["num_consts"], params["num_carry"]

    def step(state: Any, items: list[Any]) -> Any:
        counts, results = counted(params["jaxpr"], state[0], *given[:n_consts], *state[1], *items)
        return (counts, results[:n_carried]), results[n_carried:]

    carried, items = given[n_consts:][:n_carried], given[n_consts + n_carried :]
    (counts, carried), stacked = lax.scan(
        step, (counts, carried), items, params["length"], params["reverse"]
    )
    return counts, [*carried, *stacked]


def _flops(equation: Any) -> float:
    name, shapes = equation.primitive.name, [own.aval.shape for own in equation.invars]
    if name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        return 2.0 * prod(equation.outvars[0].aval.shape) * prod(shapes[0][i] for i in summed)
    if name == "triangular_solve":
        return 1.0 * shapes[0][-1] * prod(shapes[1])
    return FACTORING[name] * prod(shapes[0]) * min(shapes[0][-2:]) if name in FACTORING else 0


def count(call: Callable[[], Any], tuning: hardware.Tuning) -> tuple[Any, Counts]:
    """The result of a plain call, and what its programs did."""
    total, adding, counters = np.zeros(3), Lock(), {}

    def watch(program: Program, leaves: list[Any]) -> Callable[..., Any]:
        if program not in counters:
            traced = program.jitted.trace(*leaves)
            counter = jax.jit(partial(counted, traced.jaxpr, jnp.asarray(TRIP)))
            counters[program] = counter, jax.tree.structure(traced.out_info)
        counter, structure = counters[program]

        def run(*leaves: Any) -> Any:
            counts, results = counter(*leaves)
            with adding:
                total[:] += np.asarray(counts)
            return structure.unflatten(results)

        return run

    with rehearsal.rehearsing(tuning, watch):
        return call(), Counts(*total)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.rehearsal.counts", description=__doc__)
    rehearsal.add_options(parser)
    options, rows, passed = parser.parse_args(arguments), [], True
    for name in rehearsal.job_names(options):
        with rehearsal.job_problem(name, options) as problem:
            if rehearsal.variant(problem):
                print(f"{name} is left out, as only plain calls are counted.", file=sys.stderr)
                continue
            call = partial(rehearsal.solve, problem)
            (found, gpu), (usual, cpu) = (
                count(call, rehearsal.card(options)),
                count(call, hardware.CPU),
            )
        difference = relative_difference(found.objectives, usual.objectives)
        passed &= bool(found.converged.all()) and difference <= MAX_EXCESS
        row = {
            "Job": name,
            "Round trips": f"{gpu.trips:,.0f}",
            "With a CPU's settings": f"{cpu.trips:,.0f}",
            "Arithmetic, GFLOP": f"{gpu.flops / 1e9:,.1f}",
            "Of it in float64": f"{gpu.float64_flops / gpu.flops:.0%}",
            "Times a CPU's": f"{gpu.flops / cpu.flops:.1f}",
            "Objectives differ by": f"{difference:.0e}",
            "Converged": str(found.converged.all()),
        }
        print(*row.values(), sep="; ", file=sys.stderr, flush=True)
        rows.append(row)
        jax.clear_caches()
    print(table(rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
