import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file

import jaxvec
from jaxvec import CBOW, GloVe, InputError, SkipGram, WordVectors
from jaxvec.core.types import Machine
from jaxvec.training import plan, trainer_setup
from jaxvec.training.checkpoints import Checkpoint

DATA_DIRECTORY = Path(__file__).parents[1] / "data"

train = partial(jaxvec.train, quiet=True)


@contextmanager
def expect_signal_exit(signal_number, round_index):
    """Raise `signal_number` at the start of round `round_index`, and expect training to exit."""
    request, round_indices = Checkpoint.request, iter(range(10**6))

    def request_with_signal(self):
        if next(round_indices) == round_index:
            signal.raise_signal(signal_number)
        return request(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "request", request_with_signal)
        with pytest.raises(KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit):
            yield


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "signal_number"),
    [
        (SkipGram(dim=8, optimizer="adam", workers=2), signal.SIGINT),
        (CBOW(dim=33, workers=2), signal.SIGINT),
        (SkipGram(dim=8, optimizer=optax.noisy_sgd(0.01, key=0), workers=2), signal.SIGINT),
        (CBOW(dim=8, optimizer=optax.adam(0.01, mu_dtype="bfloat16")), signal.SIGINT),
        (SkipGram(dim=8, ngrams=(2, 3)), signal.SIGINT),
        (GloVe(dim=8, epochs=9, workers=1), signal.SIGTERM),
    ],
)
def test_resume_after_interrupt_produces_identical_bytes(
    method, signal_number, topics, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(plan, "_MAX_SLICE_LENGTH", 300)  # Stop within an epoch, and within a block.
    train(topics, method, output=tmp_path / "whole", resume=True)
    handler = signal.getsignal(signal_number)
    with expect_signal_exit(signal_number, 21):
        train(topics, method, output=tmp_path / "broken")
    assert signal.getsignal(signal_number) == handler
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.checkpoint", "whole"]
    jaxvec.train(topics, method, output=tmp_path / "broken", resume=True)
    assert "Resuming" in capsys.readouterr().err
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
@pytest.mark.parametrize("method", [jaxvec.Doc2Vec(dim=8, workers=2), jaxvec.Classifier(dim=8)])
def test_resume_of_a_tagged_method_produces_identical_bytes(method, topics, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(plan, "_MAX_SLICE_LENGTH", 300)
    train_tagged = partial(jaxvec.train, topics, method, tags=np.arange(len(topics)) % 12)
    train_tagged(output=tmp_path / "uninterrupted")
    with expect_signal_exit(signal.SIGINT, 21):
        train_tagged(output=tmp_path / "interrupted")
    train_tagged(output=tmp_path / "interrupted", resume=True)
    assert "Resuming" in capsys.readouterr().err
    assert (tmp_path / "interrupted").read_bytes() == (tmp_path / "uninterrupted").read_bytes()


def test_resume_reports_mismatch_and_preserves_checkpoint(topics, tmp_path):
    output, checkpoint = tmp_path / "model", tmp_path / "model.checkpoint"
    with expect_signal_exit(signal.SIGINT, 1):
        train(topics, SkipGram(dim=8), output=output)
    saved = checkpoint.read_bytes()
    for corpus, method, message in [
        (topics, SkipGram(dim=9), "dim has changed from 8 to 9"),
        (topics, CBOW(dim=8), "method has changed from skipgram to cbow"),
        ([*topics[:-1], topics[-1][::-1]], SkipGram(dim=8), "the corpus has changed"),
    ]:
        with pytest.raises(InputError, match=message):
            train(corpus, method, output=output, resume=True)
    train(topics, jaxvec.PPMI(), output=output)
    assert (tmp_path / "model.1.checkpoint").read_bytes() == saved
    checkpoint.write_bytes(saved[:-9])
    with pytest.raises(InputError, match="damaged"):
        train(topics, SkipGram(dim=8), output=output, resume=True)


def test_late_signal_stops_training_and_custom_loss_does_not_auto_resume(topics, tmp_path):
    run_training = partial(
        train, topics, SkipGram(dim=4, objective=jaxvec.losses.negative_sampling), output=tmp_path / "model"
    )
    for round_index in (1, 4):  # The second run reaches the last round only if it does not resume.
        with expect_signal_exit(signal.SIGTERM, round_index):
            run_training()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.1.checkpoint"]


def test_full_disk_is_reported_and_preserves_last_checkpoint(topics, tmp_path):
    run_training = partial(train, topics, SkipGram(dim=400), output=tmp_path / "model", checkpoint_seconds=0)
    with expect_signal_exit(signal.SIGINT, 1):
        run_training()
    saved, limits = (tmp_path / "model.checkpoint").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    checkpoint_warning = pytest.warns(jaxvec.JaxvecWarning, match="cannot write .*checkpoint.*unchanged")
    for size, warning, message in [
        (90_000, checkpoint_warning, "cannot write .*model: "),
        (1000, nullcontext(), "scratch files.*TMPDIR"),
    ]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            with warning, pytest.raises(OSError, match=message):
                run_training()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]


@pytest.mark.slow
def test_resume_after_sigkill_produces_identical_bytes(run, topics_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", "cbow", str(topics_file), "--dim=8", "--epochs=80", "--resume", "-o"]
    with subprocess.Popen(
        [sys.executable, "-m", "jaxvec", *command, "broken", "--checkpoint-seconds=0"]
    ) as child:
        while not Path("broken.checkpoint").exists() and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    assert "Resuming" in run(*command, "broken")[2]
    assert "starts afresh" in run(*command, "whole")[2]
    assert Path("broken").read_bytes() == Path("whole").read_bytes()
    assert sorted(os.listdir()) == ["broken", "whole"]  # noqa: PTH208


@pytest.fixture(scope="module")
def new_text(topics):
    """Return `topics` with a0 renamed, b0 removed, and b1 below `min_count`."""
    lines = [[word.replace("a0", "anew") for word in line if word not in ("b0", "b1")] for line in topics]
    return [*lines, ["b1", "b2", "b3"]]


@pytest.mark.parametrize(
    "method",
    [
        SkipGram(),
        CBOW(objective="hierarchical"),
        SkipGram(objective="softmax", workers=2),
        SkipGram(optimizer=optax.adamw(0.01)),
    ],
)
def test_warm_start_preserves_ids_and_frozen_words(method, model, new_text, separation):
    frozen = [word for word in model.words if word[0] == "a"]
    continued = train(new_text, method, start=model, freeze=frozen)
    assert continued.words == [*model.words, "anew"]
    changed = [
        word for word in model.words if continued.vectors[word].tobytes() != model.vectors[word].tobytes()
    ]
    assert set(changed) == {f"b{number}" for number in range(1, 17)}
    assert continued.vectors.most_similar("anew", topn=1)[0][0] in frozen
    assert continued.counts.sum() == continued.corpus_words == 9600 + sum(map(len, new_text))
    assert continued.predict("anew", 1)[0][0][0] == "a"


def test_frozen_rows_are_constant_during_training(topics):
    zeros = WordVectors({word for line in topics for word in line}, np.zeros((34, 4)))
    for method in (SkipGram(), SkipGram(optimizer=optax.adam(0.1))):
        losses = train(topics, method, start=zeros, freeze=zeros.words).losses
        assert losses[-1] == pytest.approx(6 * np.log(2), rel=1e-4)


def test_warm_start_begins_at_final_loss_of_model(model, topics):
    assert train(topics, SkipGram(epochs=1, learning_rate=1e-4), start=model).losses[0] == pytest.approx(
        model.losses[-1], rel=0.02
    )


def test_glove_warm_starts_from_third_party_file(run, model, new_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxvec.save(model.vectors, "old.txt", "glove")
    Path("text").write_text("\n".join(map(" ".join, new_text)))
    assert run("train", "glove", "text", "-o", "new", "--start", "old.txt", "--freeze-all")[0] == 0
    assert_array_equal(jaxvec.load("new").matrix[:34], model.vectors.matrix)
    assert jaxvec.load("new").most_similar("anew", topn=1)[0][0][0] == "a"
    Path("words").write_text("a1\nabsent\n")
    for flags, message in [
        ("--start old.txt --dim 9", "8 dimensions"),
        ("--start old.txt --freeze words", "'absent' is not among"),
        ("--freeze words", "--start"),
        ("--start new", "also an input"),
    ]:
        assert message in run("train", "glove", "text", "-o", "new", *flags.split())[2]


SIX_TOKENS = [["a", "b", "c", "a", "b", "a"]]
SQUARES = (np.arange(40_000) ** 2 // 7 % 1999).reshape(-1, 100)


@pytest.mark.parametrize(
    ("name", "text", "method", "remaining_epochs"),
    [
        ("format-1", SIX_TOKENS * 9, GloVe(dim=2, epochs=4, workers=1), 2),
        ("format-1-window-10", SIX_TOKENS * 900, SkipGram(dim=2, window=10, epochs=4, workers=1), 3),
        ("format-1-many-epochs", SQUARES, GloVe(dim=1, workers=1), 0),
        ("format-2", SQUARES % 50, SkipGram(dim=2, workers=2), 2),
        ("format-2-adam", SQUARES % 50, CBOW(dim=2, optimizer="adam", objective="hierarchical"), 3),
    ],
)
def test_legacy_checkpoint_restores_tables_and_progress(
    name, text, method, remaining_epochs, tmp_path, monkeypatch
):
    legacy_path = DATA_DIRECTORY / f"{name}.checkpoint"
    shutil.copy(legacy_path, tmp_path / "model.checkpoint")
    with safe_open(legacy_path, "numpy") as file:
        header = json.loads(file.metadata()["jaxvec-checkpoint"])
    with pytest.raises(InputError, match="the corpus has changed"):
        train([*text, [text[0][2]] * 2, [text[0][0]] * 2][1:], method, output=tmp_path / "model", resume=True)
    initial_tables, workers = {}, trainer_setup.Workers
    monkeypatch.setattr(
        trainer_setup, "Workers", lambda *parts: initial_tables.update(deepcopy(parts[4])) or workers(*parts)
    )
    model = train(text, method, output=tmp_path / "model", resume=True)
    tables = {name: table for name, table in load_file(legacy_path).items() if not name.startswith("moment")}
    assert tables
    for name, table in tables.items():
        assert_array_equal(initial_tables[name], table)
    saved_losses = [loss / weight for loss, weight in header["totals"]][: len(model.losses)]
    assert model.losses[: len(saved_losses) - 1] == saved_losses[:-1]
    assert len(model.losses) - len(saved_losses) == remaining_epochs
    assert model.losses[-1] < 1.05 * saved_losses[-1]


def test_resume_preserves_progress_with_different_worker_count(topics, separation, tmp_path):
    run_training = partial(train, topics, output=tmp_path / "model", resume=True)
    with expect_signal_exit(signal.SIGINT, 22):
        run_training(SkipGram(dim=8, workers=2))
    with safe_open(tmp_path / "model.checkpoint", "numpy") as file:
        totals = json.loads(file.metadata()["jaxvec-checkpoint"])["totals"]
    model = run_training(SkipGram(dim=8, workers=3))
    assert len(totals) == 3
    assert model.losses[:2] == [loss / weight for loss, weight, _ in totals[:2]]
    assert (model.settings["workers"], len(model.losses), separation(model.vectors)) == (3, 5, 1)


def test_resume_reuses_saved_plan_and_new_run_does_not(topics, tmp_path, monkeypatch):
    run_training = partial(train, method=SkipGram(dim=8), output=tmp_path / "model")
    with monkeypatch.context() as machine_patch:
        machine_patch.setattr("jaxvec.core.devices.detect_machine", lambda: Machine(2))
        machine_patch.setattr("jaxvec.training.defaults._ITEMS_PER_WORKER", 1)
        machine_patch.setattr(plan, "MIN_BLOCK_LENGTH", 1000)
        uninterrupted = run_training(topics)
        with expect_signal_exit(signal.SIGTERM if signal.getsignal(signal.SIGHUP) else signal.SIGHUP, 7):
            run_training(topics)
    shutil.copy(tmp_path / "model.checkpoint", tmp_path / "other.checkpoint")
    assert_array_equal(run_training(topics, resume=True).vectors.matrix, uninterrupted.vectors.matrix)
    assert run_training(topics[1:], output=tmp_path / "other").settings["workers"] == 1


def test_warm_start_inherits_method_and_model_settings(topics):
    first = train(topics, CBOW(dim=8, window=2, objective="hierarchical", min_count=1, epochs=2))
    for method, window in [(None, 2), (CBOW(window=3), 3)]:
        continued = train(topics, method, start=first)
        expected_settings = {"window": window, "objective": "hierarchical", "min_count": 5, "epochs": 5}
        assert continued.method == "cbow"
        assert expected_settings.items() <= continued.settings.items()
