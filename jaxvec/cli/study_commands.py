"""Commands that measure bias and semantic change."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.loading_flags import Loading
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.settings.config import read_config
from jaxvec.settings.method_settings import SkipGram

Words = Annotated[list[str], Parameter(help="Space-separated words.", consume_multiple=True)]


def weat(
    *vectors: Annotated[
        str, Parameter(help="Models or vector files. Several runs give an interval.", required=True)
    ],
    x: Words,
    y: Words,
    a: Words,
    b: Words,
    as_json: AsJson = False,
    loading: Loading = Loading(),
) -> None:
    result = jaxvec.weat([loading.load(path) for path in vectors], x, y, a, b)
    print_json(asdict(result)) if as_json else print_table([], result.rows())


def changes(
    before: Annotated[str, Parameter(help="A corpus, with a document on each line.")],
    after: str,
    /,
    *,
    shuffles: Annotated[int, Parameter(help="Number of times to shuffle the passages.")] = 5,
    top: Annotated[int, Parameter(help="Number of words to list.")] = 20,
    config: Annotated[Path | None, Parameter(help="A TOML file of settings for skip-gram.")] = None,
    as_json: AsJson = False,
) -> None:
    word_changes = jaxvec.changes(
        before, after, SkipGram(**read_config(SkipGram, config) if config else {}), shuffles
    )
    if as_json:
        print_json([change._asdict() for change in word_changes[:top]])
    else:
        print_table([name.replace("_", " ") for name in word_changes[0]._fields], word_changes.rows()[:top])
