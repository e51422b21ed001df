"""Save a run's state periodically and on interruption, and resume from it."""

import json
import signal
import time
import zlib
from collections.abc import Callable
from enum import IntEnum
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import StrPath, check_writable
from jaxvec.core.progress import Progress
from jaxvec.settings.fields import fill_defaults, serialize_settings
from jaxvec.text.spelling import CUSTOM
from jaxvec.training import hosts
from jaxvec.training.divergence import Totals
from jaxvec.training.migration import (
    get_implied_settings,
    migrate_header,
    migrate_subsample,
    uses_whitespace_default,
)
from jaxvec.training.plan import Plan
from jaxvec.training.signals import DeferredSignals, exit_for_signal
from jaxvec.vectors.formats.native import write_arrays

if TYPE_CHECKING:
    from jaxvec.training.task import Data

FORMAT_VERSION = 3
DEFAULT_CHECKPOINT_INTERVAL_SECONDS = 180.0
_METADATA_KEY = "jaxvec-checkpoint"
_MACHINE_SETTINGS = "workers", "batch_size", "learning_rate"  # Their automatic values depend on the devices.


class Request(IntEnum):
    """The action that a process requests after a round. The maximum over all processes applies."""

    CONTINUE = 0
    SAVE = 1
    INTERRUPT = signal.SIGINT
    TERMINATE = signal.SIGTERM


class Snapshot(NamedTuple):
    """The state of a run between two rounds."""

    rounds: int  # The number of rounds that are finished.
    totals: list[Totals]  # The totals of each epoch so far.
    arrays: dict[str, np.ndarray]  # The tables and the optimizer's state.
    curve: list[Any]  # For each point of the loss curve so far, its summed loss and weight.


def compute_fingerprint(data: "Data") -> str:
    """Return the size and a checksum of `data`. Both are independent of how a run partitions it."""
    checksum = zlib.crc32("\0".join(data.vocabulary.words).encode())
    for array in data.iterate_arrays():
        checksum = zlib.crc32(array.data, checksum)
    if isinstance(tags := getattr(data, "tags", None), np.ndarray):
        checksum = zlib.crc32(tags.data, checksum)
    return f"(size {data.size:,}, checksum {checksum:08x})"


def _fill_known_settings[Settings: Any](settings: Settings, values: dict[str, Any]) -> Settings:
    """Like `fill_defaults`, but ignore the `values` that `settings` has no field for."""
    return fill_defaults(settings, **{name: values[name] for name in values.keys() & vars(settings).keys()})


