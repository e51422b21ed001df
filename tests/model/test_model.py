import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import jaxvec
from jaxvec import InputError
from jaxvec.text.huffman import huffman_paths
from jaxvec.vectors.formats import native

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def test_model_round_trips_special_words_and_strided_table(model, tmp_path):
    words = ["new york", "a\nb", "\0", "한국어", '"', *model.words[5:]]
    modified_model = replace(
        model, words=words, tables={**model.tables, "inputs": np.asfortranarray(model.tables["inputs"])}
    )
    modified_model.save(tmp_path / "model")
    loaded = jaxvec.load_model(tmp_path / "model")
    assert (loaded.words, loaded.header()) == (words, model.header())
    assert_array_equal(loaded.counts, model.counts)
    for name, table in model.tables.items():
        assert_array_equal(loaded.tables[name], table)
    assert_array_equal(jaxvec.load(tmp_path / "model").matrix, model.vectors.matrix)


def test_load_model_reads_format_version_1():
    model = jaxvec.load_model(DATA_DIRECTORY / "format-1.safetensors")
    assert (model.words, model.counts.tolist(), model.corpus_words) == (["b", "한", "c"], [15, 10, 5], 30)
    assert (model.method, model.settings["dim"], len(model.losses)) == ("skipgram", 2, 5)
    assert model.vectors["한"].tolist() == [-0.17811067402362823, -0.23465073108673096]


def test_loaders_read_format_version_2_and_encoded_corpus():
    vectors = jaxvec.load(DATA_DIRECTORY / "format-2.safetensors")
    assert "New York" in vectors
    assert vectors["York"].tolist() == pytest.approx([0.029241, 0.040158], abs=1e-6)
    counts = jaxvec.cooccur(DATA_DIRECTORY / "format-1.encoded", quiet=True)
    assert (counts.words, counts.header.settings["tokenizer"]) == (["b", "c", "new", "york", "한국"], "words")


def test_failed_save_preserves_existing_file_and_removes_temporary_files(model, tmp_path, monkeypatch):
    def raise_disk_full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "model"
    model.save(path)
    old_bytes = path.read_bytes()
    with pytest.raises(InputError, match="NaN"):
        replace(model, tables={"inputs": model.tables["inputs"] * np.nan}).save(path)
    monkeypatch.setattr(native, "save_file", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == old_bytes


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_save_preserves_symlinks_and_default_permissions(model, tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "link").symlink_to("model")
    model.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_load_model_rejects_invalid_files(model_file, tmp_path):
    path, load = tmp_path / "file", jaxvec.load_model
    for data in (b"", b"2 2\na 1 2\nb 3 4\n", model_file.read_bytes()[:-9]):
        path.write_bytes(data)
        with pytest.raises(InputError, match="not a jaxvec model, or is damaged"):
            load(path)
    for metadata, message in [
        (None, "not a jaxvec"),
        ({"jaxvec": json.dumps({"format_version": 9})}, "Upgrade"),
    ]:
        save_file({"x": np.zeros(1)}, path, metadata)
        with pytest.raises(InputError, match=message):
            load(path)


@pytest.mark.parametrize("objective", ["softmax", "hierarchical"])
def test_predict_matches_loss_probabilities(objective, model):
    row_count = len(model.words) - 1 if objective == "hierarchical" else len(model.words)
    tables = model.tables | {"outputs": model.tables["outputs"][:row_count]}
    model = replace(model, settings={"objective": objective}, tables=tables)
    hidden, outputs = model.vectors[["a1", "a2"]].mean(axis=0), model.tables["outputs"]
    word, probability = model.predict(["a1", "a2"], 3)[2]
    row = model.words.index(word)
    nodes, signs = huffman_paths(model.counts)
    if objective == "softmax":
        loss = jaxvec.losses.softmax(hidden, outputs, row)
    else:
        loss = jaxvec.losses.hierarchical_softmax(hidden, outputs[nodes[row]], signs[row])
    assert probability == pytest.approx(np.exp(-loss), rel=1e-4)


@pytest.mark.parametrize(
    "method", [jaxvec.SkipGram(dim=4, subsample=0, optimizer="sgd", epochs=50), jaxvec.GloVe(dim=4)]
)
def test_predict_recovers_corpus_probabilities(method, run, tmp_path):
    lines = [["a", "b"]] * 300 + [["a", "c"]] * 100 + [["d", "b"]] * 3000 + [["d", "c"]] * 20
    jaxvec.train(lines, method, quiet=True).save(tmp_path / "model")
    probabilities = {
        row["word"]: row["probability"]
        for row in json.loads(run("predict", tmp_path / "model", "a", "--json")[1])
    }
    assert probabilities["b"] / probabilities["c"] == pytest.approx(3, rel=0.3)
