"""The few operations whose fastest form depends on the hardware, each behind one signature."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array, lax

from jaxdist.kernels import cpu, gpu, tpu
from jaxdist.messages import unknown

__all__ = ["ALL", "Kernels", "using"]


class Kernels(NamedTuple):
    """One of each. `cpu.py` says what they compute."""

    histogram: Callable[..., Array]
    sum_by_slot: Callable[..., Array]
    running_sum: Callable[..., Array]
    choose: Callable[..., Array]
    map_trees: Callable[..., Array]
    count_below: Callable[..., Array]


ALL = {
    "cpu": Kernels(cpu.histogram, cpu.sum_by_slot, cpu.running_sum, cpu.choose, cpu.map_trees, cpu.count_below),
    "gpu": Kernels(gpu.histogram, gpu.sum_by_slot, gpu.running_sum, cpu.choose, gpu.map_trees, cpu.count_all_at_once),
    "tpu": Kernels(tpu.histogram, tpu.sum_by_slot, cpu.running_sum, tpu.choose, cpu.map_trees, tpu.count_below),
}
_LOWERED_FOR = {"default": "cpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}

selecting = jax.make_user_context(None)  # part of the key under which `jit` keeps a program


@contextmanager
def using(platform: str, **exceptions: str) -> Iterator[None]:
    """Fit and predict with the kernels of `cpu`, `gpu` or `tpu`, on whatever hardware there is.

    Keywords take single kernels from elsewhere, as in `using("gpu", histogram="tpu")`.
    """
    chosen = dict.fromkeys(Kernels._fields, platform) | exceptions
    for name, source in chosen.items():
        if name not in Kernels._fields:
            raise TypeError(unknown("kernel", name, Kernels._fields))
        if source not in ALL:
            raise ValueError(unknown("platform", source, ALL))
    with selecting(Kernels(*(getattr(ALL[source], name) for name, source in chosen.items()))):
        yield


def selected() -> Kernels | None:
    return selecting.value


def suited_to(platform: str) -> AbstractContextManager[None]:
    """For callers that know their device, which spares tracing every platform's kernels. A choice by hand stands."""
    return nullcontext() if selected() else selecting(ALL.get(platform, ALL["cpu"]))


def call(name: str, *arrays: Any, **static: Any) -> Array:
    """Run the selected kernel, or else that of the platform for which the program is compiled."""
    if kernels := selected():
        return getattr(kernels, name)(*arrays, **static)

    def branch(platform: str, *arrays: Any) -> Array:
        with suited_to(platform):
            return call(name, *arrays, **static)

    branches = {platform: partial(branch, platform) for platform in ALL}
    return lax.platform_dependent(*arrays, **{target: branches[own] for target, own in _LOWERED_FOR.items()})
