"""Telling compilation from running."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax

T = TypeVar("T")


class Span(NamedTuple):
    start: float
    end: float
    thread: int


class Timing(NamedTuple):
    seconds: float
    compile_seconds: float


@contextmanager
def compilations() -> Iterator[list[Span]]:
    """A list that fills with the spans in which JAX traces, lowers or compiles."""
    spans: list[Span] = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            spans.append(Span(start_time, end_time, threading.get_ident()))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        yield spans
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)


def _covered(spans: Iterable[Span], start: float) -> float:
    """The time from `start` on that lies in any of the spans, which may nest."""
    total = 0.0
    for span in sorted(spans):
        total += max(span.end - max(span.start, start), 0)
        start = max(start, span.end)
    return total


def timed(function: Callable[[], T], spans: list[Span]) -> tuple[T, Timing]:
    """Call `function`. If it may have been waiting for another thread to compile, call it again to time it."""
    compiling, me = 0.0, threading.get_ident()
    while True:
        first, start = len(spans), time.time()
        result = function()
        elapsed, recent = time.time() - start, spans[first:]
        own = _covered((span for span in recent if span.thread == me), start)
        compiling += own
        if _covered((span for span in recent if span.thread != me), start) <= (elapsed - own) / 10:
            return result, Timing(elapsed - own, compiling)
