import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import jaxvec
from jaxvec.core.progress import Progress
from jaxvec.methods.registry import find_settings_class
from jaxvec.settings.config import read_config

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True, **options)


def test_train_command_saves_same_bytes_as_python_api(topics_file, model_file, tmp_path):
    output = tmp_path / "model.safetensors"
    text = topics_file.read_text().encode("utf-16")
    process = run_python(
        "-m", "jaxvec", "train", "skipgram", "-", "-o", output, "--dim=8", "--encoding=utf-16", input=text
    )
    assert output.read_bytes() == model_file.read_bytes()
    assert process.stdout == b""
    assert b"Training 100%" in process.stderr
    assert b"\x1b" not in process.stderr


def test_progress_renders_bar_on_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with Progress().track_stage("Training", 10) as update:
        update(5, "loss 2.5")
    assert re.search(r"Training.*━.*50%.*words/s.*left.*loss 2\.5", capsys.readouterr().err)


@pytest.mark.slow
@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.name)
def test_train_command_accepts_shipped_configs_with_flag_overrides(config, run, topics_file, tmp_path):
    (method,) = map(find_settings_class, re.findall(r"jaxvec train (\w+)", config.read_text("utf-8")))
    overrides = {"dim": 20} | ({"epochs": 2, "subsample": 0} if hasattr(method, "subsample") else {})
    flags = [f"--{name}={value}" for name, value in overrides.items()]
    assert (
        run("train", method.name, topics_file, "-o", tmp_path / "model", "--config", config, *flags)[0] == 0
    )
    expected = read_config(method, config) | overrides
    assert expected.items() <= jaxvec.load_model(tmp_path / "model").settings.items()


def test_read_config_accepts_bom_and_flag_spellings(tmp_path):
    (tmp_path / "config").write_bytes(b"\xef\xbb\xbfmin-count = 2\r\nsubsample = 0\r\n")
    assert read_config(jaxvec.CBOW, tmp_path / "config") == {"min_count": 2, "subsample": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corpus -o model --dim 0", "--dim.*at least 1"),
        ("corpus -o model --dim 2.5", "--dim.*whole number"),
        ("corpus -o absent/", "directory"),
        ("corpus -o model --x-max 10", "x-max"),
        ("corpus -o model --config typo", "typo.*'windw'.*window"),
        ("corpus -o model --config corpus", "not valid TOML"),
        ("corpus -o model --config absent", "absent"),
        ("absent -o model", "no such file.*absent"),
        ("corpus -o absent/model", "does not exist"),
        ("corpus -o .", "directory"),
        ("corpus -o ./corpus", "also an input"),
        (". -o corpus", "also an input"),
        ("corpus -o typo", "not a model"),
    ],
)
def test_train_command_rejects_invalid_arguments_before_reading(
    arguments, message, run, tmp_path, monkeypatch
):
    files = {"corpus": "a b\n" * 9, "typo": "windw = 3"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    status, output, errors = run("train", "cbow", *arguments.split())
    assert status != 0
    assert re.search(message, errors)
    assert (output, "Read" in errors) == ("", False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_train_command_rejects_read_only_directory_before_reading(run, topics_file, tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "mkdir", raise_permission_error)  # Permission bits do not apply to root.
    status, _, errors = run("train", "cbow", topics_file, "-o", tmp_path / "model")
    assert status == 1
    assert (
        errors == f"jaxvec: cannot write {tmp_path / 'model'}: Permission denied. Choose another directory.\n"
    )


def test_query_commands_match_python_api(run, model, model_file):
    expected = [{"word": w, "cosine": c} for w, c in model.vectors.most_similar(["a2", "b1"], ["a1"], 3)]
    for query in (
        ["similar", model_file, "a2", "b1", "--minus", "a1"],
        ["analogy", model_file, "a1", "a2", "b1"],
    ):
        assert json.loads(run(*query, "--top", 3, "--json")[1]) == expected
    status, _, errors = run("similar", model_file, "a1x")
    assert status == 1
    assert "Did you mean 'a1'" in errors


def test_similar_command_escapes_markup_and_control_characters(run, model, tmp_path):
    replace(model, words=["[bold]", "a\tb", "\x1b[2J", "한국", *model.words[4:]]).save(tmp_path / "model")
    lines = run("similar", tmp_path / "model", model.words[9], "--top", 99)[1].splitlines()
    cells = {re.sub(r"-?\d\.\d+$", "", line) for line in lines}
    assert {"[bold]   ", "a\\tb     ", "\\x1b[2J  ", "한국     "} <= cells


def test_evaluate_command_reports_coverage(run, model_file, tmp_path):
    (tmp_path / "pairs").write_text("a1 a2 9\na1 b2 1\nx y 5\nx z 5\n")
    assert re.search(
        r"pairs +Spearman +1.000 +2 of 4 \(50%\)", run("evaluate", model_file, tmp_path / "pairs")[1]
    )


def test_info_command_reports_model_metadata(run, model, model_file):
    metadata = json.loads(run("info", model_file, "--json")[1])
    assert (metadata["format_version"], metadata["words"], metadata["losses"]) == (2, 34, model.losses)
    assert f"{model.losses[-1]:.4f} (nats per (center, context) pair)" in run("info", model_file)[1]


def test_help_and_query_commands_do_not_import_jax(model_file):
    for arguments in (["--help"], ["similar", model_file, "a1"], ["info", model_file]):
        imports = run_python("-X", "importtime", "-m", "jaxvec", *arguments, text=True).stderr
        assert re.search(r"\| +cyclopts$", imports, re.M)
        assert not re.search(r"\| +jax$", imports, re.M)


def test_package_exports_are_importable():
    assert all(getattr(jaxvec, name).__name__.endswith(name) for name in jaxvec.__all__)


@pytest.mark.slow
def test_demo_command_trains_plots_and_checks_gradients(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, output, _ = run("demo")
    assert status == 0
    assert re.search(r"^integer .*\b(int|integers)\b", output, re.M)
    assert Path(re.search(r"is in (.*)", output)[1]).read_bytes().startswith(b"\x89PNG")
    assert output.count(" ok\n") == 9
    assert run(*re.search(r"jaxvec (similar .*)", output)[1].split())[0] == 0


def test_train_command_does_not_overwrite_foreign_safetensors(run, topics_file, tmp_path):
    save_file({"weights": np.ones(3)}, tmp_path / "other.safetensors")
    assert "not a model" in run("train", "ppmi", topics_file, "-o", tmp_path / "other.safetensors")[2]
