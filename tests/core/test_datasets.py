import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import jaxvec
from jaxvec.core.datasets import DATASETS

PAIRS = b"a1 a2 9\na1 b2 1\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve `wordsim353` on loopback."""
    (tmp_path / "pairs.txt").write_bytes(PAIRS)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    url = f"http://127.0.0.1:{server.server_port}/pairs.txt"
    monkeypatch.setitem(DATASETS, "wordsim353", (url, hashlib.sha256(PAIRS).hexdigest()))
    monkeypatch.setenv("JAXVEC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_dataset_downloads_once_and_loads_as_test_set_or_corpus(server, model, tmp_path):
    assert jaxvec.evaluate(model.vectors, "wordsim353").answered == 2
    (tmp_path / "pairs.txt").unlink()
    assert jaxvec.cooccur(["wordsim353"], jaxvec.Counting(min_count=1), quiet=True).words[0] == "a1"


def test_dataset_discards_download_with_wrong_checksum(server, tmp_path):
    (tmp_path / "pairs.txt").write_bytes(b"changed")
    with pytest.raises(jaxvec.InputError, match="checksum"):
        jaxvec.dataset("wordsim353")
    assert not list((tmp_path / "cache").iterdir())


def test_dataset_download_error_reports_cache_path(server, run, model_file, tmp_path):
    server.shutdown()
    server.server_close()
    assert f"save it as {tmp_path / 'cache' / 'pairs.txt'}" in run("evaluate", model_file, "wordsim353")[2]
    (tmp_path / "cache" / "pairs.txt").write_bytes(PAIRS)
    assert "2 of 2" in run("evaluate", model_file, "wordsim353")[1]
