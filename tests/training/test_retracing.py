"""A run traces its loss a fixed number of times, however long it is."""

import pytest

import jaxvec
from jaxvec import functional


def count_loss_traces(corpus, method):
    task, traces = functional.build(corpus, method), []

    def record_trace(rows, batch):
        traces.append(None)
        return task.loss(rows, batch)

    functional.fit(task._replace(loss=record_trace), quiet=True)
    return len(traces)


@pytest.mark.parametrize("settings_class", [jaxvec.SkipGram, jaxvec.GloVe])
@pytest.mark.parametrize("is_accelerated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fit_does_not_retrace_in_later_epochs(settings_class, is_accelerated, topics, monkeypatch):
    monkeypatch.setenv("JAXVEC_ACCELERATED", "1" if is_accelerated else "0")
    methods = (settings_class(dim=8, epochs=epochs, batch_size=64, workers=2) for epochs in (2, 8))
    short_count, long_count = (count_loss_traces(topics, method) for method in methods)
    assert 0 < short_count == long_count <= 6
