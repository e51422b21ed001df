"""Import from and export to third-party formats, with optional quantization and dimension reduction."""

import json

import ml_dtypes
import numpy as np
import pytest
from model2vec import StaticModel
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer, Tokenizer, models, pre_tokenizers

import jaxvec
from jaxvec import InputError, SkipGram, WordVectors
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.vectors.similarity import normalize_rows

TEXTS = ["the king is asking", "The Queen, 한국 zzz!", "king king queen"]


@pytest.fixture(scope="module")
def tokenizer():
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator(
        ["the king is asking the queen, and looking for a king"] * 9, 290, show_progress=False
    )
    return Tokenizer.from_str(trainer.to_str())


def test_transformer_lookup_uses_tokenizer_spelling(tokenizer, run, tmp_path):
    table = (
        np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size() + 3, 4)).astype(ml_dtypes.bfloat16)
    )
    save_file({"model.embed_tokens.weight": table, "head": table[:2]}, tmp_path / "second.safetensors")
    index = {"weight_map": {"model.embed_tokens.weight": "second.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vectors, table = jaxvec.load(tmp_path), table.astype(np.float32)
    assert_array_equal(
        vectors[["king", "##king"]], table[list(map(tokenizer.token_to_id, ["Ġking", "king"]))]
    )
    assert_allclose(vectors["kingdom"], table[tokenizer.encode(" kingdom").ids].mean(axis=0), atol=1e-6)
    assert run("convert", tmp_path, tmp_path / "native", "--to", "jaxvec")[0] == 0
    assert_array_equal(jaxvec.load(tmp_path / "native")["kingdom"], vectors["kingdom"])


def test_model2vec_export_rejects_incompatible_tokenizers_version(model, monkeypatch, tmp_path):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(InputError, match=r"before 1\.0"):
        jaxvec.save(model.vectors, tmp_path / "folder", "model2vec")


def test_model_preserves_hugging_face_tokenizer(tokenizer, run, tmp_path):
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "text").write_text("\n".join(TEXTS * 9), "utf-8")
    flags = ["--dim=3", "--tokenizer", tmp_path / "tokenizer.json", "-o", tmp_path / "model"]
    assert run("train", "ppmi", tmp_path / "text", *flags)[0] == 0
    direct, saved = (
        jaxvec.train(TEXTS * 9, jaxvec.PPMI(dim=3, tokenizer=tokenizer)),
        jaxvec.load(tmp_path / "model"),
    )
    assert jaxvec.tokenize(saved, ["a king"]) == [["##a", "king"]]
    assert_array_equal(saved.embed(TEXTS), direct.embed(TEXTS))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3), ("int8", 0.03)])
@pytest.mark.parametrize("kind", ["words", "whitespace", "pretrained"])
def test_model2vec_round_trip_preserves_text_embeddings(kind, dtype, tolerance, tokenizer, tmp_path):
    model = jaxvec.train(TEXTS * 9, jaxvec.PPMI(dim=3, tokenizer=tokenizer if kind == "pretrained" else kind))
    words = [
        *map(str, range(200)),
        *model.words,
    ]  # As in a real vocabulary, most words have a high pooling weight.
    matrix = np.random.default_rng(0).normal(size=(len(words), 8))
    vectors, texts = WordVectors(words, matrix, model.tokenizer), [*TEXTS, "king unknown"]
    vectors = (
        WordVectors(
            model.tokenizer.names, np.resize(matrix, (len(model.tokenizer.names), 8)), model.tokenizer
        )
        if kind == "pretrained"
        else vectors
    )
    jaxvec.save(vectors, tmp_path / "folder", "model2vec", dtype=dtype)
    model2vec_embeddings = StaticModel.from_pretrained(tmp_path / "folder").encode(texts)
    assert_allclose(model2vec_embeddings, vectors.embed(texts), atol=tolerance)
    assert_allclose(jaxvec.load(tmp_path / "folder").embed(texts), model2vec_embeddings, atol=2e-3)


