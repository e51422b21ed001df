"""What the registry holds for each method."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxvec.core.progress import Progress
from jaxvec.core.types import Machine, Tables

if TYPE_CHECKING:
    from jaxvec.prediction.architecture import Architecture
    from jaxvec.training.task import Task


class Algorithm(NamedTuple):
    """A method's functions. It has either `build_task` or `compute_tables`.

    Attributes:
        resolve_settings: Fills in the settings that depend on the data or on the machine.
        build_task: Builds the task of a gradient-based method from the settings, the data and the warm
            start. If there is a `create_architecture`, it also takes the keyword `architecture`.
        compute_tables: Computes the tables of a method that takes no gradient steps.
        create_architecture: Returns the architecture of a method that predicts words.
    """

    resolve_settings: Callable[[Any, Any, Machine], Any] = lambda settings, data, machine: settings
    build_task: Callable[..., Task] | None = None
    compute_tables: Callable[[Any, Any, Progress], Tables] | None = None
    create_architecture: Callable[[Any], Architecture] | None = None


class MethodSpec(NamedTuple):
    """A method's entry in the registry. Its two parts are separate so that JAX loads while data are read.

    Attributes:
        load_data: One of the loaders of `jaxvec.methods.data`, or a function with their signature.
        import_algorithm: Imports the method's module, and returns its `Algorithm`.
    """

    load_data: Callable[..., Any]
    import_algorithm: Callable[[], Algorithm]
