"""The manual's commands and code run as written."""

import inspect
import re
import shlex
from dataclasses import fields, replace
from pathlib import Path

import pytest
import results

import jaxvec
from jaxvec.methods.registry import METHODS

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
PAGES_WITHOUT_CODE = [
    f"docs/{name}.md" for name in ("architecture", "files", "index", "mathematics", "performance")
]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page != "README.md"))
        for page in PAGES
        if page not in PAGES_WITHOUT_CODE
    ],
)
def test_manual_code_blocks_run(page, run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("the king is a man\nthe queen is a woman\n" * 5)
    Path("questions-words.txt").write_text(": family\nman king woman queen\n")
    Path("reviews.csv").write_text("the king,1\nthe queen,0\n" * 5)
    words = ["king", "queen", "man", "woman"]
    replace(model, words=words + model.words[4:]).save("model.safetensors")
    blocks, names = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S), {}
    assert blocks
    for language, code in blocks:
        if language == "python" and not re.search("import (flax|torch|keras)|from flax", code):
            exec(code, names)
        for command in re.findall(r"^jaxvec (.*)", code, re.M):
            assert run(*shlex.split(command, comments=True))[0] == 0


def test_manual_documents_every_setting():
    manual = "".join((ROOT / page).read_text("utf-8") for page in PAGES).replace("`--", "`")
    names = {item.name for method in METHODS for item in fields(method)}
    assert [name for name in names if f"`{name}`" not in manual] == []


def iterate_public_functions():
    modules = [getattr(jaxvec, name) for name in jaxvec.__all__ if inspect.ismodule(getattr(jaxvec, name))]
    for module in [jaxvec, *modules]:
        defined_names = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        for name in getattr(module, "__all__", defined_names):
            value = getattr(module, name)
            members = inspect.getmembers(value) if inspect.isclass(value) else [(name, value)]
            for member, function in members:
                if (
                    member[0] != "_"
                    and inspect.isfunction(function)
                    and function.__module__.startswith("jaxvec")
                ):
                    yield function


def test_public_docstrings_document_arguments_and_return_value():
    violations, functions = [], set(iterate_public_functions())
    for function in functions:
        text, signature = inspect.getdoc(function) or "", inspect.signature(function)
        names = [name for name in signature.parameters if name != "self"]
        expected_patterns = [] if "It takes the arguments of" in text else [rf"\b{name}:" for name in names]
        expected_patterns.append(
            "Returns:|Yields:" if names and signature.return_annotation is not None else "."
        )
        violations += [
            (function.__qualname__, pattern) for pattern in expected_patterns if not re.search(pattern, text)
        ]
    assert len(functions) > 100
    assert violations == []


def test_performance_tables_are_generated_from_the_results():
    page = results.PAGE_PATH.read_text("utf-8")
    assert "| Skip-gram | jaxvec |" in page
    assert results.render_page(page, results.load_results()) == page


def test_recording_a_job_keeps_the_other_jobs():
    columns = {"Job": "", "Seconds": ".1f"}
    first = results.record_rows(
        {}, "table", columns, [("a", 1234.5), ("", 0.5), ("b", 2.0)], {"commit": "old"}
    )
    second = results.record_rows(first, "table", columns, [("b", 9.96)], {"commit": "new"})
    assert [job["commit"] for job in second["table"]["jobs"].values()] == ["old", "new"]
    page = results.render_page("<!-- table: table -->\n<!-- end -->", second)
    assert "| a | 1,200 |\n|  | 0.50 |\n| b | 10 |" in page
