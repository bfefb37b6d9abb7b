import logging

import numpy as np

import lazyjit
from lazyjit import events, runtime


def distinct(x):
    return np.unique(x * 2)


def call(**options):
    runtime.clear()
    traced = lazyjit.trace(distinct, backend="numpy", **options)
    traced(np.ones(100_000)), traced(np.ones(100_001))


def test_log_sends_events_to_logging_in_order(caplog):
    call(log=True)
    line = f"test_events.py:{distinct.__code__.co_firstlineno + 1}"
    assert {(record.name, record.levelname) for record in caplog.records} == {("lazyjit", "INFO")}
    messages = iter(caplog.messages)
    for words in (
        (f"sync at {line}", "unique"),
        ("compiled a graph", "first time"),
        (f"fallback: unique at {line}",),
        ("call of distinct", "traced"),
        ("compiled a graph", "was float64[100000], now float64[100001]"),
    ):
        assert any(all(word in message for word in words) for message in messages), words


def test_nothing_is_logged_or_built_when_log_is_off(caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "lazyjit")
    emitted = []
    monkeypatch.setattr(events, "emit", emitted.append)
    call()
    assert emitted == caplog.messages == []


def test_log_goes_to_standard_error_when_logging_has_no_handler(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lazyjit"), "propagate", False)
    with lazyjit.options(log=True):
        events.emit(events.Retraced("100% %s"))
    assert capsys.readouterr().err == "lazyjit: traced again: 100% %s\n"
