"""`jaxvec encode`."""

import time
from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.setting_flags import Quiet
from jaxvec.cli.table_flags import Columns
from jaxvec.core.files import check_not_input
from jaxvec.core.progress import Progress
from jaxvec.settings.fields import get_field_specs
from jaxvec.settings.groups import Reading
from jaxvec.text.directories import list_files
from jaxvec.text.spelling import TokenizerName


def encode(
    *corpus: Annotated[
        str, Parameter(help="Text or tables, optionally compressed; directories; - for stdin.", required=True)
    ],
    output: Annotated[str, Parameter(alias="-o", help="Where to save the encoded corpus.")],
    tokenizer: Annotated[
        TokenizerName | None, Parameter(help="The tokenizer. Default: inferred from the text.")
    ] = None,
    encoding: Annotated[str, Parameter(help=get_field_specs(Reading)["encoding"].help)] = "utf-8",
    table: Columns = Columns(),
    quiet: Quiet = False,
) -> None:
    start_time = time.perf_counter()
    check_not_input(output, list_files(corpus))
    jaxvec.encode(table.create_source(corpus), output, tokenizer, encoding, quiet=quiet)
    Progress(quiet).log_message(f"Saved {output} after {time.perf_counter() - start_time:.1f} s.")
