"""Spans in Chrome's trace format, plain or in the dialect that HolisticTraceAnalysis reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from lazyjit.profiler.timeline import Span, StepSpan

Json = dict[str, Any]

_HOST, _DEVICE = 1, 0  # process ids: viewers give each a group of tracks
_HTA_EPOCH = 10**10  # HTA narrows its columns to fit, and small timestamps then overflow


def trace(threads: Sequence[tuple[str, list[Span]]], hta: bool) -> Json:
    origin = min((spans[0].start for _, spans in threads if spans), default=0)
    writer = _HtaWriter(origin) if hta else _Writer(origin)
    found = [_title("process_name", _HOST, 0, "lazyjit")]
    for thread, (name, spans) in enumerate(threads, 1):
        found += [_title("thread_name", _HOST, thread, name), *writer.events(thread, spans)]
    return {"distributedInfo": {"rank": 0}, "traceEvents": found}


def _title(what: str, process: int, thread: int, name: str) -> Json:
    return {"ph": "M", "name": what, "pid": process, "tid": thread, "args": {"name": name}}


def _details(span: Span) -> Json:
    details: Json = {"line": f"{span.site[1]}:{span.site[2]}"} if span.site else {}
    if isinstance(span, StepSpan):
        details["operations"] = [site.operation for site, _ in span.summary.shares]
        details["bytes"] = span.summary.traffic
    return details


class _Writer:
    def __init__(self, origin: int) -> None:
        self._origin = origin

    def events(self, thread: int, spans: list[Span]) -> Iterator[Json]:
        for span in spans:
            yield self.slice(span.phase, span.name, thread, span.start, span.end, _details(span))

    def slice(self, kind: str, name: str, thread: int, start: int, end: int, args: Json) -> Json:
        identity = {"ph": "X", "cat": kind, "name": name, "pid": _HOST, "tid": thread}
        return identity | self.times(start - self._origin, end - self._origin) | {"args": args}

    def times(self, start: int, end: int) -> Json:
        return {"ts": start / 1e3, "dur": (end - start) / 1e3}


class _HtaWriter(_Writer):
    """HTA knows only PyTorch's names: an `aten::` operation, a CUDA launch in it, and a kernel.

    It gives a launch one operation, so that is the kernel's costliest. Each thread is a stream.
    """

    def __init__(self, origin: int) -> None:
        super().__init__(origin)
        self._correlations = count(1)

    def events(self, thread: int, spans: list[Span]) -> Iterator[Json]:
        slices = list(self._slices(thread, spans))
        ticks = _whole_microseconds(x["ts"] + k * x["dur"] for x in slices for k in (0, 1))
        for found in slices:
            start, end = ticks[found["ts"]], ticks[found["ts"] + found["dur"]]
            yield found | {"ts": _HTA_EPOCH + start, "dur": max(end - start, 1)}

    def _slices(self, thread: int, spans: list[Span]) -> Iterator[Json]:
        last_launch = self._origin
        for span in spans:
            details = _details(span)
            if isinstance(span, StepSpan):
                # An operation that began before the previous launch would be credited with it.
                issued = min(max(min(span.issued, default=0), last_launch), span.launched)
                last_launch = span.end
                link = {"correlation": next(self._correlations)}
                name = f"aten::{span.site[0] if span.site else 'copy'}"
                yield self.slice("cpu_op", name, thread, issued, span.end, details)
                yield self.slice(
                    "cuda_runtime", "cudaLaunchKernel", thread, span.launched, span.start, link
                )
                link = link | {"stream": thread}
                kernel = self.slice("kernel", span.name, thread, span.start, span.end, link)
                yield kernel | {"pid": _DEVICE}
            elif span.phase != "launching":  # it would cut across the operations
                yield self.slice(
                    "user_annotation", span.name, thread, span.start, span.end, details
                )

    def times(self, start: int, end: int) -> Json:
        return {"ts": start, "dur": end - start}  # in nanoseconds, until all are known


def _whole_microseconds(moments: Iterable[int]) -> dict[int, int]:
    """HTA takes no fractions, and nests slices by their times, so moments must stay in order."""
    ticks, last = {}, -1
    for moment in sorted(set(moments)):
        ticks[moment] = last = max(moment // 1000, last + 1)
    return ticks
