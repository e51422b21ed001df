"""No default destroys a user's file or discards finished training."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import jaxvec
from jaxvec import Doc2Vec, InputError, JaxvecWarning, SkipGram
from jaxvec.core import devices
from jaxvec.counts.stanford import write_stanford

DATA_DIRECTORY = Path(__file__).parents[1] / "data"

train = partial(jaxvec.train, quiet=True)
VECTOR_SUFFIXES = "safetensors", "npy", "parquet", "csv", "tsv.gz", "txt", "bin"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("variables", "expected_limit"), [({}, "200000000"), ({"JAX_COMPILATION_CACHE_DIR": "x"}, "None")]
)
def test_compilation_cache_has_size_limit_only_by_default(variables, expected_limit):
    code = (
        "import os; from jaxvec.cli.cache import cache_compiled_code; cache_compiled_code(); "
        "print(os.environ.get('JAX_COMPILATION_CACHE_MAX_SIZE'))"
    )
    env = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name} | variables
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == expected_limit


@pytest.mark.parametrize("output_name", ["static", "link"])
def test_convert_rejects_input_directory_as_output(output_name, model, run, tmp_path):
    jaxvec.save(model.vectors, tmp_path / "static", "model2vec")
    (tmp_path / "link").symlink_to(tmp_path / "static")
    expected = read_files(tmp_path / "static")
    status, _, error = run(
        "convert", tmp_path / "static", tmp_path / output_name, "--to=model2vec", "--dim=2"
    )
    assert (status, "also an input" in error) == (1, True)
    assert read_files(tmp_path / "static") == expected


@pytest.mark.parametrize(
    ("format_name", "file_names"),
    [
        ("model2vec", ["config.json"]),
        ("model2vec", ["model.safetensors", "tokenizer.json", "config.json", "modules.json"]),
        ("projector", ["metadata.tsv"]),
        ("stanford", ["vocab.txt"]),
    ],
)
def test_export_overwrites_only_previous_export(format_name, file_names, model, topics, tmp_path):
    export = partial(jaxvec.save, model.vectors, to=format_name)
    if format_name == "stanford":
        export = partial(write_stanford, jaxvec.cooccur(topics, quiet=True))
    for name in file_names:
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not part of an earlier export"):
        export(tmp_path)
    assert read_files(tmp_path) == dict.fromkeys(file_names, b"{}")
    export(tmp_path / "export")
    expected = read_files(tmp_path / "export")
    export(tmp_path / "export")
    assert read_files(tmp_path / "export") == expected


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_neighbors_overwrites_only_neighbor_table(suffix, model_file, run, tmp_path):
    output = tmp_path / f"table.{suffix}"
    for content in '"word","score"\n"good",1\n', "PAR1 is a protein\n":
        output.write_text(content)
        assert "is not a table of neighbors" in run("neighbors", model_file, "-o", output)[2]
        assert output.read_text() == content
    output.unlink()
    assert [run("neighbors", model_file, "-o", output)[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("result", "expected_epochs"), [(1, 5), ("text", 5), (np.ones(3), 5), (True, 1), (np.True_, 1)]
)
def test_on_epoch_stops_training_only_on_boolean_true(result, expected_epochs, topics, capsys):
    model = jaxvec.train(topics, SkipGram(dim=8), on_epoch=lambda _: result)
    assert len(model.losses) == model.settings["epochs"] == expected_epochs
    assert ("stopped training after epoch 1 of 5" in capsys.readouterr().err) == (expected_epochs == 1)


def test_on_epoch_exception_preserves_checkpoint(model, topics, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(
            topics,
            SkipGram(dim=8),
            output=tmp_path / "model",
            on_epoch=lambda model: 1 / (4 - len(model.losses)),
        )
    resumed_epochs = []
    resumed = train(
        topics,
        SkipGram(dim=8),
        output=tmp_path / "model",
        on_epoch=lambda model: resumed_epochs.append(len(model.losses)),
    )
    assert resumed_epochs == [5]
    assert_array_equal(resumed.vectors.matrix, model.vectors.matrix)


def test_unwritable_checkpoint_warns_once_and_training_finishes(model, topics, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device.")

    monkeypatch.setattr("jaxvec.training.checkpoints.write_arrays", raise_disk_full)
    with pytest.warns(JaxvecWarning, match="No space left") as warnings:
        train(topics, SkipGram(dim=8), output=tmp_path / "model", checkpoint_seconds=0)
    assert len(warnings) == 1
    assert_array_equal(jaxvec.load(tmp_path / "model").matrix, model.vectors.matrix)


@pytest.mark.parametrize("architecture", ["dbow", "dm"])
def test_doc2vec_warm_start_preserves_existing_documents(architecture, topics):
    settings = partial(Doc2Vec, architecture=architecture, dim=8, epochs=2)
    first = train(topics[:300], settings(), tags=["a", "b", "c"] * 100)
    second = train(topics[300:500], settings(learning_rate=1e-6), tags=["d", "b"] * 100, start=first)
    assert second.tags == ["a", "b", "c", "d"]
    old_documents, new_documents = first.tables["documents"], second.tables["documents"]
    assert_array_equal(new_documents[[0, 2]], old_documents[[0, 2]])
    assert_allclose(new_documents[1], old_documents[1], atol=0.01)
    assert np.linalg.norm(old_documents[1]) > 0.1 > np.linalg.norm(new_documents[3]) > 0


@pytest.fixture(scope="module")
def writers(model, topics):
    """Map a valid file name for each output type to a function that writes that type to a path."""
    counts, index = jaxvec.cooccur(topics, quiet=True), jaxvec.index_texts(model, topics[:3])
    return {
        "model.safetensors": model.save,
        "corpus.counts": counts.save,
        "texts.index": index.save,
        "corpus.encoded": partial(jaxvec.encode, topics, quiet=True),
        "map.png": partial(jaxvec.plot, model.vectors, ["a1"]),
        "loss.svg": partial(jaxvec.plot_loss, model),
        **{f"vectors.{suffix}": partial(jaxvec.save, model.vectors) for suffix in VECTOR_SUFFIXES},
    }


def test_writers_overwrite_only_same_file_type(writers, tmp_path):
    foreign_model = safetensors.numpy.save({"weight": np.ones(2)})
    for name, write_output in writers.items():
        content = foreign_model if name.endswith(".safetensors") else b"my notes\n"
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match="exists and is not"):
            write_output(tmp_path / name)
        assert (tmp_path / name).read_bytes() == content
        (tmp_path / name).unlink()
        write_output(tmp_path / name)
        write_output(tmp_path / name)


def test_writers_reject_suffix_of_other_format(writers, model, topics, tmp_path):
    for write_output in *writers.values(), lambda path: train(topics, output=path):
        with pytest.raises(InputError, match=r"format"):
            write_output(tmp_path / "output.xlsx")
    with pytest.raises(InputError, match="names another format"):
        jaxvec.save(model.vectors, tmp_path / "vectors.npy", "glove")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["lexicon.tsv", "lexicon.txt"])
def test_save_does_not_overwrite_score_lexicon(name, model, write):
    with pytest.raises(InputError, match="not a file of converted vectors"):
        jaxvec.save(model.vectors, write("good\t0.9\t0.1\nbad\t0.1\t0.8\n", name))


def test_save_does_not_overwrite_trained_fasttext_model(model, tmp_path):
    path = shutil.copy(DATA_DIRECTORY / "fasttext" / "softmax.bin", tmp_path)
    with pytest.raises(InputError, match="not a file of converted vectors"):
        jaxvec.save(model.vectors, path, "fasttext")


@pytest.mark.parametrize("suffix", VECTOR_SUFFIXES)
def test_save_selects_format_by_suffix(suffix, tmp_path):
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    words, matrix = (
        ["007", "null", "=1+1", "'=A1", "-5", 'a,"b"'],
        np.arange(12, dtype="f4").reshape(6, 2) / 7,
    )
    jaxvec.save(jaxvec.WordVectors(words, matrix), path := tmp_path / f"vectors.{suffix}")
    readers = {
        "safetensors": lambda: safetensors.numpy.load_file(path)["inputs"],
        "npy": lambda: np.load(path),
        "parquet": lambda: np.stack(pandas.read_parquet(path)["vector"]),
        "csv": lambda: pandas.read_csv(path, index_col=0),
        "tsv.gz": lambda: pandas.read_csv(path, sep="\t", index_col=0),
        "txt": lambda: KeyedVectors.load_word2vec_format(path).vectors,
        "bin": lambda: KeyedVectors.load_word2vec_format(path, binary=True).vectors,
    }
    assert_allclose(readers[suffix](), matrix, rtol=1e-6)
    assert jaxvec.load(path).words == words
    assert_array_equal(jaxvec.load(path).matrix, matrix)


def test_csv_export_escapes_spreadsheet_formulas(run, tmp_path):
    jaxvec.save(jaxvec.WordVectors(["=1+1", "@sum", "-5"], np.eye(3)), tmp_path / "vectors.csv")
    assert run("neighbors", tmp_path / "vectors.csv", "-o", tmp_path / "neighbors.csv")[0] == 0
    for name, column in ("vectors", "word"), ("neighbors", "word"), ("neighbors", "neighbor"):
        assert set(pandas.read_csv(tmp_path / f"{name}.csv")[column]) == {"'=1+1", "'@sum", "-5"}


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_output_lock_ignores_stale_locks_without_flock(error_number, topics, tmp_path, monkeypatch):
    def raise_lock_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_lock_error)
    for suffix in "run", "lock":
        (tmp_path / f".jaxvec-{zlib.crc32(b'model'):08x}.{suffix}").write_text("1\nanother-host\n")
    train(topics, jaxvec.PPMI(dim=2), output=tmp_path / "model")
    assert list(read_files(tmp_path)) == ["model"]


def test_compiler_options_omit_unknown_option(model, topics, monkeypatch):
    expected = devices.compiler_options()
    monkeypatch.setitem(devices.CPU_COMPILER_OPTIONS, "xla_cpu_removed_option", 1)
    assert devices.compiler_options() == expected != {}
    assert_array_equal(train(topics, SkipGram(dim=8)).vectors.matrix, model.vectors.matrix)


@pytest.mark.slow
def test_distributed_training_waits_for_delayed_process():
    code = (
        "import sys, time, jax, jaxvec; index = int(sys.argv[2]); "
        "jax.distributed.initialize(sys.argv[1], 2, index); jax.devices(); time.sleep(40 * index); "
        "print(len(jaxvec.train([list('abcdef')] * 99, jaxvec.SkipGram(dim=4, epochs=1), quiet=True).words))"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = ([sys.executable, "-c", code, address, str(index)] for index in range(2))
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    assert [process.communicate(timeout=200)[0].split()[-1:] for process in processes] == [["6"]] * 2
