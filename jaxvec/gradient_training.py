"""Train a gradient-based method on loaded data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jaxvec.core.devices import detect_machine, get_device_name
from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.methods.data import read_corpus_like
from jaxvec.methods.pair_data import PairData
from jaxvec.methods.registry import build_task
from jaxvec.methods.warm_start import WarmStart
from jaxvec.model import Model, describe_held_out
from jaxvec.scoring import compute_corpus_perplexity
from jaxvec.settings.groups import GradientSettings, Prediction, Windowed
from jaxvec.text.corpus import Corpus
from jaxvec.text.stream import Stream
from jaxvec.training.checkpoints import Checkpoint
from jaxvec.training.defaults import MIN_STEPS, count_replicas
from jaxvec.training.loop import Trained, add_history, run_training
from jaxvec.training.task import Task

# The automatic settings that affect the vectors most.
_LOGGED_SETTINGS = "epochs", "window", "subsample", "x_max"
_MIN_HINT_BATCH_SIZE = 32  # A smaller batch is about one tile, so it cannot be lowered.


def train_by_gradient_descent(
    user_settings: GradientSettings,
    data: Any,
    start: WarmStart,
    progress: Progress,
    checkpoint: Checkpoint | None,
    on_epoch: Callable[[Model], Any] | None = None,
) -> Model:
    """Train a model. `user_settings` has None for each setting that is chosen automatically."""
    settings = user_settings
    if checkpoint:
        checkpoint.check_data(data)
        settings = checkpoint.restore_automatic_settings(user_settings, get_device_name())
    task = build_task(settings, data, start)
    _log_settings(task, user_settings, progress)

    def convert_to_model(trained: Trained) -> Model:
        return add_history(task.to_model(trained.tables), trained)

    callback = None if on_epoch is None else lambda trained: on_epoch(convert_to_model(trained))
    model = convert_to_model(run_training(task, progress, checkpoint, callback))
    # `on_epoch` may have stopped the run early.
    model = replace(model, settings=model.settings | {"epochs": len(model.losses)})
    if all(loss is None for loss in model.losses):
        raise InputError(
            "no word pair was sampled, so nothing was learnt. "
            "Raise --subsample (0 keeps every word) or --epochs, or provide a larger corpus."
        )
    if held_out := getattr(data, "held_out", None):
        corpus = read_corpus_like(Stream([held_out], model.tokenizer), model, min_line_length=1)
        model = replace(model, held_out=compute_corpus_perplexity(model, corpus))
        progress.log_message(f"Held-out {describe_held_out(model.held_out)}.")
    return model


def _log_settings(task: Task, user_settings: GradientSettings, progress: Progress) -> None:
    """Log the automatically chosen settings, and a hint if each worker will take too few steps."""
    settings = task.settings
    is_text = isinstance(task.data, Corpus)
    if is_text and isinstance(settings, Windowed):
        progress.log_message(
            f"Subsampling keeps {task.reads.sum() / task.data.vocabulary.counts.sum():.1%} of the words."
        )
    logged_names = ["epochs"] if isinstance(task.data, PairData) else _LOGGED_SETTINGS
    automatic_names = [name for name in logged_names if getattr(user_settings, name, 0) is None]
    if automatic_names:
        flags = (f"--{name.replace('_', '-')} {getattr(settings, name):.3g}" for name in automatic_names)
        progress.log_message(f"Chose {' '.join(flags)}.")
    if task.composition:
        progress.log_message(
            f"Their n-grams use {task.composition.membership_matrix.shape[1] - len(task.words):,} buckets."
        )
    if isinstance(settings, Prediction) and (user_settings.batch_size or user_settings.workers):
        words_per_step = settings.batch_size * count_replicas(settings, detect_machine())
        step_count = task.reads.sum() * settings.epochs / words_per_step
        if step_count < MIN_STEPS / 2 and words_per_step > _MIN_HINT_BATCH_SIZE:
            progress.log_message(
                f"Hint: each worker takes only {step_count:,.0f} steps. Lower --batch-size or --workers."
            )
