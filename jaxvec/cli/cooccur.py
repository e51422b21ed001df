"""`jaxvec cooccur`."""

import time
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from jaxvec.cli.setting_flags import Config, Input, Quiet, add_setting_flags, merge_config_and_flags
from jaxvec.cli.table_flags import Columns
from jaxvec.core.files import check_export_directory, check_output
from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import COUNTS_FORMAT
from jaxvec.counts.stanford import CELLS_FILENAME, VOCABULARY_FILENAME, write_stanford
from jaxvec.methods.corpus_loading import read_counts
from jaxvec.settings.fields import apply_static_defaults
from jaxvec.settings.groups import Counting
from jaxvec.text.directories import list_files


@add_setting_flags(Counting)
def cooccur(
    *corpus: Input,
    output: Annotated[str, Parameter(alias="-o", help="Where to save the counts.")],
    to: Annotated[
        Literal["jaxvec", "stanford"],
        Parameter(
            help=f"With stanford, the output is a directory for {VOCABULARY_FILENAME} and {CELLS_FILENAME}."
        ),
    ] = "jaxvec",
    table: Columns = Columns(),
    config: Config = None,
    quiet: Quiet = False,
    **flags: Any,
) -> None:
    start_time = time.perf_counter()
    progress = Progress(quiet)
    counting = Counting(**merge_config_and_flags(Counting, config, flags))
    inputs = list_files([*corpus, config] if config else corpus)
    if to == "jaxvec":
        check_output(output, COUNTS_FORMAT, inputs)
        read_counts(table.create_source(corpus), counting, progress).save(output)
    else:
        check_export_directory(output, [VOCABULARY_FILENAME, CELLS_FILENAME], inputs=inputs)
        write_stanford(
            read_counts(table.create_source(corpus), counting, progress),
            output,
            apply_static_defaults(counting).memory,
        )
    progress.log_message(f"Saved {output} after {time.perf_counter() - start_time:.1f} s.")
