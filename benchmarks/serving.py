"""Reading, writing, querying and exporting the English model's vectors.

Each function yields a table's columns, and then its rows.
"""

import re
import shlex

import numpy as np
from gensim.models import KeyedVectors
from harness import JAXVEC_COMMAND, create_python_command, measure_process, time_call
from model2vec import StaticModel

import jaxvec

ROW_COUNT, QUERY_COUNT = 1_000_000, 2000
COMMANDS = {
    "similar MODEL king": "load('MODEL').most_similar('king')",
    "evaluate MODEL ANALOGIES": "evaluate(load('MODEL'), 'ANALOGIES').interval",
    "plot MODEL king -o map.png": "plot(load('MODEL'), 'king', 'map.png')",
    "neighbors MODEL -o table.parquet": "load('MODEL').neighbors(load('MODEL').words)",
    "convert MODEL small --to jaxvec --dtype int8": "save(load('MODEL'), 'small', dtype='int8')",
    "convert MODEL static --to model2vec": "save(load('MODEL'), 'static', 'model2vec')",
    "convert MODEL model.bin --to fasttext": "save(load('MODEL'), 'model.bin', 'fasttext')",
    "weat MODEL --x boy --y girl --a he --b she": "weat(load('MODEL'), ['boy'], ['girl'], ['he'], ['she'])",
    "search MODEL RAW king": "index_texts(load('MODEL'), 'RAW').search('king')",
    "changes TINY TINY --shuffles 2": "changes('TINY', 'TINY', shuffles=2)",
}


def queries(context):
    """Interleave the tools in one process, and report the median of three rounds."""
    yield {"Job": "", "jaxvec, s": ".3f", "Peer": "", "Peer, s": ".3f", "Ratio": ".1f"}
    vectors = jaxvec.load(context.model_path)
    gensim_vectors = KeyedVectors(vectors.dim)
    gensim_vectors.add_vectors(vectors.words, vectors.matrix)
    text_path, binary_path, static_directory = (
        context.temporary_directory / name for name in ("text", "binary", "static")
    )
    words, texts = (
        vectors.words[:1000],
        context.prepare_corpus("english").read_text("utf-8").splitlines()[:50_000],
    )
    jaxvec.save(vectors, static_directory, "model2vec")
    exported_vectors, model2vec = jaxvec.load(static_directory), StaticModel.from_pretrained(static_directory)
    read_gensim, write_gensim = KeyedVectors.load_word2vec_format, gensim_vectors.save_word2vec_format

    def create_query_loop(tool):
        return lambda: [tool.most_similar(word) for word in words]

    def encode_texts():
        return model2vec.encode(texts, max_length=None)

    jobs = [
        ("Write text", lambda: jaxvec.save(vectors, text_path, "word2vec"), lambda: write_gensim(text_path)),
        ("Read text", lambda: jaxvec.load(text_path), lambda: read_gensim(text_path)),
        (
            "Write binary",
            lambda: jaxvec.save(vectors, binary_path, "word2vec-binary"),
            lambda: write_gensim(binary_path, binary=True),
        ),
        ("Read binary", lambda: jaxvec.load(binary_path), lambda: read_gensim(binary_path, binary=True)),
        ("`most_similar`, 1,000 times", create_query_loop(vectors), create_query_loop(gensim_vectors)),
        ("The same through `neighbors`", lambda: vectors.neighbors(words), create_query_loop(gensim_vectors)),
        (
            "All the analogies",
            lambda: jaxvec.evaluate(vectors, context.analogies_path),
            lambda: gensim_vectors.evaluate_word_analogies(context.analogies_path),
        ),
        ("Embed 50,000 texts", lambda: vectors.embed(texts), encode_texts),
        (
            "The same with the exported folder's tokeniser",
            lambda: exported_vectors.embed(texts),
            encode_texts,
        ),
    ]
    for name, run_jaxvec, run_peer in jobs:
        times = np.array([[time_call(run_jaxvec)[1], time_call(run_peer)[1]] for _ in range(3)])
        (jaxvec_seconds, peer_seconds), ratio = np.median(times, axis=0), np.median(times[:, 1] / times[:, 0])
        yield name, jaxvec_seconds, "model2vec" if run_peer is encode_texts else "gensim", peer_seconds, ratio


def commands(context):
    """Time each command as a separate process, through the CLI and through the Python API."""
    yield {"Command": "", "Seconds": ".2f", "In Python": ".2f", "Peak MB": ",.0f"}
    (directory := context.temporary_directory / "commands").mkdir()
    files = {
        "MODEL": context.model_path,
        "ANALOGIES": context.analogies_path,
        "RAW": context.prepare_corpus("raw"),
        "TINY": context.prepare_corpus("tiny"),
    }
    for name, path in files.items():
        (directory / name).symlink_to(path)
    for command, code in COMMANDS.items():
        seconds, megabytes = measure_process([*JAXVEC_COMMAND, *shlex.split(command)], directory)
        qualified = re.sub(r"(?<![\w.])\w+\(", r"jaxvec.\g<0>", code)  # Importing every name would load JAX.
        yield (
            f"`{command}`",
            seconds,
            measure_process(create_python_command(f"import jaxvec; {qualified}"), directory)[0],
            megabytes,
        )


def smaller_files(context):
    yield {"File": "", "MB": ".1f", "Similarity": ".3f", "Analogy": ".3f"}
    vectors, path = jaxvec.load(context.model_path), context.temporary_directory / "smaller"
    for dtype, dim in ("float32", None), ("float16", None), ("int8", None), ("float32", 50):
        jaxvec.save(vectors, path, dtype=dtype, dim=dim)
        name = f"{dtype}, {dim or vectors.dim} dimensions"
        yield name, path.stat().st_size / 1e6, *context.compute_scores(jaxvec.load(path))


def approximate(context):
    """Compare exact and approximate search. Each synthetic row sums a word, a neighbor and noise."""
    yield {
        "Rows": ",",
        "Exact, s": ".2f",
        "Approximate, s": ".2f",
        "Ratio": ".0f",
        "Recall": ".3f",
        "Building, s": ".0f",
    }
    base_vectors, rng = jaxvec.load(context.model_path), np.random.default_rng(0)
    neighbor_rows, base_rows = (
        base_vectors.neighbors(base_vectors.words, 20)[0],
        rng.integers(len(base_vectors), size=ROW_COUNT),
    )
    matrix = (
        base_vectors.matrix[base_rows]
        + base_vectors.matrix[neighbor_rows[base_rows, rng.integers(20, size=ROW_COUNT)]]
    )
    matrix += matrix.std() / 2 * rng.standard_normal(matrix.shape, np.float32)
    for vectors in base_vectors, jaxvec.WordVectors(range(ROW_COUNT), matrix):
        query_words = [vectors.words[row] for row in rng.integers(len(vectors), size=QUERY_COUNT)]
        _, build_seconds = time_call(vectors.neighbors, query_words[:1], approximate=True)
        (exact_rows, _), exact_seconds = time_call(vectors.neighbors, query_words)
        (approximate_rows, _), approximate_seconds = time_call(
            vectors.neighbors, query_words, approximate=True
        )
        recall = np.mean(
            [np.isin(expected, actual) for expected, actual in zip(exact_rows, approximate_rows, strict=True)]
        )
        yield (
            len(vectors),
            exact_seconds,
            approximate_seconds,
            exact_seconds / approximate_seconds,
            recall,
            build_seconds,
        )
