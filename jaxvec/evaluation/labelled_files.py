"""Read labelled texts from a table, or from a file in fastText's format."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.core.progress import Report
from jaxvec.text.documents import Reader
from jaxvec.text.labels import Label, Tags, format_label
from jaxvec.text.stream import read_lines
from jaxvec.text.tables.columns import FIND_LABELS, merge_options
from jaxvec.text.tables.table import Column


class LabelledTexts(NamedTuple):
    texts: list[str]
    tags: list[tuple[Label, ...]]  # The distinct sets of labels.
    tag_indices: np.ndarray  # Each text's index in `tags`.


def read_labelled_texts(
    source: Any,
    encoding: str,
    text_column: Column | None,
    label_column: Column | None,
    label_separator: str | None,
    report: Report,
    default_columns: Mapping[str, Column] = {},
) -> LabelledTexts:
    """Read the texts and their labels, of which a text may have several."""
    corpus = merge_options(source, text_column, label_column)
    reader = Reader(encoding, report, Tags(label_separator), default_columns, "--label-column")
    texts, tags = read_lines(
        corpus if corpus.tags is not None else merge_options(corpus, tags=FIND_LABELS), reader
    )
    assert tags
    labelled = LabelledTexts(texts, *tags.resolve())
    if len(texts) != len(labelled.tag_indices):
        raise InputError(
            f"there are {len(texts):,} texts and {len(labelled.tag_indices):,} labels. Give one for each."
        )
    return labelled


def get_source_name(source: Any) -> str:
    """Return the name of `source` for messages. It is a path, a data frame or `Texts`."""
    source = merge_options(source).source
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the table"


def get_single_labels(name: object, labelled: LabelledTexts) -> list[str]:
    """Return each text's only label. Spellings such as `Pos` and `pos` merge under the first of them."""
    if multi_label_tags := [tag for tag in labelled.tags if len(tag) > 1]:
        raise InputError(
            f"{name} gives a text several labels, such as {multi_label_tags[0]}. Give each text one."
        )
    labels = [format_label(label) for (label,) in labelled.tags]
    first_spellings: dict[str, str] = {}
    merged = [first_spellings.setdefault(fold_label(label), label) for label in labels]
    if changes := [f"{old!r} as {new!r}" for old, new in zip(labels, merged, strict=True) if old != new]:
        warn(f"{name}: took the label {', '.join(changes[:3])}.")
    return [merged[index] for index in labelled.tag_indices.tolist()]


def fold_label(label: Label) -> str:
    """Return one key for a label's spellings, such as `1.0` and `1`, or `TRUE` and `true`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(label).lower().removeprefix("__label__"))
