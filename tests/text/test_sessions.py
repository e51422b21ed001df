"""Logs with keys of several columns, gaps and time ranges, and with repeated events."""

from datetime import date, timedelta
from itertools import groupby

import numpy as np
import pandas as pd
import pytest

import jaxvec
from jaxvec import functional
from jaxvec.text import corpus as corpus_module
from jaxvec.text.tables import sessions as sessions_module

MINUTES = [0, 30, 61, 5, 1440, 1500]
LOG = pd.DataFrame(
    {
        "user": list("uuuvvv"),
        "item": ["a", "b b", "c", "a", "d", "e"],
        "time": pd.Timestamp("2027-01-13") + pd.to_timedelta(MINUTES, "min"),
    }
).iloc[::-1]


@pytest.fixture(params=["timestamps", "iso", "day first"])
def log(request, write):
    if request.param == "timestamps":
        return LOG
    date_format = "%d/%m/%Y %H:%M" if request.param == "day first" else None
    return write(LOG.to_csv(index=False, date_format=date_format), "log.csv")


@pytest.mark.parametrize("gap", [1800, "30m", "0.5h", timedelta(minutes=30)], ids=str)
def test_gap_ends_a_session(log, gap):
    sessions = dict(jaxvec.Sessions(log, "item", "user", "time", gap=gap).iterate_named())
    assert sessions == {"u#1": ["a", "b b"], "u#2": ["c"], "v#1": ["a"], "v#2": ["d"], "v#3": ["e"]}


@pytest.mark.parametrize(
    "options", [{"time": "2027-01-14"}, {"time": date(2027, 1, 14)}, {"test_fraction": 0.3}], ids=str
)
def test_split_partitions_the_events_by_time(log, options):
    training, test = jaxvec.Sessions(log, "item", "user", "time").split(**options)
    assert (list(training), list(test)) == ([["a", "b b", "c"], ["a"]], [["d", "e"]])


def test_split_keeps_the_existing_time_range():
    training, test = jaxvec.Sessions(LOG, "item", "user", "time", until="2027-01-13 00:10").split(
        "2027-01-14"
    )
    assert (list(training), list(test)) == ([["a"], ["a"]], [])


def test_numeric_times_require_a_numeric_gap():
    log = LOG.assign(time=MINUTES[::-1])
    assert len(list(jaxvec.Sessions(log, "item", "user", "time", gap=60, until=1500))) == 3
    with pytest.raises(jaxvec.InputError, match="gap must be a number in their unit"):
        list(jaxvec.Sessions(log, "item", "user", "time", gap="30m"))
    with pytest.raises(jaxvec.InputError, match="gap needs the column of the times"):
        jaxvec.Sessions(log, "item", "user", gap=60)


def test_composite_keys_do_not_collide():
    log = pd.DataFrame(
        {"first": ["a|b", "a", "a", "a"], "second": ["c", "b|c", "d", "d"], "item": [1, 2, 3, 4]}
    )
    sessions = dict(jaxvec.Sessions(log, "item", ["first", "second"]).iterate_named())
    assert sessions == {r"a\|b|c": [1], r"a|b\|c": [2], "a|d": [3, 4]}


def test_doc2vec_tags_are_the_session_names(topics, monkeypatch):
    monkeypatch.setattr(sessions_module, "RUN_TOKENS", 1000)  # Some sessions then span two runs.
    log = pd.DataFrame(
        [(f"{line[0][0]}{index:03}", item) for index, line in enumerate(topics) for item in line]
    )
    sessions = jaxvec.Sessions(log, item=1, session=0)
    model = jaxvec.train(sessions, jaxvec.Doc2Vec(dim=8), quiet=True)
    assert model.tags == sorted(set(log[0])) == [name for name, _ in sessions.iterate_named()]
    np.testing.assert_array_equal(model.embed(sessions), model.embed(list(sessions)))
    assert np.mean([tag[0] == "a" for tag, _ in model.documents.most_similar(model.tags[0], topn=50)]) > 0.9


@pytest.fixture(scope="module")
def repeated_topics(topics):
    rng = np.random.default_rng(0)
    return [np.repeat(line, rng.geometric(0.3, len(line))).tolist() for line in topics]


def test_frequent_repeats_are_collapsed(repeated_topics, topics, monkeypatch):
    monkeypatch.setattr(corpus_module, "_SCAN_LENGTH", corpus_module.PASSAGE)
    collapsed = [[item for item, _ in groupby(line)] for line in repeated_topics]

    def describe_corpus(text, **settings):
        data = functional.build(text, jaxvec.CBOW(**settings)).data
        tokens = [data.vocabulary.words[index] if index >= 0 else "" for index in data.read(0, data.length)]
        return (
            tokens,
            dict(zip(*data.vocabulary, strict=True)),
            data.line_lengths.tolist(),
            data.passages.tolist(),
        )

    assert (
        describe_corpus(repeated_topics)
        == describe_corpus(collapsed)
        == describe_corpus(topics, repeats="collapse")
    )
    for text, settings in (repeated_topics, {"repeats": "keep"}), (topics, {}):
        assert sum(describe_corpus(text, **settings)[1].values()) == sum(map(len, text))


@pytest.mark.parametrize("method", [jaxvec.CBOW, jaxvec.GloVe])
def test_model_records_collapsed_repeats_for_held_out_text(method, repeated_topics, topics):
    model = jaxvec.train(repeated_topics, method(dim=8), quiet=True)
    assert model.settings["repeats"] == "collapse"
    assert jaxvec.held_out_loss(model, repeated_topics) == jaxvec.held_out_loss(model, topics)
