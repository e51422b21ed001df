"""fastText's model: its hashing, its files, and training with the standard losses."""

import gzip
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxvec
from jaxvec import CBOW, InputError, SkipGram, UnknownWordError
from jaxvec.functional import PADDING, build, gather, starting_tables
from jaxvec.methods.subword_tasks import add_subwords, pack_subword_task
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.text.ngrams import Ngrams
from jaxvec.training.composition import Composition, create_host_updater
from jaxvec.vectors.subwords import Subwords

EDGE_CASE_WORDS = ["a", "where", "한국어", "naïve", "😀x😀", "", "<>", "x" * 300]
FAST_SETTINGS = {"dim": 16, "ngrams": (2, 4), "epochs": 10}


@pytest.mark.parametrize(("min_length", "max_length"), [(3, 6), (1, 1), (1, 4), (5, 5)])
def test_ngram_hashes_match_fasttext(min_length, max_length):
    ft_ngram_hashes = pytest.importorskip("gensim.models.fasttext").ft_ngram_hashes
    segment_ids, buckets = Ngrams(min_length, max_length).hash_words(EDGE_CASE_WORDS)
    for index, word in enumerate(EDGE_CASE_WORDS):
        assert buckets[segment_ids == index].tolist() == ft_ngram_hashes(
            word, min_length, max_length, 2_000_000
        )


@pytest.mark.parametrize("name", ["crime-and-punishment", "pang_lee_polarity_fasttext"])
def test_bin_model_vectors_match_fasttext_vec_file(name):
    datapath = pytest.importorskip("gensim.test.utils").datapath
    encoding = "cp1252" if name.startswith("pang") else "utf-8"  # The pang_lee model is a classifier.
    bin_vectors, vec_vectors = (
        jaxvec.load(datapath(name + suffix), encoding=encoding) for suffix in (".bin", ".vec")
    )
    assert bin_vectors.words == vec_vectors.words
    assert_allclose(bin_vectors.matrix, vec_vectors.matrix, rtol=1e-3, atol=1e-4)


