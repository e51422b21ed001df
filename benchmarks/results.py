"""Save the benchmarks' rows in results.json, and generate the tables of docs/performance.md from that file.

For each table, the file has its `columns`, and its `jobs`. A job has the rows that start with its name, and
the commit and the hardware that measured them, so one job can be measured again alone.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np

RESULTS_PATH = Path(__file__).with_name("results.json")
PAGE_PATH = Path(__file__).parents[1] / "docs/performance.md"
_GENERATED_BLOCK = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end -->", re.S)


def load_results():
    return json.loads(RESULTS_PATH.read_text("utf-8"))


def record_rows(results, table_name, columns, rows, origin):
    """Return `results` with the jobs of `rows` replaced. A row with an empty first cell continues a job."""
    jobs = {}
    for row in rows:
        if row[0] != "":
            job = jobs.setdefault(str(row[0]), origin | {"rows": []})
        job["rows"].append([_convert_to_json(cell) for cell in row])
    table = results.get(table_name, {})
    old_jobs = table["jobs"] if table.get("columns") == columns else {}
    return results | {table_name: {"columns": columns, "jobs": old_jobs | jobs}}


def save_results(results):
    """Write the file with a line for each row."""
    text = json.dumps(results, indent=1, ensure_ascii=False)
    text = re.sub(
        r"(?m)^ {5}\[\n((?: {6}.*\n)+) {5}\]", lambda row: f"     [{' '.join(row[1].split())}]", text
    )
    RESULTS_PATH.write_text(text + "\n", "utf-8")


def describe_origin():
    """Return the current commit and this machine's hardware."""
    commit = subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=RESULTS_PATH.parent, text=True
    )
    cpu_info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu_info)
    extensions = [name for flag, name in {"avx512f": "AVX-512", "avx2": "AVX2"}.items() if flag in cpu_info]
    hardware = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
    return {
        "commit": commit.strip(),
        "hardware": f"{hardware} with {extensions[0]}" if extensions else hardware,
    }


def format_header(columns):
    """Return a Markdown table's first two lines. `columns` maps each heading to a format spec."""
    return f"| {' | '.join(columns)} |\n|" + "".join("--:|" if spec else "---|" for spec in columns.values())


def format_row(columns, row, is_rounded=False):
    """Return a Markdown row. With `is_rounded`, measurements get two significant digits."""

    def format_cell(cell, spec):
        if cell is None or not (is_rounded and spec.endswith("f")):
            return "" if cell is None else format(cell, spec)
        return f"{float(f'{cell:.2g}'):,.0f}" if abs(cell) >= 9.95 else f"{cell:#.2g}"

    return f"| {' | '.join(map(format_cell, row, columns.values(), strict=True))} |"


def render_page(page, results):
    """Return `page` with each block between `<!-- table: NAME -->` and `<!-- end -->` generated."""

    def render_block(match):
        columns, jobs = results[match[1]].values()
        rows = [format_row(columns, row, is_rounded=True) for job in jobs.values() for row in job["rows"]]
        return "\n".join(
            [f"<!-- table: {match[1]} -->", "", format_header(columns), *rows, "", "<!-- end -->"]
        )

    return _GENERATED_BLOCK.sub(render_block, page)


def _convert_to_json(cell):
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return float(f"{cell:.4g}") if isinstance(cell, float) else cell
