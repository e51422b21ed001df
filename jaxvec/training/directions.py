"""The principal directions of the changes to a table's rows.

All updates of a row are strongly correlated along these directions. If they were combined unprojected, that
correlation would scale them down as duplicates. So these components are combined separately.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

SUBSPACE_ITERATIONS = 3
_get_threadpool_controller = cache(ThreadpoolController)
_limit_lock = Lock()  # Otherwise, a run in one thread could restore the limit that another has set.


@np.errstate(all="ignore")  # A run that diverges is reported from its loss.
def estimate_principal_directions(changes: Any, count: int) -> Any:
    """Return orthonormal vectors, `[count, dim]`, that approximate the principal subspace of `changes`.

    The method is subspace iteration, whose time is linear in `dim`. It takes NumPy or JAX arrays.
    """
    xp = changes.__array_namespace__()
    basis = draw_initial_basis(changes.shape[1], count)
    for _ in range(SUBSPACE_ITERATIONS):
        basis = xp.linalg.qr(xp.nan_to_num(changes.T @ (changes @ basis), posinf=0, neginf=0)).Q
    return basis.T.copy()


def draw_initial_basis(dim: int, count: int) -> np.ndarray:
    """Return `[dim, count]` normal draws. A larger `dim` only appends rows, so padding has no effect."""
    return np.random.default_rng(0).standard_normal((dim, count), np.float32)


def project_out(changes: Any, directions: Any) -> tuple[Any, Any]:
    """Return each change's coefficients along `directions`, and its residual, which overwrites a NumPy array.

    >>> [part.tolist() for part in project_out(np.array([[3.0, 4.0]]), np.array([[0.0, 1.0]]))]
    [[[4.0]], [[3.0, 0.0]]]
    """
    coefficients = changes @ directions.T
    changes -= coefficients @ directions
    return coefficients, changes


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that rounding is independent of the core count."""
    with _limit_lock, _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield
