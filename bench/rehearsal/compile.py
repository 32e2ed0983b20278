"""Compile every program of some jobs for a GPU, without one, and print each one's memory.

It needs JAX's CUDA plugin and `ptxas`, but no driver. It fails if a program does not compile, or if
its temporaries exceed the budget of the call that ran it.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding

from bench import rehearsal
from bench.contenders.jaxreg_calls import jitted
from bench.report import table
from jaxreg._runtime.feeding import Feed
from jaxreg._runtime.programs.compiling import Program
from jaxreg.design import Sharded
from jaxreg.engine.plan import Plan

N_DEVICES = 4


class Compiled(NamedTuple):
    name: str
    arguments: float  # Bytes, on each device.
    temporaries: float
    failure: str = ""


def for_cards(program: Program, leaves: list[Any], cards: list[Any]) -> Compiled:
    """With each of the CPU's devices replaced by a card."""

    def moved(mesh: Mesh) -> Mesh:
        own = np.reshape(cards[: mesh.size], mesh.devices.shape)
        return Mesh(own, mesh.axis_names, mesh.axis_types)

    def on_cards(node: Any) -> Any:
        return replace(node, mesh=moved(node.mesh)) if isinstance(node, Sharded) else node

    places = [getattr(leaf, "sharding", None) for leaf in leaves]
    spread = [own for own in places if isinstance(own, NamedSharding)]
    usual = (
        NamedSharding(moved(spread[0].mesh), jax.P()) if spread else SingleDeviceSharding(cards[0])
    )

    def like(kind: Any, place: Any) -> jax.ShapeDtypeStruct:
        place = NamedSharding(moved(place.mesh), place.spec) if place in spread else usual
        return jax.ShapeDtypeStruct(
            kind.shape, kind.dtype, sharding=place, weak_type=kind.weak_type
        )

    key, name = program.key, program.key.function.__name__
    given = jax.tree.map(
        on_cards, key.tree.unflatten(leaves), is_leaf=lambda n: isinstance(n, Sharded)
    )
    again = Program(key._replace(tree=jax.tree.structure(given)), program.donated, False).jitted
    return _compiled(name, again, list(map(like, key.types, places)))


def _compiled(name: str, function: Any, arguments: list[jax.ShapeDtypeStruct]) -> Compiled:
    try:
        with mock.patch.object(Feed, "fetch", _unfed):
            lowered = function.trace(*arguments).lower(lowering_platforms=("cuda",))
        sizes = lowered.compile().memory_analysis()
    except Exception as error:
        return Compiled(name, np.nan, np.nan, str(error).splitlines()[0][:200])
    finally:
        jax.clear_caches()  # Or a trace without its feed could serve the call itself.
    return Compiled(name, sizes.argument_size_in_bytes, sizes.temp_size_in_bytes)


def _unfed(feed: Feed, key: jax.Array) -> jax.Array:
    """Stands in for a call back to the host, which JAX lowers only for a device that is there."""
    return jax.lax.optimization_barrier(jax.numpy.full(feed.shape, key, feed.dtype))


def compile_job(
    name: str, options: argparse.Namespace, cards: list[Any]
) -> tuple[list[Compiled], float]:
    """Its programs, and its budget. A trace is one program, and has none."""
    found: dict[Program, Compiled] = {}
    budgets, usual = [], Plan.budget

    def watch(program: Program, leaves: list[Any]) -> None:
        if program not in found:
            found[program] = for_cards(program, leaves, cards)

    def budget(plan: Plan) -> int:
        budgets.append(usual.__get__(plan))
        return budgets[-1]

    with (
        rehearsal.job_problem(name, options) as problem,
        rehearsal.rehearsing(rehearsal.card(options), watch),
        mock.patch.object(Plan, "budget", property(budget)),
    ):
        if (variant := rehearsal.variant(problem)).startswith("jit"):
            place = SingleDeviceSharding(cards[0])
            given = [
                jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place)
                for a in (problem.X, problem.y)
            ]
            with jax.enable_x64(True):
                return [_compiled(variant, jitted(problem, variant), given)], np.inf
        rehearsal.solve(problem)
    return list(found.values()), max(budgets)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.rehearsal.compile", description=__doc__)
    parser.add_argument("card", type=Path, help="its description: a GpuTargetConfigProto, as text")
    rehearsal.add_options(parser)
    options, rows, passed = parser.parse_args(arguments), [], True
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", N_DEVICES)
    cards = topologies.get_topology_desc(
        platform="cuda", target_config=options.card.read_text(), topology=f"1x1x{N_DEVICES}"
    ).devices
    for name in rehearsal.job_names(options):
        programs, budget = compile_job(name, options, cards)
        for own in programs:
            verdict = own.failure or ("Within it" if own.temporaries <= budget else "OVER")
            passed &= verdict == "Within it"
            sizes = {"Arguments": own.arguments, "Temporaries": own.temporaries, "Budget": budget}
            in_mb = {f"{heading}, MB": f"{size / 1e6:,.0f}" for heading, size in sizes.items()}
            rows.append({"Job": name, "Program": own.name, **in_mb, "Verdict": verdict})
            print(*rows[-1].values(), sep="; ", file=sys.stderr, flush=True)
        jax.clear_caches()
    print(table(rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