def test_fasttext_export_preserves_out_of_vocabulary_vectors(topics, run, tmp_path):
    load_facebook_vectors = pytest.importorskip("gensim.models.fasttext").load_facebook_vectors
    model = jaxvec.train(
        topics, SkipGram(dim=4, ngrams=(2, 3), buckets=5000, epochs=1), output=tmp_path / "model"
    )
    assert run("convert", tmp_path / "model", tmp_path / "model.bin", "--to", "fasttext")[0] == 0
    words = [*model.words, "a1x", "b77"]
    for loaded in load_facebook_vectors(str(tmp_path / "model.bin")), jaxvec.load(tmp_path / "model.bin"):
        assert_allclose(loaded[words], model.vectors[words], atol=1e-5)


def test_fasttext_package_reproduces_exported_vectors(topics, tmp_path):
    fasttext = pytest.importorskip("fasttext")
    vectors = jaxvec.train(topics, SkipGram(dim=4, ngrams=(2, 3), buckets=5000, epochs=1)).vectors
    jaxvec.save(vectors, tmp_path / "model.bin", "fasttext")
    fasttext_model, words = fasttext.load_model(str(tmp_path / "model.bin")), [*vectors.words, "a1x", "b77한"]
    assert_allclose([fasttext_model[word] for word in words], vectors[words], atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
def test_sentence_transformers_reproduces_text_embeddings(dtype, tolerance, tmp_path):
    library = pytest.importorskip("sentence_transformers")  # It needs PyTorch, which is too large for `dev`.
    vectors = jaxvec.train(TEXTS * 9, jaxvec.PPMI(dim=3, tokenizer="words")).vectors
    jaxvec.save(vectors, tmp_path, "model2vec", dtype=dtype)
    actual = library.SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS)
    assert_allclose(actual, vectors.embed(TEXTS), atol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "max_size_ratio", "min_cosine"), [("float16", 0.53, 0.999999), ("int8", 0.29, 0.9999)]
)
def test_quantization_preserves_row_directions_for_any_norm(dtype, max_size_ratio, min_cosine, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(500, 100)) * np.logspace(-8, 8, 500)[:, None]
    vectors = WordVectors([f"w{row}" for row in range(500)], matrix)
    jaxvec.save(vectors, tmp_path / "whole")
    jaxvec.save(vectors, tmp_path / "small", dtype=dtype)
    assert (tmp_path / "small").stat().st_size < max_size_ratio * (tmp_path / "whole").stat().st_size
    for loaded in jaxvec.load(tmp_path / "small"), jaxvec.load_model(tmp_path / "small").vectors:
        assert np.vecdot(normalize_rows(loaded.matrix), normalize_rows(vectors.matrix)).min() > min_cosine
    assert jaxvec.load(tmp_path / "small", only=["w7"]).words == ["w7"]
    with pytest.raises(InputError, match="cannot hold"):
        jaxvec.save(vectors, tmp_path / "text", "glove", dtype=dtype)


def test_dimension_reduction_preserves_subspace_and_supports_alignment(run, tmp_path):
    rng = np.random.default_rng(0)
    vectors = WordVectors(
        [f"w{row}" for row in range(99)], rng.normal(size=(99, 3)) @ rng.normal(size=(3, 9))
    )
    jaxvec.save(vectors, tmp_path / "wide")
    assert run("convert", tmp_path / "wide", tmp_path / "narrow", "--to=jaxvec", "--dim=3")[0] == 0
    narrow = jaxvec.load(tmp_path / "narrow")
    assert narrow.dim == 3
    assert_allclose(narrow.similarities("w0"), vectors.similarities("w0"), atol=1e-5)
    assert_allclose(jaxvec.align(narrow, vectors).matrix, vectors.matrix, atol=1e-4)
    assert jaxvec.moved(vectors, narrow)[0][1] < 1e-5


def test_model2vec_export_replaces_spaces_in_words(tmp_path):
    vectors = WordVectors(["new york", "paris"], np.eye(2))
    jaxvec.save(vectors, tmp_path, "model2vec", replace_spaces="_")
    assert_allclose(StaticModel.from_pretrained(tmp_path).encode(["new_york"]), [[1, 0]])
    with pytest.raises(InputError, match="only one table"):
        jaxvec.load(tmp_path, table="outputs")


