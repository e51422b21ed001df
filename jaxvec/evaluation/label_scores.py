"""A trained classifier's vectors, probabilities and scores for new texts. It needs no JAX."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxvec.core.display import format_html_table
from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import StrPath
from jaxvec.core.progress import Progress
from jaxvec.evaluation.labelled_files import fold_label, get_source_name, read_labelled_texts
from jaxvec.model import Model
from jaxvec.model.classification import iterate_probabilities
from jaxvec.text.labels import Label, sort_labels
from jaxvec.text.tables.table import Column


class LabelScores(NamedTuple):
    """A classifier's scores on one label.

    Attributes:
        precision: The fraction of this label's predictions that are correct, or NaN if there are none.
        recall: The fraction of this label's texts for which it was predicted, or NaN if there are none.
        texts: The number of texts whose true labels include this label.
    """

    precision: float
    recall: float
    texts: int


@dataclass(frozen=True)
class Report:
    """A classifier's scores on a test file.

    Attributes:
        accuracy: The fraction of texts whose most probable label is one of their true labels.
        texts: The number of texts.
        labels: The precision and recall of each label, by name.
    """

    accuracy: float
    texts: int
    labels: dict[Label, LabelScores]

    def rows(self) -> list[tuple[str, ...]]:
        """Return the scores as a table of strings, with a header and then a row for each label."""
        scores = ((str(name), f"{p:.3f}", f"{r:.3f}", f"{n:,}") for name, (p, r, n) in self.labels.items())
        return [("label", *LabelScores._fields), *scores]

    def _repr_html_(self) -> str:
        return f"<p>Accuracy {self.accuracy:.3f}</p>" + format_html_table(self.rows()[0], self.rows()[1:])


def score_labels(
    model: Model,
    path: StrPath | Any,
    *,
    text_column: Column | None = None,
    label_column: Column | None = None,
    label_separator: str | None = None,
    encoding: str = "utf-8",
    quiet: bool = False,
) -> Report:
    """Score a classifier on a test file.

    A classifier that was trained with one label for each text predicts the most probable label. One that was
    trained on texts with several labels predicts every label whose probability is at least 0.5.

    Args:
        model: A classifier.
        path: A table of texts and labels, or a file in fastText's `__label__` format. It may also be
            a data frame or `Texts`.
        text_column: The column of the texts, by name or by number from 1. The default is the one that
            the model was trained on, or else the only one that fits.
        label_column: The column of the labels, with the same default.
        label_separator: The string between the labels within a cell. The default is that of training.
        encoding: The file's text encoding.
        quiet: Whether to suppress the report of the file's format and columns on stderr.

    Returns:
        The accuracy, and each label's precision and recall. A label that the model lacks counts as missed.
    """
    if label_separator is None:
        label_separator = model.settings.get("label_separator")
    name = get_source_name(path)
    report = Progress(quiet).log_message
    texts, tags, tag_indices = read_labelled_texts(
        path, encoding, text_column, label_column, label_separator, report, model.columns
    )
    if not texts:
        raise InputError(f"{name} has no texts")
    labels, tag_labels = _match_labels(model.tags, tags)
    if unseen_labels := labels[len(model.tags) :]:
        warn(
            f"{name}: the model lacks {len(unseen_labels):,} of its labels, such as {unseen_labels[0]!r}, "
            "and misses them."
        )
    correct_count = 0
    start = 0
    true_positives, predicted_counts = np.zeros((2, len(labels)), int)
    for probabilities in iterate_probabilities(model, texts):
        probabilities = np.pad(probabilities, [(0, 0), (0, len(unseen_labels))])
        is_true = tag_labels[tag_indices[start : start + len(probabilities)]].toarray()
        is_best = np.arange(len(labels)) == probabilities.argmax(axis=1)[:, None]
        is_predicted = probabilities >= 0.5 if model.settings["loss"] == "one-vs-all" else is_best
        correct_count += int(is_true[is_best].sum())
        true_positives += np.sum(is_true & is_predicted, axis=0)
        predicted_counts += is_predicted.sum(axis=0)
        start += len(probabilities)
    true_counts = np.bincount(tag_indices) @ tag_labels
    with np.errstate(invalid="ignore"):
        columns = true_positives / predicted_counts, true_positives / true_counts, true_counts
    scores = map(LabelScores, *(column.tolist() for column in columns), strict=True)
    return Report(correct_count / len(texts), len(texts), dict(zip(labels, scores, strict=True)))


def _match_labels(
    model_labels: list[Label], tags: list[tuple[Label, ...]]
) -> tuple[list[Label], sparse.csr_array]:
    """Return `model_labels` followed by the other labels in `tags`, and a boolean `[tags, labels]` matrix.

    A file's `1` or `TRUE` matches the integer or the boolean that the model was trained on.
    """
    labels = list(model_labels)
    exact_indices = {str(label): index for index, label in enumerate(model_labels)}
    folded_indices = {fold_label(label): index for index, label in enumerate(model_labels)}
    for label in sort_labels({label for tag in tags for label in tag}):
        if exact_indices.setdefault(str(label), folded_indices.get(fold_label(label), len(labels))) == len(
            labels
        ):
            labels.append(label)
    rows, columns = zip(
        *((row, exact_indices[str(label)]) for row, tag in enumerate(tags) for label in tag), strict=True
    )
    return labels, sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(tags), len(labels)))
