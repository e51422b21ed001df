"""Defer SIGINT, SIGTERM and SIGHUP until the training state has been saved."""

import signal
import threading
from typing import Any, NoReturn


class DeferredSignals:
    """Between `install_handlers` and `restore_handlers`, a signal is only recorded in `received`."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._previous_handlers: dict[signal.Signals, Any] = {}  # The previous handlers, to be restored.
        self._exit_on_second_sigint = True

    def install_handlers(self, exit_on_second_sigint: bool = True) -> None:
        """Install the handlers. This is a no-op outside the main thread, which alone receives signals."""
        self._exit_on_second_sigint = exit_on_second_sigint
        if self._previous_handlers or threading.current_thread() is not threading.main_thread():
            return
        signal_numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup, SIGHUP is ignored and must stay so.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            signal_numbers.append(signal.SIGHUP)
        self._previous_handlers = {
            signal_number: signal.signal(signal_number, self._record_signal)
            for signal_number in signal_numbers
        }

    def restore_handlers(self) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)

    def _record_signal(self, signal_number: int, _: object) -> None:
        if self.received and signal_number == signal.SIGINT and self._exit_on_second_sigint:
            raise KeyboardInterrupt
        self.received = signal.SIGINT if signal_number == signal.SIGINT else signal.SIGTERM


def exit_for_signal(signal_number: int) -> NoReturn:
    """Exit with the exception or status code that corresponds to the signal `signal_number`."""
    raise KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit(128 + signal_number)