def test_including_composed_word_preserves_table_weights(tokenizer, tmp_path):
    trained = jaxvec.train(TEXTS * 9, jaxvec.PPMI(dim=3, tokenizer=tokenizer))
    jaxvec.save(trained.vectors, tmp_path, "model2vec")
    vectors = jaxvec.load(tmp_path)
    assert_array_equal(vectors.including(["kingking"]).embed(TEXTS), vectors.embed(TEXTS))


def test_tokenize_preserves_text_order_and_drops_unknown_tokens(tmp_path):
    jaxvec.save(WordVectors(["a", "b", "c"], np.eye(3)), tmp_path / "folder", "model2vec")
    vectors, texts = jaxvec.load(tmp_path / "folder"), ["c unknown a", "", "b\nb"] * 2000
    expected = [["c", "a"], [], ["b", "b"]] * 2000
    assert jaxvec.tokenize(vectors, texts) == expected
    assert jaxvec.tokenize(vectors, [*texts, ["c"]]) == [*expected, ["c"]]


def draw_token_table(tokenizer):
    return np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 4)).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint8, np.int8, ml_dtypes.float8_e4m3fn])
def test_load_rejects_quantized_token_table(dtype, tokenizer, tmp_path):
    table = np.abs(draw_token_table(tokenizer)).astype(dtype)
    save_file({"model.embed_tokens.weight": table}, tmp_path / "model.safetensors")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match="is quantized as"):
        jaxvec.load(tmp_path)


def test_model2vec_export_disables_truncation(tokenizer, tmp_path):
    truncating = Tokenizer.from_str(tokenizer.to_str())
    truncating.enable_truncation(128)
    pretrained = PretrainedTokenizer(truncating.to_str())
    vectors = WordVectors(pretrained.names, draw_token_table(tokenizer), pretrained)
    jaxvec.save(vectors, tmp_path, "model2vec")
    texts = [" king" * 520 + " queen" * 80]
    assert_allclose(StaticModel.from_pretrained(tmp_path).encode(texts), vectors.embed(texts), atol=1e-4)
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).truncation is None


@pytest.mark.parametrize("config", [{}, {"normalize": True, "max_length": 3}, {"max_length": None}])
@pytest.mark.parametrize("has_unknown_token", [False, True])
def test_model2vec_import_applies_configuration(config, has_unknown_token, tokenizer, tmp_path):
    if has_unknown_token:
        tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "king": 1, "queen": 2, "the": 3}, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    StaticModel(draw_token_table(tokenizer), tokenizer).save_pretrained(tmp_path / "static")
    (tmp_path / "static/config.json").write_text(json.dumps(config))
    texts = ["zzz the zzz king queen queen", " king" * 520 + " queen" * 80, "the"]
    expected = StaticModel.from_pretrained(tmp_path / "static").encode(texts)
    jaxvec.save(jaxvec.load(tmp_path / "static"), tmp_path / "native")
    jaxvec.save(jaxvec.load(tmp_path / "native"), tmp_path / "exported", "model2vec")
    for name in "static", "native":
        assert_allclose(jaxvec.load(tmp_path / name).embed(texts), expected, atol=1e-4)
    assert_allclose(StaticModel.from_pretrained(tmp_path / "exported").encode(texts), expected, atol=1e-4)


def test_static_embedding_subdirectory_is_read(tokenizer, tmp_path):
    (directory := tmp_path / "0_StaticEmbedding").mkdir()
    save_file({"embedding.weight": draw_token_table(tokenizer)}, directory / "model.safetensors")
    tokenizer.save(str(directory / "tokenizer.json"))
    (tmp_path / "config_sentence_transformers.json").write_text("{}")
    (tmp_path / "modules.json").write_text('[{"type": "sentence_transformers.models.StaticEmbedding"}]')
    expected = StaticModel.from_pretrained(tmp_path).encode(TEXTS)
    assert_allclose(jaxvec.load(tmp_path).embed(TEXTS), expected, atol=1e-5)
