"""Batched nearest-neighbor queries, as arrays and as a table."""

import faiss
import numpy as np
import pandas
import pytest
from numpy.testing import assert_array_equal

import jaxvec
from jaxvec import InputError, WordVectors

ANGLES = np.radians([0, 10, 30, 60, 100])
ARC_VECTORS = WordVectors([10, 11, 12, 13, 14], np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]))


@pytest.mark.parametrize("approximate", [False, True])
def test_neighbors_handles_candidates_exclusions_and_unknown_queries(approximate):
    rows, cosines = ARC_VECTORS.neighbors(
        [10, 99, 14], 2, exclude=[[11, 12, 77], [], []], approximate=approximate
    )
    assert rows.tolist() == [[3, 4], [-1, -1], [3, 2]]
    assert (cosines[0, 0], np.isnan(cosines[1]).all()) == (pytest.approx(0.5), True)
    assert ARC_VECTORS.neighbors([10], 3, among=[10, 14, 77], approximate=approximate)[0].tolist() == [
        [4, -1, -1]
    ]
    assert ARC_VECTORS.neighbors(np.array([[0.0, 1.0]]), 1, approximate=approximate)[0].tolist() == [[4]]
    assert ARC_VECTORS.neighbors([10], 1, among=[])[0].tolist() == [[-1]]
    with pytest.raises(InputError, match="each of the 1 queries"):
        ARC_VECTORS.neighbors([10], exclude=[])


def test_approximate_index_has_high_recall_with_few_probes():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 16)).repeat(100, axis=0) + 0.5 * rng.normal(size=(20_000, 16))
    vectors = WordVectors(range(20_000), matrix)
    exact, approximate = (
        vectors.neighbors(range(0, 20_000, 20), approximate=flag)[0] for flag in (False, True)
    )
    assert (
        np.mean([np.isin(expected, actual) for expected, actual in zip(exact, approximate, strict=True)])
        > 0.95
    )
    ivf_index = faiss.extract_index_ivf(vectors.search_index)
    assert ivf_index.nprobe < ivf_index.nlist / 10
    rows, _ = vectors.neighbors([0, -5], among=range(0, 20_000, 2), exclude=[exact[0], []], approximate=True)
    assert (rows[0] % 2 == 0).all() and not np.isin(rows[0], [0, *exact[0]]).any() and (rows[1] == -1).all()


@pytest.mark.parametrize(("dim", "offset"), [(1, 0), (7, 0), (33, 20)])
def test_approximate_index_supports_odd_dimensions_and_anisotropic_vectors(dim, offset, capfd):
    vectors = WordVectors(range(3000), offset + np.random.default_rng(0).normal(size=(3000, dim)))
    exact, approximate = (vectors.neighbors(range(0, 3000, 5), approximate=flag)[1] for flag in (False, True))
    assert np.mean(approximate >= exact[:, -1:] - 1e-5) > 0.95
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_neighbors_command_writes_words_as_strings(suffix, run, tmp_path):
    words, path = ["007", "nan", 'a,"b"', "한국"], tmp_path / f"table.{suffix}"
    jaxvec.save(WordVectors(words, ARC_VECTORS.matrix[:4]), tmp_path / "vectors")
    assert [run("neighbors", tmp_path / "vectors", "-o", path, "--top=1")[0] for _ in range(2)] == [0, 0]
    table = (
        pandas.read_csv(path, dtype=str, na_filter=False) if suffix == "csv" else pandas.read_parquet(path)
    )
    assert_array_equal(table[["word", "neighbor"]].T, [words, [words[row] for row in (1, 0, 1, 2)]])


def test_predict_excludes_input_words_on_request(model):
    input_words = [word for word, _ in model.predict("a1", 3)]
    assert not {word for word, _ in model.predict(input_words, 31, exclude_input=True)} & set(input_words)
    assert len(model.predict(input_words, 31, exclude_input=True)) == 31
