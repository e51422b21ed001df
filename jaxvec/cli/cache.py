"""Persist compiled steps across CLI invocations in JAX's compilation cache."""

import os
import sys
import warnings

import platformdirs

_MAX_BYTES = 200_000_000


def cache_compiled_code() -> None:
    """Enable JAX's compilation cache unless JAX is imported. Existing environment variables override it."""
    if "jax" in sys.modules:
        return
    # The size limit evicts entries, so it must not apply to a cache that the user shares with other programs.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = platformdirs.user_cache_dir("jaxvec-compiled")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MAX_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # JAX recompiles when it cannot use the cache, so its warning is harmless.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