def test_unseen_word_vectors_are_preserved_by_compression_and_conversion(tmp_path):
    datapath = pytest.importorskip("gensim.test.utils").datapath
    load_facebook_vectors = pytest.importorskip("gensim.models.fasttext").load_facebook_vectors
    path, unseen = Path(datapath("crime-and-punishment.bin")), ["хозяйками", "zebra", "한국어"]
    (tmp_path / "model.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    jaxvec.save(jaxvec.load(path), tmp_path / "native")
    for source in (path, tmp_path / "model.gz", tmp_path / "native"):
        assert_allclose(jaxvec.load(source)[unseen], load_facebook_vectors(str(path))[unseen], atol=1e-6)
    assert jaxvec.load(path, limit=3).words == jaxvec.load(path).words[:3]


def test_load_rejects_quantized_and_truncated_models(tmp_path):
    datapath = pytest.importorskip("gensim.test.utils").datapath
    content = Path(datapath("crime-and-punishment.bin")).read_bytes()
    flag_offset = content.index(struct.pack("<?qq", False, 391, 5))
    cases = [(content[:flag_offset] + b"\1" + content[flag_offset + 1 :], "quantised")]
    for data, message in cases + [(content[:size], "cut short") for size in (20, 200, flag_offset + 100)]:
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(InputError, match=message):
            jaxvec.load(tmp_path / "model")


def create_means_task(text, ngrams):
    """Return a task whose batch is an array of word ids, and whose loss returns their input rows."""
    task = build(text, SkipGram(dim=3, min_count=1, subsample=0))
    task = task._replace(ids=lambda words: {"inputs": words}, loss=lambda rows, _: rows["inputs"])
    return pack_subword_task(add_subwords(task, ngrams, load_warm_start()))


def compute_step_means(task, table, words):
    return task.loss(gather({"pieces": table}, task.ids(words)), words)


def test_step_computes_exact_subword_means():
    words = ["a", "banana", "bandana", "한국어"]
    task = create_means_task([words], Ngrams(2, 3))
    table = np.random.default_rng(0).normal(size=starting_tables(task)["pieces"].shape).astype(np.float32)
    tables = task.to_model({"pieces": table}).tables
    actual = jax.jit(partial(compute_step_means, task))(table, np.int32([[1, 3, PADDING], [0, 1, 2]]))
    assert_allclose(actual, np.append(tables["inputs"], [[0, 0, 0]], 0)[[[1, 3, 4], [0, 1, 2]]], atol=1e-6)
    assert_allclose(task.vectors({"pieces": table}), tables["inputs"], atol=1e-6)
    # Subtracting a word's n-gram rows from its sum leaves a distinct row of `table`.
    totals, sizes, _ = Subwords(Ngrams(2, 3), tables["ngram_buckets"], tables["ngrams"]).sum_ngram_vectors(
        words
    )
    word_rows = tables["inputs"] * (sizes[:, None] + 1) - totals
    assert len({np.abs(table - row).sum(axis=1).argmin() for row in word_rows}) == 4
    assert max(np.abs(table - row).sum(axis=1).min() for row in word_rows) < 1e-4


def test_long_word_trains_all_subwords_across_steps():
    short_words = [str(number) for number in range(40)]
    task = create_means_task([short_words] * 999 + [["0", "".join(map(chr, range(200, 300)))]], Ngrams(2, 2))
    steps = np.insert(np.random.default_rng(0).integers(40, size=(600, 2), dtype=np.int32), 0, 40, axis=1)
    identity = jnp.eye(len(starting_tables(task)["pieces"]))
    means = jax.jit(jax.vmap(partial(compute_step_means, task, identity)))(steps)
    assert_allclose(means.sum(axis=2), 1, rtol=1e-5)
    assert np.count_nonzero(means[0, 0]) < 16
    assert np.count_nonzero(means[:, 0].sum(axis=0)) == 102


@pytest.fixture(scope="module")
def stem_corpus(pure_topics):
    return [[word[0] * 3 + word[1:] for word in line] for line in pure_topics]


@pytest.fixture(scope="module")
def subword_model(stem_corpus):
    return jaxvec.train(stem_corpus, SkipGram(**FAST_SETTINGS), quiet=True)


def test_unseen_word_is_similar_to_its_stem_in_api_and_cli(subword_model, separation, run, tmp_path):
    subword_model.save(tmp_path / "model")
    vectors = jaxvec.load(tmp_path / "model")
    assert separation(vectors) == 1
    assert "bbbz" not in vectors
    assert {word[0] for word, _ in vectors.most_similar("bbbz")} == {"b"}
    assert_array_equal(vectors["bbbz"], subword_model.vectors["bbbz"])
    assert_allclose(jaxvec.mean_vectors(vectors, ["bbbz xyz"], normalize=False)[0], vectors["bbbz"])
    assert (
        len(subword_model.tables["ngrams"]) == len(set(Ngrams(2, 4).hash_words(subword_model.words)[1])) < 300
    )
    with pytest.raises(UnknownWordError):
        vectors["xyz"]
    assert "bbbz" in {
        label.get_text() for label in jaxvec.plot(vectors, ["aaa1", "bbb1", "bbbz"]).axes[0].texts
    }
    status, out, err = run("similar", tmp_path / "model", "aaaz")
    assert (status, out.split()[2][0]) == (0, "a")
    assert "'aaaz' is not in the vocabulary" in err


def test_evaluate_composes_and_counts_unseen_words(subword_model, run, tmp_path):
    (tmp_path / "pairs").write_text("aaa1 AAAZ 9\naaa1 bbbz 1\naaa2 aaa3 8\naaa1 xyz 5\n")
    (tmp_path / "analogies").write_text("aaa1 aaa2 bbbz bbby\n")
    result = jaxvec.evaluate(subword_model.vectors, tmp_path / "pairs")
    assert (result.answered, result.unseen) == (3, 2)
    assert result.score > 0
    assert jaxvec.evaluate(subword_model.vectors, tmp_path / "pairs", top_words=33).unseen == 0
    assert jaxvec.evaluate(subword_model.vectors, tmp_path / "analogies").coverage == 1
    subword_model.save(tmp_path / "model")
    assert "2 unseen words built" in run("evaluate", tmp_path / "model", tmp_path / "pairs")[1]


@pytest.mark.parametrize(("method", "objective"), [(CBOW, "negative"), (SkipGram, "hierarchical")])
def test_subwords_train_with_cbow_and_hierarchical_softmax(method, objective, stem_corpus, separation):
    assert (
        separation(
            jaxvec.train(stem_corpus, method(objective=objective, **FAST_SETTINGS), quiet=True).vectors
        )
        == 1
    )


def test_warm_start_preserves_ngrams_and_frozen_words(subword_model, stem_corpus):
    text = [[word.replace("aaa1", "aaax") for word in line] for line in stem_corpus[::2]]
    continued = jaxvec.train(text, SkipGram(), start=subword_model, freeze=["aaa2"], quiet=True)
    assert continued.settings["ngrams"] == [2, 4]
    assert_array_equal(continued.vectors[["aaa2", "bbb2"]], subword_model.vectors[["aaa2", "bbb2"]])
    assert continued.vectors.similarity("bbbz", subword_model.vectors["bbbz"]) > 0.9
    unchanged = jaxvec.train(text, SkipGram(learning_rate=1e-9), start=subword_model, quiet=True)
    assert_allclose(unchanged.vectors[subword_model.words], subword_model.vectors.matrix, atol=1e-5)
    assert continued.vectors.most_similar("aaax")[0][0][0] == "a"
    with pytest.raises(InputError, match="ngrams"):
        jaxvec.train(text, SkipGram(ngrams=(3, 6)), start=subword_model)


def test_jamo_relates_words_without_common_syllables(pure_topics, run, tmp_path):
    syllables = {"a": "가각간갇갈감갑갓강갖갗같갚갛갔갃갅", "b": "소속손솓솔솜솝솟송솢솣솥솦솧솠솏솑"}
    text = "\n".join(" ".join(syllables[word[0]][int(word[1:])] for word in line) for line in pure_topics)
    (tmp_path / "text").write_text(text, "utf-8")
    assert (
        run("train", "skipgram", tmp_path / "text", "-o", tmp_path / "model", "--jamo", "--dim", 16)[0] == 0
    )
    assert {word for word, _ in jaxvec.load(tmp_path / "model").most_similar("갉")} < set(syllables["a"])


@pytest.mark.parametrize("settings", [{"ngrams": (4, 3)}, {"ngrams": (0, 3)}, {"ngrams": 3}, {"buckets": 9}])
def test_settings_reject_invalid_ngram_options(settings):
    with pytest.raises(InputError, match="--ngrams"):
        SkipGram(**settings)


def test_host_updater_averages_common_component_and_sums_orthogonal_updates():
    """Each word has one unique subword. Words 0-3 share another subword, as do words 4-7."""
    membership_matrix = sparse.csr_array(
        np.column_stack([np.eye(8), np.eye(2).repeat(4, 0)]).astype(np.float32)
    )
    orthogonal_updates = np.eye(4, 6, 1)
    updates = np.concatenate([orthogonal_updates, -orthogonal_updates]) + np.eye(1, 6) * 10
    subword_table, rows = np.zeros((10, 6), np.float32), updates.astype(np.float32)
    with ThreadPoolExecutor(1) as pool:
        create_host_updater(
            Composition("rows", membership_matrix, np.ones(10, np.float32)), subword_table, pool
        )(rows)
    assert_allclose(subword_table, [*updates, [10, 1, 1, 1, 1, 0], [10, -1, -1, -1, -1, 0]], atol=1e-4)
    assert_allclose(rows, membership_matrix @ subword_table / 2)
