"""`jaxvec info`."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.loading_flags import Loading
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.model import describe_held_out
from jaxvec.text.sources import is_encoded
from jaxvec.vectors.formats.native import is_model, read_header

Description = tuple[dict[str, Any], dict[str, Any]]  # The JSON fields, and the table rows.


def info(
    file: Annotated[Path, Parameter(help="A model, vectors, counts or an encoded corpus.")],
    /,
    *,
    as_json: AsJson = False,
    loading: Loading = Loading(),
) -> None:
    json_fields, table_rows = _describe_file(file, loading)
    if as_json:
        print_json(json_fields)
        return
    settings = json_fields.get("settings", {}).items()
    flags = {
        f"--{name.replace('_', '-')}": " ".join(map(str, value)) if isinstance(value, list) else value
        for name, value in settings
        if value is not None
    }
    print_table([], (table_rows | flags).items())


def _describe_file(file: Path, loading: Loading) -> Description:
    if is_model(file) and loading == Loading():
        return _describe_model(file)
    from jaxvec.counts.count_files import is_counts  # Arrow is slow to import.

    if is_encoded(file):
        return _describe_encoded_corpus(file)
    if is_counts(file):
        return _describe_counts(file, loading.encoding)
    vectors = loading.load(str(file))
    table_rows = {"vocabulary": _format_vocabulary(vectors.words), "dimensions": vectors.dim}
    return {"words": len(vectors), "dim": vectors.dim}, table_rows


def _describe_model(file: Path) -> Description:
    model = jaxvec.load_model(file)
    version = read_header(file)["format_version"]
    shapes = {name: list(table.shape) for name, table in model.tables.items()}
    table_rows = {
        "method": model.method,
        "format version": version,
        "vocabulary": _format_vocabulary(model.words),
        "corpus": f"{model.corpus_words:,} words",
        "tables": ", ".join(f"{name} {' x '.join(map(str, shape))}" for name, shape in shapes.items()),
    }
    if model.phrases:
        table_rows["phrases"] = f"{len(model.phrases):,}: {' '.join(islice(model.phrases, 8))} ..."
    if model.held_out:
        table_rows["held out"] = describe_held_out(model.held_out)
    if model.plan:
        table_rows["plan"] = ", ".join(
            f"{name.replace('_', ' ')} {value}" for name, value in model.plan.items()
        )
    if model.losses:
        losses = ", ".join("none" if loss is None else f"{loss:.4f}" for loss in model.losses)
        table_rows["loss by epoch"] = f"{losses} ({model.loss_unit})"
    return {
        "format_version": version,
        "words": len(model.words),
        "tables": shapes,
        **model.header(),
    }, table_rows


def _describe_counts(file: Path, encoding: str) -> Description:
    counts = jaxvec.load_counts(file, encoding=encoding)
    header = counts.header
    json_fields = {"words": len(header.words), "cells": counts.cells, "symmetric": header.symmetric}
    table_rows = {
        "co-occurrences": f"{counts.cells:,} cells, {'' if header.symmetric else 'not '}symmetric",
        "vocabulary": _format_vocabulary(header.words),
        "corpus": f"{header.corpus_words:,} words",
    }
    return json_fields | {"corpus_words": header.corpus_words, "settings": header.settings}, table_rows


def _describe_encoded_corpus(file: Path) -> Description:
    from jaxvec.text.encoded import load_runs, load_tokenizer_name

    token_count = sum(int((run.ids >= 0).sum()) for run in load_runs(file))
    tokenizer = load_tokenizer_name(file)
    table_rows = {"encoded corpus": f"{token_count:,} tokens", "--tokenizer": tokenizer}
    return {"corpus_words": token_count, "tokenizer": tokenizer}, table_rows


def _format_vocabulary(words: list[str]) -> str:
    return f"{len(words):,} words: {' '.join(words[:8])} ..."
