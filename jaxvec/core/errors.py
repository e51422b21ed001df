"""The errors that a user can cause. Each message gives the cause and the remedy."""

import warnings
from numbers import Integral


class JaxvecError(Exception):
    """The base class of all jaxvec errors."""


class InputError(JaxvecError, ValueError):
    """A corpus, file or setting cannot be used."""


class DivergenceError(JaxvecError, FloatingPointError):
    """Training failed: the loss diverged, increased, or ended above the untrained model's."""


class LostProcessError(JaxvecError, RuntimeError):
    """Another process of a distributed run has stopped."""


class UnknownWordError(JaxvecError, KeyError):
    """A word has no vector."""

    __str__ = Exception.__str__  # KeyError would show the message's repr.


class JaxvecWarning(UserWarning):
    """A recoverable problem occurred. The message describes how it was handled."""


def warn(message: str) -> None:
    warnings.warn(message, JaxvecWarning, stacklevel=2)


def check_version(name: object, version: int, max_version: int) -> None:
    if version > max_version:
        raise InputError(f"{name} has format version {version}, which is too new. Upgrade jaxvec.")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number, at least {minimum}, not {value!r}")
