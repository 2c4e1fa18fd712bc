"""Timing a call in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class Timing(NamedTuple):
    cold: float  # seconds for the first call
    warm: float  # the median of the later ones
    cores: float  # that were busy, on average
    peak: float  # MB beyond what the process held before


def apart(function: Callable[..., T], *arguments: Any) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024 / 1e6


def peak_from_now() -> Callable[[], float]:
    """A function that gives the most MB that this process has held since, beyond what it holds now. It needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    return lambda: _megabytes("VmHWM") - before


def timed(call: Callable[[], T], seconds: float, compiles: bool = True) -> tuple[Timing, T]:
    """Repeat the call for about so many `seconds`. One that `compiles` nothing and takes longer runs only once."""
    peak, runs = peak_from_now(), []
    while len(runs) < 1 + compiles or (sum(wall for wall, _ in runs[compiles:]) < seconds and len(runs) < 200):
        started, used = time.perf_counter(), time.process_time()
        result = call()
        runs.append((time.perf_counter() - started, time.process_time() - used))
    wall, busy = np.median(runs[1:] or runs, axis=0)
    return Timing(runs[0][0], wall, busy / wall, peak()), result
