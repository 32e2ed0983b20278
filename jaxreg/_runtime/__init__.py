"""What every layer needs of JAX and of the machine. It knows nothing of regression."""

# ruff: noqa: F401
from jaxreg._runtime.arrays import (
    ARRAY_TYPES,
    MAX_NEWTON_STEPS,
    AnyArray,
    T,
    dot,
    epsilon,
    even_share,
    is_concrete,
    is_key,
    moderate,
    namespace,
    padded_rows,
    pick,
    run_if,
    safe_divide,
    safe_sqrt,
    select,
    single_precision,
    spread_of,
    sums,
    to_host,
    with_derivatives,
)
from jaxreg._runtime.programs import is_tracing, program
from jaxreg._runtime.pytrees import parametrized, pytree, static
