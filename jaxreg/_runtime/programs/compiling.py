"""Make one program: load it from the store, or else compile it in another thread and store it."""

import copyreg
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.core
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered

from jaxreg._runtime import hardware
from jaxreg._runtime.limits import cores
from jaxreg._runtime.programs import keys, store
from jaxreg._runtime.pytrees import Fixed

# This release's older CPU code generator compiles in half the time. Later ones have dropped it.
COMPILER_OPTIONS = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else {}
)
UNOPTIMIZED_ENTRIES = 2**15  # In its largest array. It then compiles in half the time.
TICK_SECONDS = 0.2

# Is told, at each tick of a wait for the compiler and at its end, when that wait began.
on_compiling: ContextVar[Callable[[float], None]] = ContextVar(
    "on_compiling", default=lambda began: None
)
_compilers = ThreadPoolExecutor(max(cores(), 2), "jaxreg-compiler")

# jax 0.12 pickles this singleton as a copy, so loaded programs' results would match no other type.
if repr(_layout := getattr(jax.core.ShapedArray((), np.float32), "layout", None)) == "AutoLayout":
    copyreg.pickle(type(_layout), repr)


class Program:
    """A block for one key, as a function of the arguments' leaves."""

    def __init__(self, key: keys.Key, donated: list[int], once: bool) -> None:
        def of_leaves(*leaves: Any) -> Any:
            given = key.tree.unflatten(leaves)
            return key.function(*(own.value if isinstance(own, Fixed) else own for own in given))

        of_leaves.__name__ = of_leaves.__qualname__ = key.function.__name__
        sizes = [argument.num_leaves for argument in key.tree.children()]
        spent = np.flatnonzero(np.isin(np.repeat(np.arange(len(sizes)), sizes), donated))
        self.key, self.jitted = key, jax.jit(of_leaves, donate_argnums=spent.tolist())
        self.donated = donated
        on_cpu = hardware.default_device().platform == "cpu"
        small = once and on_cpu and all(own.size <= UNOPTIMIZED_ENTRIES for own in key.types)
        self._options = {
            **COMPILER_OPTIONS,
            **({"xla_backend_optimization_level": 0} if small else {}),
        }
        self._made: Future[Compiled] | None = None
        self._shapes: Any = None
        self._beginning = threading.Lock()

    def compiled(self, leaves: list[Any]) -> Compiled:
        began = time.monotonic()
        if not (made := self._begin(leaves)).done():
            while wait([made], TICK_SECONDS).not_done:
                on_compiling.get()(began)
            on_compiling.get()(began)
        if made.exception() is not None:
            self._made = None  # It may have lacked memory.
        return made.result()

    def begin(self, leaves: list[Any]) -> Any:
        """The shapes of its results, on one device. `leaves` may be such shapes too."""
        if self._shapes is None:
            made = self._begin(leaves)
            known = made.done() and made.exception() is None
            place = next(filter(None, self.key.places or ()), None)
            self._shapes = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct(
                    a.shape, a.dtype, sharding=place, weak_type=a.weak_type
                ),
                (made.result() if known else self.jitted.trace(*leaves)).out_info,
            )
        return self._shapes

    def _begin(self, leaves: list[Any]) -> Future[Compiled]:
        with self._beginning:
            if (made := self._made) is None:
                entry, device = _entry(self.key)
                if entry is not None and (loaded := _load(entry, device)) is not None:
                    (made := Future()).set_result(loaded)
                else:
                    made = _in_background(self.jitted.lower(*leaves), self._options, entry)
                self._made = made
            return made


def _entry(key: keys.Key) -> tuple[Path | None, Any]:
    """Where the program would be stored, and its one device."""
    devices = {device for place in key.places or () if place for device in place.device_set}
    device, *others = devices or [hardware.default_device()]
    name = None if others else keys.name(key, device)
    folder = name and store.folder()
    return folder / name if folder and name else None, device


def _load(entry: Path, device: Any) -> Compiled | None:
    if (contents := store.read(entry)) is None:
        return None
    if b"lapack" in contents:
        _link_lapack()
    try:
        code, takes, gives = pickle.loads(contents)
        return serialize_executable.deserialize_and_load(
            code, takes, gives, device.client, [device]
        )
    except Exception as error:
        store.log.info("A stored program did not load: %s", error)
        return None


@cache
def _link_lapack() -> None:
    """JAX does so when it first lowers a factorization. Without it a loaded program crashes."""
    jax.jit(jax.lax.linalg.cholesky).trace(np.eye(1)).lower(lowering_platforms=("cpu",))


def _in_background(lowered: Lowered, options: Any, entry: Path | None) -> Future[Compiled]:
    try:
        return _compilers.submit(_compile, lowered, options, entry)
    except RuntimeError:  # The interpreter is shutting down, and starts no more threads.
        (made := Future()).set_result(_compile(lowered, options, entry))
        return made


def _compile(lowered: Lowered, options: Any, entry: Path | None) -> Compiled:
    hits = _hits_in_jax_cache()
    hits.seen = False
    compiled = lowered.compile(options)
    if entry is not None and not hits.seen:
        try:
            store.write(entry, pickle.dumps(serialize_executable.serialize(compiled)))
        except Exception as error:  # Not every backend can.
            store.log.info("A compiled program was not stored: %s", error)
    return compiled


@cache
def _hits_in_jax_cache() -> threading.local:
    """A program that came from JAX's own persistent cache would be stored without its code."""
    hits = threading.local()

    def listen(event: str, **_: Any) -> None:
        if event == "/jax/compilation_cache/cache_hits":
            hits.seen = True

    jax.monitoring.register_event_listener(listen)
    return hits
