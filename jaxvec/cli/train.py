"""`jaxvec train METHOD`, whose flags are generated from each method's settings."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import jaxvec
from jaxvec.cli.cache import cache_compiled_code
from jaxvec.cli.setting_flags import (
    Config,
    Input,
    Quiet,
    add_setting_flags,
    hide_flags,
    merge_config_and_flags,
)
from jaxvec.cli.table_flags import Columns
from jaxvec.cli.word_lists import read_lines, split_words
from jaxvec.core.errors import InputError
from jaxvec.core.files import check_not_input
from jaxvec.core.progress import Progress
from jaxvec.methods.registry import METHODS
from jaxvec.pipeline import train
from jaxvec.settings.groups import GradientSettings, Method
from jaxvec.text.directories import list_files
from jaxvec.training import hosts
from jaxvec.training.checkpoints import DEFAULT_CHECKPOINT_INTERVAL_SECONDS

app = App(name="train", help="Train word vectors on a corpus.")


@Parameter(name="*", group="Long runs")
@dataclass(frozen=True, kw_only=True)
class LongRun:
    resume: Annotated[
        bool, Parameter(help="Resume from OUTPUT.checkpoint, if it exists.", show_default=False)
    ] = False
    checkpoint_seconds: Annotated[float, Parameter(help="Seconds between checkpoints.")] = (
        DEFAULT_CHECKPOINT_INTERVAL_SECONDS
    )
    start: Annotated[Path | None, Parameter(help="A model or vectors to continue training.")] = None
    freeze: Annotated[Path | None, Parameter(help="A file of words of --start that must not change.")] = None
    freeze_all: Annotated[bool, Parameter(help="Train only the new words.", show_default=False)] = False

    def read_frozen_words(self) -> list[str]:
        if self.freeze_all and not self.start:
            raise InputError("--freeze-all needs --start")
        if self.freeze_all and self.start:
            return jaxvec.load(self.start, mmap=True).words
        return split_words(read_lines(self.freeze)) if self.freeze else []


@Parameter(name="*", group="Several processes")
@dataclass(frozen=True, kw_only=True)
class Cluster:
    distributed: Annotated[
        bool, Parameter(help="Discover the other processes through SLURM.", show_default=False)
    ] = False
    coordinator: Annotated[str | None, Parameter(help="HOST:PORT of process 0.")] = None
    num_processes: Annotated[int | None, Parameter(help="Number of processes.")] = None
    process_id: Annotated[int | None, Parameter(help="This process's index, from 0.")] = None


def _create_command(method: type[Method]) -> Callable[..., None]:
    @add_setting_flags(method)
    def command(
        *corpus: Input,
        output: Annotated[str, Parameter(alias="-o", help="Where to save the model.")],
        table: Columns = Columns(),
        tag_column: Annotated[str | None, Parameter(help="The column of the tags or labels.")] = None,
        config: Config = None,
        quiet: Quiet = False,
        long_run: LongRun = LongRun(),
        cluster: Cluster = Cluster(),
        **flags: Any,
    ) -> None:
        start_time = time.perf_counter()
        settings = method(**merge_config_and_flags(method, config, flags))
        other_inputs = [path for path in (config, long_run.start, long_run.freeze) if path and path.is_file()]
        if cluster != Cluster():
            hosts.initialize_distributed(cluster.coordinator, cluster.num_processes, cluster.process_id)
        if hosts.is_primary_process():
            check_not_input(output, list_files([*corpus, *other_inputs]))
        if isinstance(settings, GradientSettings):
            cache_compiled_code()
        frozen_words = long_run.read_frozen_words()
        train(
            table.create_source(corpus, tag_column),
            settings,
            start=long_run.start,
            freeze=frozen_words,
            output=output,
            resume=long_run.resume,
            checkpoint_seconds=long_run.checkpoint_seconds,
            quiet=quiet,
        )
        if hosts.is_primary_process():
            Progress(quiet).log_message(f"Saved {output} after {time.perf_counter() - start_time:.1f} s.")

    if not issubclass(method, GradientSettings):
        hide_flags(command, "long_run", "cluster")
    if not method.tagged:
        hide_flags(command, "tag_column")
    return command


for _method in METHODS:
    app.command(_create_command(_method), name=_method.name, help=_method.__doc__)
