"""`jaxvec ratios`."""

import math
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.output import AsJson, print_json, print_table


def ratios(
    counts: Annotated[Path, Parameter(help="Counts from `jaxvec cooccur`, or Stanford's.")],
    first: str,
    second: str,
    /,
    *probes: Annotated[
        str, Parameter(help="Probe words. Default: those that best discriminate the two words.")
    ],
    top: Annotated[int, Parameter(help="Number of probes to find for each word.")] = 5,
    encoding: Annotated[str, Parameter(help="Encoding of Stanford's vocab.txt.")] = "utf-8",
    as_json: AsJson = False,
) -> None:
    rows = jaxvec.ratios(jaxvec.load_counts(counts, encoding=encoding), first, second, probes, top)
    if as_json:
        print_json([row._asdict() for row in rows])
        return
    print_table(
        ["k", f"P(k | {first})", f"P(k | {second})", "ratio"],
        [
            (
                probe,
                f"{first_probability:.2e}",
                f"{second_probability:.2e}",
                "-" if math.isnan(ratio) else f"{ratio:.3g}",
            )
            for probe, first_probability, second_probability, ratio in rows
        ],
    )
