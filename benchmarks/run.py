"""Measure the tables of docs/performance.md, and print them as Markdown. Run nothing else meanwhile."""

import argparse
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import results
from chart import save_chart
from harness import BenchmarkContext

import jaxvec

# Each table's module is imported only when it is needed, since some import a peer.
MODULES = {
    "peers": "peers",
    **dict.fromkeys(["methods", "korean", "workers", "reading", "growth", "custom_code"], "training"),
    **dict.fromkeys(["documents", "labels"], "texts"),
    **dict.fromkeys(["queries", "commands", "smaller_files", "approximate"], "serving"),
    **dict.fromkeys(["items", "recommending"], "items"),
    "planted": "robustness",
    "floors": "quality",
    "accelerator": "accelerator",
}
PUBLISHED_TABLES = [name for name in MODULES if name not in ("floors", "accelerator")]


def resolve_path(path):
    return Path(path).resolve()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=resolve_path, help="the directory of the corpora and the test sets")
    parser.add_argument("--tables", nargs="*", choices=MODULES, default=PUBLISHED_TABLES)
    parser.add_argument("--only", default="", help="a pattern for the jobs of a table")
    parser.add_argument("--rounds", type=int, default=1, help="how often to run each job beside its peers")
    parser.add_argument("--pword2vec", type=resolve_path, help="a pWord2Vec program")
    parser.add_argument(
        "--stanford", type=resolve_path, help="the directory of Stanford GloVe's four programs"
    )
    parser.add_argument(
        "--logs", nargs="+", type=resolve_path, default=(), help="files with a session on each line"
    )
    parser.add_argument(
        "--publish", action="store_true", help="update results.json, the manual and the chart"
    )
    parser.add_argument("--full-w2v", type=resolve_path, help="a FULL-W2V program, for the table accelerator")
    options = vars(parser.parse_args())
    tables = options.pop("tables")
    publishes = options.pop("publish")
    origin = results.describe_origin() if publishes else None
    warnings.simplefilter("ignore", jaxvec.JaxvecWarning)  # A few texts have no known word.
    with tempfile.TemporaryDirectory() as temporary_directory:
        context = BenchmarkContext(temporary_directory=Path(temporary_directory), **options)
        for name in tables:
            print(f"\n## {name}\n")
            rows = getattr(import_module(MODULES[name]), name)(context)
            columns = next(rows)
            print(results.format_header(columns), flush=True)
            measured_rows = []
            for row in rows:
                print(results.format_row(columns, row), flush=True)
                measured_rows.append(row)
                if publishes:  # A long table keeps its finished rows if it is interrupted.
                    results.save_results(
                        results.record_rows(results.load_results(), name, columns, measured_rows, origin)
                    )
    if publishes:
        page = results.render_page(results.PAGE_PATH.read_text("utf-8"), results.load_results())
        results.PAGE_PATH.write_text(page, "utf-8")
        save_chart(results.load_results())


if __name__ == "__main__":
    main()