class Checkpoint:
    """A file from which a run with the same settings and data resumes.

    If the file is from another run, that is an error with `resume`. Otherwise the file is renamed. Signal
    handlers that are installed within its `with` block are restored on exit.
    """

    def __init__(
        self,
        path: StrPath,
        settings: dict[str, Any],
        resume: bool,
        interval_seconds: float,
        progress: Progress,
    ) -> None:
        """`settings` has None for each automatic setting. `interval_seconds` is the time between saves."""
        self.path = Path(path)
        self._settings = settings
        self._resume = resume
        self._interval_seconds = interval_seconds
        self._progress = progress
        self.signals = DeferredSignals()
        self._saved_at = time.monotonic()
        self._fingerprint = ""  # The data's fingerprint, which is computed when it is first needed.
        self._has_warned = False  # Whether a failure to write the file has been reported.
        local_header = self._read_header() if hosts.is_primary_process() else None
        self._header: dict[str, Any] = hosts.all_gather_json(local_header)[0] or {}
        if self._header and not resume and CUSTOM in settings.values():
            self._header["incompatibility"] = "a function of your own may have changed"
        if self._header:
            self._reject_checkpoint(self._header.get("incompatibility") or self._describe_changed_setting())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signals.restore_handlers()

    @property
    def skips_tokenizer_detection(self) -> bool:
        """Whether the saved run's default tokenizer is `whitespace` for any text."""
        return uses_whitespace_default(self._header)

    def restore_reading_settings[Settings: Any](self, settings: Settings) -> Settings:
        """Return `settings` with the values that make the corpus the same as in the saved run."""
        return _fill_known_settings(settings, get_implied_settings(self._header))

    def check_data(self, data: "Data") -> None:
        self._header = migrate_subsample(self._header, len(data.vocabulary.words))
        if self._header:
            self._fingerprint = compute_fingerprint(data)
            if not self._fingerprint.startswith(self._header["corpus"]):
                self._reject_checkpoint(f"the corpus has changed, and is now {self._fingerprint}")

    def restore_automatic_settings[Settings: Any](self, settings: Settings, device: str) -> Settings:
        """Return `settings` with the saved run's automatic values, where they still apply."""
        resolved_settings = {
            name: value for name, value in self._header.get("used", {}).items() if value != CUSTOM
        }
        if not self.get_saved_plan(device, getattr(settings, "workers", None)):
            resolved_settings = {
                name: value for name, value in resolved_settings.items() if name not in _MACHINE_SETTINGS
            }
        return _fill_known_settings(settings, resolved_settings)

    def get_saved_plan(self, device: str, workers: int | None) -> Plan | None:
        """Return the saved plan if both runs are on a CPU with `workers`. Reuse preserves the result.

        An accelerator's plan is determined by the settings and the data, so it is recomputed.
        """
        plan = Plan(**self._header["plan"]) if self._header.get("plan") else None
        return plan if plan and plan.device == device == "CPU" and workers in (None, plan.workers) else None

    def restore(self, plan: Plan, epochs: int) -> Snapshot | None:
        """Load the saved run. If `plan` differs, resume at the same fraction of the same epoch."""
        if not (header := self._header):
            if self._resume:
                self._progress.log_message(f"There is no {self.path} yet, so training starts afresh.")
            return None
        totals = [Totals(*sums) for sums in header["totals"][:epochs]]
        self._progress.log_message(f"Resuming from {self.path}, in epoch {len(totals)}.")
        rounds = header["rounds"] * plan.rounds // (header["rounds_in_epoch"] or plan.rounds)
        epoch_start = (len(totals) - 1) * plan.rounds
        epoch_end = len(totals) * plan.rounds
        arrays = hosts.broadcast_arrays(load_file(self.path) if hosts.is_primary_process() else {})
        completed_rounds = min(max(rounds, epoch_start), epoch_end, epochs * plan.rounds - 1)
        return Snapshot(completed_rounds, totals, arrays, header.get("curve", []))

    def request(self) -> Request:
        """Return a request to stop after a signal, or else to save if the interval has elapsed."""
        if self.signals.received:
            return Request(self.signals.received)
        is_due = time.monotonic() - self._saved_at >= self._interval_seconds
        return Request.SAVE if is_due else Request.CONTINUE

    def save(self, snapshot: Snapshot, settings: Any, data: "Data", plan: Plan, request: int) -> None:
        """Write the file, then exit if `request` is a signal. Otherwise, a write error only warns."""
        if hosts.is_primary_process():
            self._fingerprint = self._fingerprint or compute_fingerprint(data)
            header = {
                "format_version": FORMAT_VERSION,
                "settings": self._settings,
                "migrated": self.skips_tokenizer_detection,
                "used": serialize_settings(settings),
                "corpus": self._fingerprint,
                "plan": {name: value for name, value in plan._asdict().items() if name != "devices"},
                "rounds": snapshot.rounds,
                "rounds_in_epoch": plan.rounds,
                "totals": snapshot.totals,
                "curve": snapshot.curve,
            }
            try:
                write_arrays(self.path, snapshot.arrays, {_METADATA_KEY: json.dumps(header)})
            except (InputError, OSError) as error:
                if request > Request.SAVE:
                    raise
                if not self._has_warned:
                    warn(f"{error} Training continues, but an interruption may lose its progress.")
                self._has_warned = True
        self._saved_at = time.monotonic()
        if request > Request.SAVE:
            self._progress.log_message(f"Stopped, and saved {self.path}. Continue with --resume.")
            exit_for_signal(request)

    def finish(self, save_model: Callable[[], None]) -> None:
        """Save the model and remove the file. Then exit if a signal arrived after the last round."""
        self.signals.install_handlers(exit_on_second_sigint=False)
        save_model()
        check_writable(self.path)  # This also removes any partial file that a killed run left.
        self.path.unlink(missing_ok=True)
        if self.signals.received:
            self._progress.log_message("Stopped, but training had finished, and the model is saved.")
            exit_for_signal(self.signals.received)

    def _describe_changed_setting(self) -> str:
        """Describe the first setting that differs from the saved run's, or return "".

        The workers may change, an automatic `dim` takes the saved value, and a setting may now be set
        explicitly to its saved automatic value.
        """
        current_settings = self._settings
        resolved_settings = get_implied_settings(self._header) | self._header["used"]
        compatible_settings = {
            name: current_settings[name]
            for name in current_settings
            if name == "workers"
            or (name == "dim" and current_settings[name] is None)
            or current_settings[name] == resolved_settings.get(name, ...)
        }
        return hosts.describe_difference(self._header["settings"] | compatible_settings, current_settings)

    def _reject_checkpoint(self, reason: str) -> None:
        if not reason:
            return
        if self._resume:
            raise InputError(f"cannot resume from {self.path}: {reason}. Revert that, or omit --resume.")
        backup_paths = (self.path.with_suffix(f".{number}.checkpoint") for number in count(1))
        backup_path = next(name for name in backup_paths if not name.exists())
        self._header = {}
        self._progress.log_message(
            f"Restarting, since {reason}. The checkpoint was renamed to {backup_path}."
        )
        if hosts.is_primary_process():
            self.path.replace(backup_path)

    def _read_header(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "numpy") as file:
                header = json.loads(file.metadata()[_METADATA_KEY])
        except SafetensorError, KeyError, TypeError, ValueError:
            return {"incompatibility": "the file is damaged, or is not a checkpoint"}
        if header["format_version"] > FORMAT_VERSION:
            return {"incompatibility": "a newer version of jaxvec wrote it"}
        return header if "plan" in header else migrate_header(header)
