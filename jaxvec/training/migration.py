"""Migrate the header and the arrays of an older checkpoint to the current format."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxvec.training.composition import Composition


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Convert a header of version 1 or 2. Such a run keeps its tables and progress, and is replanned."""
    resolved_settings = header["settings"]
    if resolved_settings["optimizer"] == "capped-sgd":
        resolved_settings["optimizer"] = "row-adagrad"
    # These versions saved a default as though it had been given.
    defaults = {"tokenizer": "whitespace"} | (
        {"window": 5, "epochs": 5} if "subsample" in resolved_settings else {"x_max": 100}
    )
    explicit_settings = {
        name: None if value == defaults.get(name) else value for name, value in resolved_settings.items()
    }
    corpus = header["corpus"] if header["format_version"] > 1 else header["data"]["the corpus"]
    workers, blocks, slices, *_ = header.get("split") or (1, 0, 0)
    return {
        "migrated": True,
        "settings": explicit_settings,
        "used": resolved_settings | {"window": explicit_settings["window"]}
        if resolved_settings.get("window_kind") == "whole"
        else resolved_settings,
        # The checksum of these versions depends on the plan, so only the size is compared.
        "corpus": corpus.partition("checksum")[0],
        "rounds": header["turns"],
        "rounds_in_epoch": blocks // workers * slices,
        "totals": [[loss, weight, 0] for loss, weight, *_ in header["totals"]],
    }


def uses_whitespace_default(header: dict[str, Any]) -> bool:
    """Whether the run began in version 1 or 2, whose default tokenizer did not depend on the text."""
    return header.get("migrated", False)


def get_implied_settings(header: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that reproduce a run from before they existed."""
    keeps_repeats = "used" in header and header["used"].get("repeats", "keep") == "keep"
    return {"repeats": "keep"} if keeps_repeats else {}


def migrate_arrays(arrays: dict[str, np.ndarray], composition: Composition | None) -> dict[str, np.ndarray]:
    """Convert the arrays of version 1 or 2, and return those of the current version unchanged.

    Those versions have an optimizer state that is no longer used, and save the subwords as the word table.
    """
    from jaxvec.training.composition import SUBWORD_TABLE, compose_rows  # It imports JAX.

    arrays = {name: array for name, array in arrays.items() if not name.startswith("moment-")}
    if composition and SUBWORD_TABLE not in arrays:
        arrays[SUBWORD_TABLE] = arrays[composition.table]
        arrays[composition.table] = compose_rows(composition.membership_matrix, arrays[SUBWORD_TABLE])
    return arrays


def migrate_subsample(header: dict[str, Any], vocabulary_size: int) -> dict[str, Any]:
    """Fill in the default `subsample` of versions 1 and 2, on which the order of their subwords depends."""
    if not header.get("migrated") or header["used"].get("subsample", 0) is not None:
        return header
    return header | {"used": header["used"] | {"subsample": max(1e-3, 0.382 / vocabulary_size)}}
