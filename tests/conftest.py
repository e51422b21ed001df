import os

import jax
import numpy as np
import pytest
from hypothesis import settings

import jaxvec
from jaxvec.cli import main

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several test processes may share a GPU.
jax.config.update("jax_num_cpu_devices", 8)  # Only JAXVEC_ACCELERATED=1 uses more than the first.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_disable_most_optimizations", True)  # For the fixtures that several tests share.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and every worker must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Commands that the tests start leave the user's cache alone, and the tests share their compiled code."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def optimised_if_slow(request, monkeypatch):
    """The quick tests spend most of their time compiling, so only the slow ones run optimised code."""
    is_quick = not any(map(request.node.get_closest_marker, ["slow", "gpu", "h100"]))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(is_quick))
    jax.config.update("jax_disable_most_optimizations", is_quick)


@pytest.fixture(scope="session")
def draw_topics():
    """Gives lines that each draw on one of two sets of 17 words, but for one word in 25 from the other set.

    A word's first letter names its set.
    """

    def draw(lines):
        random = np.random.default_rng(0)
        words, strays = random.integers(17, size=(lines, 12)), random.random((lines, 12)) < 0.04
        sets = np.array(list("ab"))[(np.arange(lines)[:, None] + strays) % 2]
        return np.char.add(sets, words.astype(str)).tolist()

    return draw


@pytest.fixture(scope="session")
def topics(draw_topics):
    return draw_topics(800)


@pytest.fixture(scope="session")
def pure_topics(topics):
    """Without the strays, so that every other line has only the first set's words."""
    return [[word for word in line if word[0] == "ab"[n % 2]] for n, line in enumerate(topics)]


@pytest.fixture(scope="session")
def separation():
    """The share of each word's 16 nearest neighbours that are of its own set.

    Without negatives, the stray words pull every vector the same way, and yet the neighbours keep their
    order. So a word scores nothing unless its mean cosine with its own set is clearly the higher.
    """

    def share(vectors):
        unit = vectors.matrix / np.linalg.norm(vectors.matrix, axis=1, keepdims=True)
        sets = np.array([word[0] for word in vectors])
        cosines, same = unit @ unit.T, sets[:, None] == sets
        gaps = cosines.mean(axis=1, where=same) - cosines.mean(axis=1, where=~same)
        nearest = np.argsort(-cosines, axis=1)[:, 1:17]
        return np.mean(np.take_along_axis(same, nearest, axis=1) & (gaps[:, None] > 0.2))

    return share


@pytest.fixture(scope="session")
def topics_file(topics, tmp_path_factory):
    path = tmp_path_factory.mktemp("topics") / "topics.txt"
    path.write_text("".join(" ".join(line) + "\n" for line in topics))
    return path


@pytest.fixture(scope="session")
def model(topics):
    return jaxvec.train(topics, jaxvec.SkipGram(dim=8), quiet=True)


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model.save(path)
    return path


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file below `tmp_path`, and return its path."""

    def write(data, name="corpus"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.fixture
def run(capsys):
    """Run the command in this process. Return its exit status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
