"""Report on long jobs to stderr: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

ProgressCallback = Callable[[int, str], None]
"""Takes the number of completed units, and a status text to display with it."""
Report = Callable[[str], None]
"""Takes one line for the user, such as an automatic choice."""

_SECONDS_BETWEEN_LINES = 10


def ignore_report(message: str) -> None:
    """A `Report` that prints nothing."""


def print_to_stderr(message: str) -> None:
    """Print a line to stderr. That may be closed, full or a broken pipe, which must never stop the work."""
    if sys.stderr:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet

    def log_message(self, message: str) -> None:
        if not self.quiet:
            print_to_stderr(message)

    @contextmanager
    def track_stage(
        self, name: str, total: int | None = None, unit: str = "words"
    ) -> Iterator[ProgressCallback]:
        """Track a job of `total` units, or of unknown length."""
        start_time = last_report_time = time.perf_counter()
        with self._open_progress_bar(name, total) as update_bar:

            def update(completed: int, status_text: str) -> None:
                nonlocal last_report_time
                now = time.perf_counter()
                status = (
                    f"{format_progress(completed, total, now - start_time, unit)}  {status_text}".rstrip()
                )
                if update_bar:
                    update_bar(completed, status)
                elif now - last_report_time >= _SECONDS_BETWEEN_LINES or completed == total:
                    last_report_time = now
                    self.log_message(f"{name} {status}")

            yield update

    @contextmanager
    def _open_progress_bar(self, name: str, total: int | None) -> Iterator[ProgressCallback | None]:
        if self.quiet or not sys.stderr or not sys.stderr.isatty():
            yield None
            return
        import rich.console
        import rich.progress

        columns = name, rich.progress.BarColumn(), "{task.description}"
        console = rich.console.Console(stderr=True)
        bar = rich.progress.Progress(*columns, console=console, transient=total is None)
        task = bar.add_task("", total=total)
        try:
            with suppress(OSError):  # The terminal may close at any time.
                bar.start()
            yield lambda completed, status: bar.update(task, completed=completed, description=status)
        finally:
            with suppress(OSError):
                bar.stop()


def format_progress(completed: int, total: int | None, seconds: float, unit: str = "words") -> str:
    """Format the completed percentage, the throughput and the remaining time.

    >>> format_progress(3_000_000_000, 12_000_000_000, 600.0)
    '25%  5.00M words/s  0:30:00 left'
    """
    throughput = completed / max(seconds, 1e-9)
    throughput_text = (
        f"{throughput / 1e6:.2f}M {unit}/s" if throughput >= 1e5 else f"{throughput:,.0f} {unit}/s"
    )
    if total is None or not completed:
        return f"{completed:,} {unit}  {throughput_text}"
    remaining_time = timedelta(seconds=round((total - completed) / throughput))
    return f"{100 * completed // total}%  {throughput_text}  {remaining_time} left"
