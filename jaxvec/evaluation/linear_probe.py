"""Score vectors by the accuracy of a linear classifier on the mean vectors of labelled texts."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError, check_count
from jaxvec.core.files import StrPath
from jaxvec.core.progress import Progress
from jaxvec.evaluation import bootstrap
from jaxvec.evaluation.labelled_files import get_single_labels, get_source_name, read_labelled_texts
from jaxvec.text.bag_of_words import build_bags_of_words, check_spelling
from jaxvec.text.spelling import Tokenizer
from jaxvec.vectors.features import average_bags
from jaxvec.vectors.word_vectors import WordVectors, check_vectors


@dataclass(frozen=True)
class Classification:
    """The cross-validated accuracy of a classifier on word vectors, with two baselines.

    Attributes:
        score: The accuracy of logistic regression on each text's mean word vector.
        interval: The 95% bootstrap interval `(low, high)` of `score`.
        bag_of_words: The accuracy of logistic regression on binary bag-of-words features.
        bag_of_words_interval: The 95% bootstrap interval of `bag_of_words`.
        majority: The accuracy of always predicting the most frequent label.
        coverage: The fraction of the texts' tokens that have vectors.
        texts: The number of texts.
    """

    score: float
    interval: bootstrap.Interval
    bag_of_words: float
    bag_of_words_interval: bootstrap.Interval
    majority: float
    coverage: float
    texts: int


def classify(
    vectors: WordVectors,
    path: StrPath | Any,
    *,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    label_separator: str | None = None,
    tokenizer: Tokenizer | None = None,
    folds: int = 5,
    encoding: str = "utf-8",
    quiet: bool = False,
) -> Classification:
    """Score word vectors by cross-validating logistic regression on the mean vectors of labelled texts.

    Args:
        vectors: The vectors to score.
        path: A table such as a TSV or CSV file, or a file in fastText's `__label__` format. Each text must
            have one label.
        text_column: The column of the texts, by name or by number from 1. By default it is detected.
        label_column: The column of the labels, by name or by number from 1. By default it is detected.
        label_separator: "" takes each cell as one label, even if it appears to hold several.
        tokenizer: How to split the texts. The default is the vectors' tokenizer.
        folds: The number of cross-validation folds. Each label needs at least this many texts.
        encoding: The file's text encoding.
        quiet: Whether to suppress the report of the file's format and columns on stderr.

    Returns:
        The accuracy with its 95% interval, and the accuracies of two baselines that use no vectors.
    """
    # These are slow to import.
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    check_vectors(vectors)
    check_count("folds (--folds)", folds, minimum=2)
    name = get_source_name(path)
    labelled = read_labelled_texts(
        path, encoding, text_column, label_column, label_separator, Progress(quiet).log_message
    )
    texts = labelled.texts
    labels = get_single_labels(name, labelled)
    label_counts = Counter(labels).most_common()
    if len(label_counts) < 2 or label_counts[-1][1] < folds:
        raise InputError(
            f"{name}: {folds} folds need two labels or more, with {folds} texts each, but the counts are "
            f"{dict(label_counts[:3] + label_counts[-3:])}. Check --label-column and the labels' spelling, "
            "or lower --folds."
        )
    bags, words = build_bags_of_words(vectors, texts, tokenizer)
    if not words:
        raise InputError(f"{name}: the texts are empty. Check --text-column.")

    def compute_accuracy(classifier: Any, features: Any) -> tuple[float, bootstrap.Interval]:
        splits = StratifiedKFold(folds, shuffle=True, random_state=0)
        is_correct = cross_val_predict(classifier, features, labels, cv=splits) == np.array(labels)
        return float(is_correct.mean()), bootstrap.compute_interval(
            lambda indices: is_correct[indices].mean(), len(is_correct)
        )

    table, has_vector = vectors.lookup(words)
    if tokenizer is None:
        check_spelling(vectors, bags, words, has_vector)
    regression = LogisticRegression(max_iter=1000)
    return Classification(
        *compute_accuracy(
            make_pipeline(StandardScaler(), regression), average_bags(bags, table, has_vector, True)
        ),
        *compute_accuracy(regression, (bags > 0).astype(np.float32)),
        majority=label_counts[0][1] / len(labels),
        coverage=float(bags[:, has_vector].sum() / bags.sum()),
        texts=len(texts),
    )
