"""Agreeing on small host values with the other processes of a fit. All must make the same calls in the same order."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from numpy.typing import NDArray

T = TypeVar("T")

_MESSAGE_BYTES = 1024  # most values fit in this, and take one exchange


class OtherProcessError(RuntimeError):
    """Another process of the fit met an error."""


class _Failure(NamedTuple):
    message: str


@dataclass(frozen=True)
class Cluster:
    """This process alone, or all that `jax.distributed` has joined."""

    joined: bool = False

    @property
    def rank(self) -> int:
        return jax.process_index() if self.joined else 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        if not self.joined:
            return [value]
        values = _exchange(value)
        for rank, each in enumerate(values):
            if isinstance(each, _Failure):
                raise OtherProcessError(f"Process {rank} failed with {each.message}")
        return values

    def sum(self, value: Any) -> Any:
        return sum(self.gather(value))

    def concatenate(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(self.gather(array)) if self.joined else array

    def span(self, count: int) -> tuple[slice, int]:
        """Where this process's `count` items lie among those of all, and how many there are."""
        counts = self.gather(count)
        first = sum(counts[: self.rank])
        return slice(first, first + count), sum(counts)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error here answers the others' next `gather`, so that they raise too, and none waits for ever."""
        try:
            yield
        except (OtherProcessError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:
            if self.joined:
                _exchange(_Failure(f"{type(error).__name__}: {error}"))
            raise
        self.gather(None)


def _exchange(value: Any) -> list[Any]:
    """The processes run one program and trust each other, as `jax.distributed` requires, so pickle will do."""
    message, size = pickle.dumps(value), _MESSAGE_BYTES
    while True:
        framed = (len(message).to_bytes(8) + message)[:size].ljust(size)
        received = [row.tobytes() for row in process_allgather(np.frombuffer(framed, np.uint8))]
        needed = 8 + max(int.from_bytes(each[:8]) for each in received)
        if needed <= size:
            return [pickle.loads(each[8:]) for each in received]
        size = 2 ** needed.bit_length()  # one of few, since each is compiled
