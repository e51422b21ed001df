"""The training pipeline: read a corpus, train a model and save it."""

import errno
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyarrow import ArrowException

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath, check_output, lock_output
from jaxvec.core.limits import MEMORY_REDUCTION_HINT
from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.methods.corpus_loading import contains_counts, fill_reading_defaults
from jaxvec.methods.data import create_empty_model
from jaxvec.methods.registry import find_settings_class, get_spec, read_data
from jaxvec.methods.spec import Algorithm
from jaxvec.methods.warm_start import WarmStart, compute_fingerprint, inherit_settings, load_warm_start
from jaxvec.model import Model
from jaxvec.settings.fields import format_setting_name, serialize_settings
from jaxvec.settings.groups import GradientSettings, Method
from jaxvec.settings.method_settings import SkipGram
from jaxvec.text.stream import Source
from jaxvec.text.tables.columns import merge_options
from jaxvec.text.tables.table import Column
from jaxvec.training import hosts
from jaxvec.training.checkpoints import DEFAULT_CHECKPOINT_INTERVAL_SECONDS, Checkpoint
from jaxvec.vectors.formats.native import MODEL_FORMAT
from jaxvec.vectors.word_vectors import WordVectors

# A thread needs memory for its stack, so under `ulimit -v` that may be the first thing to fail.
_OUT_OF_MEMORY_MESSAGES = (
    "RESOURCE_EXHAUSTED",
    "Out of memory",
    "can't start new thread",
    "Failed to launch worker thread",
)


def train(
    corpus: Source | Cooccurrences,
    method: Method | None = None,
    *,
    text: Column | None = None,
    tags: Column | Iterable[Any] | None = None,
    start: Model | WordVectors | StrPath | None = None,
    freeze: Iterable[str] = (),
    output: StrPath | None = None,
    resume: bool = False,
    checkpoint_seconds: float = DEFAULT_CHECKPOINT_INTERVAL_SECONDS,
    on_epoch: Callable[[Model], Any] | None = None,
    quiet: bool = False,
) -> Model:
    """Train word vectors.

    Args:
        corpus: Files, directories, stdin ("-"), a table, or an iterable of texts, token lists or id lists,
            which is read once. A method that trains on co-occurrences also takes counts, or their path.
        method: Settings such as `SkipGram(dim=100)`. The default is the method of `start`, or skip-gram.
        text: For a table, the text's column, by name or by number from 1. By default it is auto-detected.
        tags: For Doc2Vec or the classifier, the column of the tags or labels, or one of them for each line.
        start: A model or vectors to continue training from, or their path.
        freeze: Words of `start` whose vectors must not change.
        output: Where to save the model. During training, checkpoints are saved in the same directory.
        resume: Whether a checkpoint of another run is an error. By default, it is renamed and training
            restarts. A checkpoint with the same settings and data is resumed either way,
            except that a run with a custom function resumes only if this is true.
        checkpoint_seconds: The seconds between checkpoints.
        on_epoch: Called with the current model after each epoch. If it returns a boolean true, training
            stops early. If it raises and there is an `output`, a checkpoint is saved first.
        quiet: Whether to suppress the progress output on stderr.

    Returns:
        The model, whose `vectors` answer queries.
    """
    warm_start = load_warm_start(start, freeze)
    progress = Progress(quiet)
    method = _get_default_method(warm_start) if method is None else method
    if not isinstance(method, Method):
        raise InputError(f"the method must be settings, such as jaxvec.SkipGram(dim=100), not {method!r}")
    if tags is not None and not method.tagged:
        raise InputError(f"{method.name} has no use for tags. They are for Doc2Vec and the classifier.")
    if text is not None or tags is not None:
        corpus = merge_options(corpus, text, tags)
    if on_epoch and not isinstance(method, GradientSettings):
        raise InputError(
            f"on_epoch requires a gradient-based method, but method={method.name!r} has no epochs."
        )
    if resume and output is None:
        raise InputError("resume requires the output path of the interrupted run, but output is None")
    if not checkpoint_seconds >= 0:
        raise InputError(
            f"{format_setting_name('checkpoint_seconds')} must be at least 0, not {checkpoint_seconds}"
        )
    method = inherit_settings(method, warm_start, contains_counts(corpus), progress)
    run_metadata = {
        "the method": method.name,
        **serialize_settings(fill_reading_defaults(method)),
        "the start": compute_fingerprint(warm_start),
    }
    with hosts.translate_peer_errors(), _translate_resource_errors(), ExitStack() as stack:
        if output is not None and hosts.is_primary_process():
            stack.enter_context(lock_output(output))
            check_output(output, MODEL_FORMAT)
        hosts.check_process_consistency(lambda: run_metadata)
        if output is None:
            return _train_model(corpus, method, warm_start, progress, None, on_epoch)
        checkpoint = Checkpoint(
            f"{Path(output)}.checkpoint", run_metadata, resume, checkpoint_seconds, progress
        )
        model = _train_model(corpus, method, warm_start, progress, stack.enter_context(checkpoint), on_epoch)
        if hosts.is_primary_process():
            checkpoint.finish(lambda: model.save(output))
        return model


def _train_model(
    corpus: Source | Cooccurrences,
    method: Method,
    start: WarmStart,
    progress: Progress,
    checkpoint: Checkpoint | None,
    on_epoch: Callable[[Model], Any] | None,
) -> Model:
    """Read `corpus` and train. The method is imported concurrently, since JAX and SciPy load slowly."""
    with ThreadPoolExecutor(1) as pool:
        algorithm = pool.submit(_import_algorithm, method)
        continues_earlier_run = start.vectors.words or (checkpoint and checkpoint.skips_tokenizer_detection)
        method = checkpoint.restore_reading_settings(method) if checkpoint else method
        data = read_data(corpus, method, progress, start.vectors if continues_earlier_run else None)
    if compute_tables := algorithm.result().compute_tables:
        return replace(
            create_empty_model(method, data),
            tables=compute_tables(fill_reading_defaults(method), data, progress),
        )
    from jaxvec.gradient_training import train_by_gradient_descent

    assert isinstance(method, GradientSettings)
    return train_by_gradient_descent(method, data, start, progress, checkpoint, on_epoch)


def _import_algorithm(method: Method) -> Algorithm:
    algorithm = get_spec(method).import_algorithm()
    if algorithm.build_task:
        import jaxvec.gradient_training  # noqa: F401 (This loads the trainer too.)
    return algorithm


def _get_default_method(start: WarmStart) -> Method:
    """Return the method that trained `start` if that is gradient-based, and otherwise skip-gram."""
    settings_class = find_settings_class(start.model.method) if start.model else None
    return settings_class() if settings_class and issubclass(settings_class, GradientSettings) else SkipGram()


@contextmanager
def _translate_resource_errors() -> Iterator[None]:
    """Translate each library's out-of-memory or disk-full error into one that states the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError, ArrowException) as error:
        if not isinstance(error, MemoryError) and not any(
            message in str(error) for message in _OUT_OF_MEMORY_MESSAGES
        ):
            raise
        raise MemoryError(f"training ran out of memory. {MEMORY_REDUCTION_HINT}") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"cannot write scratch files in {tempfile.gettempdir()}: {error.strerror}. "
            "Free disk space, or set TMPDIR to another directory."
        ) from None
