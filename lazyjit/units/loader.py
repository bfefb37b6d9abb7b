"""Loads batches ahead of their use, on a thread."""

from __future__ import annotations

import contextvars
import operator
import queue
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, Generic, TypeVar

from lazyjit import settings
from lazyjit.units.staging import stage

Batch = TypeVar("Batch")

# A load cannot be interrupted, and may block for good: leaving waits no longer than this for it.
PATIENCE_S = 1.0


def prefetch(iterable: Iterable[Batch], depth: int = 1) -> Generator[Batch, None, None]:
    """The items of `iterable`, loaded up to `depth` ahead on a thread.

    Memory-mapped arrays are read in, and under the CUDA backend arrays are uploaded. An exception
    of the loader is raised at its item's turn. Leaving the loop stops the thread.
    """
    depth, backend = checked_count("depth", depth, least=1), settings.current().backend
    staged = (stage(batch, backend) for batch in iterable)

    def batches() -> Generator[Batch, None, None]:
        with closing(Loader(staged, depth)) as loader:
            yield from loader

    return batches()


def checked_count(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


class Loader(Generic[Batch]):
    """An iterator whose thread stays at most `depth` batches ahead, the one loading included."""

    def __init__(self, source: Iterator[Batch], depth: int) -> None:
        self._room = threading.Semaphore(depth)
        self._loaded: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._next: tuple[Any, BaseException | None] | None = None
        self._closed = False
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,  # with-blocks of options reach the loader
            args=(self._load, source),
            name="lazyjit-prefetch",
            daemon=True,
        )
        self._thread.start()

    def _load(self, source: Iterator[Batch]) -> None:
        try:
            while self._room.acquire() and not self._closed:
                self._loaded.put((next(source), None))
        except BaseException as error:  # StopIteration too
            self._loaded.put((None, error))

    def _peek(self) -> tuple[Any, BaseException | None]:
        if self._next is None:
            self._next = self._loaded.get()
        return self._next

    def at_end(self) -> bool:
        """Whether the source has no more batches. Waits for the next load to find out."""
        if self._closed and self._next is None:
            return False
        return isinstance(self._peek()[1], StopIteration)

    def __iter__(self) -> Loader[Batch]:
        return self

    def __next__(self) -> Batch:
        batch: Batch
        batch, error = self._peek()
        if error is not None:
            raise error
        self._next = None
        self._room.release()
        return batch

    def close(self) -> None:
        self._closed = True
        self._room.release()
        if not sys.is_finalizing() and threading.current_thread() is not self._thread:
            self._thread.join(PATIENCE_S)
