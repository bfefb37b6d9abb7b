"""Units: a traced step, run over prefetched batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from lazyjit import metrics, settings
from lazyjit.tracing import trace
from lazyjit.units.loader import Loader, checked_count
from lazyjit.units.staging import stage

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

State = TypeVar("State")
Returned = TypeVar("Returned")

_WAIT_TIME = metrics.metric("DataWaitTime", "ns")


class _Unit:
    """What fitting and predicting share.

    `dtype` is the float type that a batch's float arrays are cast to, and `depth` how many batches
    load ahead. After each step, each of `callbacks` is called with the unit and the step's result.
    `progress` shows a bar. Any other keyword is an option, as for `lazyjit.trace`.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        *,
        dtype: DTypeLike | None = None,
        depth: int = 1,
        callbacks: Iterable[Callable[[Any, Any], object]] = (),
        progress: bool = False,
        **options: Any,
    ) -> None:
        self._options = settings.checked(options)
        self.step = trace(**options)(step)
        self._dtype = None if dtype is None else np.dtype(dtype)
        if self._dtype is not None and self._dtype.kind != "f":
            raise TypeError(f"dtype must be a float type, not {self._dtype}")
        self._depth = checked_count("depth", depth, least=1)
        self._callbacks = tuple(callbacks)
        for callback in self._callbacks:
            if not callable(callback):
                raise TypeError(f"a callback must be callable, not {callback!r}")
        self._progress = progress
        self._loader: Loader[Any] | None = None
        self.steps = 0  # finished so far
        self.data_wait = 0.0  # seconds spent waiting for batches

    @property
    def is_last_batch(self) -> bool:
        """Whether the current batch ends its pass. Asking waits until the next one has loaded."""
        return self._loader is not None and self._waiting(self._loader.at_end)

    def _waiting(self, wait: Callable[[], Returned]) -> Returned:
        start = time.perf_counter_ns()
        result = wait()
        waited = time.perf_counter_ns() - start
        self.data_wait += waited / 1e9
        _WAIT_TIME.add(waited)
        return result

    def _pass_over(self, batches: Iterable[Any], label: str) -> Generator[Any, None, None]:
        from tqdm.auto import tqdm  # too slow an import for `import lazyjit`

        backend = self._options.get("backend", settings.current().backend)
        end = object()
        total = len(batches) if self._progress and isinstance(batches, Sized) else None
        staged = (stage(batch, backend, self._dtype) for batch in batches)
        self._loader = loader = Loader(staged, self._depth)
        with closing(loader), tqdm(None, label, total, disable=not self._progress) as bar:
            while (batch := self._waiting(lambda: next(loader, end))) is not end:
                yield batch
                bar.update()

    def _end_step(self, result: Any) -> None:
        self.steps += 1
        for callback in self._callbacks:
            callback(self, result)


class AutoPredictUnit(_Unit, Generic[Returned]):
    """Applies a traced `fn(batch)` to each batch.

    Takes `dtype`, `depth`, `callbacks`, `progress` and any option as keywords.
    """

    def __init__(self, fn: Callable[[Any], Returned], **keywords: Any) -> None:
        super().__init__(fn, **keywords)

    def predict(self, batches: Iterable[Any]) -> Generator[Returned, None, None]:
        """Yield the result for each batch, in order."""
        with closing(self._pass_over(batches, "predict")) as loaded:
            for batch in loaded:
                result = self.step(batch)
                self._end_step(result)
                yield result


class AutoUnit(_Unit, Generic[State]):
    """Carries state through a traced `state = step(state, batch)`.

    Takes `dtype`, `depth`, `callbacks`, `progress` and any option as keywords.
    """

    def __init__(self, step: Callable[[State, Any], State], state: State, **keywords: Any) -> None:
        super().__init__(step, **keywords)
        self.state = state  # after the last finished step, even if a later one failed
        self.epochs = 0  # finished so far

    def fit(self, batches: Iterable[Any], epochs: int = 1) -> State:
        """Pass over `batches` `epochs` times, going on from `self.state`, and return the state."""
        if checked_count("epochs", epochs, least=0) > 1 and isinstance(batches, Iterator):
            raise _one_shot(batches, epochs)
        first_step = self.steps
        for epoch in range(epochs):
            before = self.steps
            with closing(self._pass_over(batches, f"epoch {epoch + 1}/{epochs}")) as loaded:
                for batch in loaded:
                    self._advance(batch)
            if self.steps == before > first_step:
                raise _one_shot(batches, epochs)
            self.epochs += 1
        return self.state

    def _advance(self, batch: Any) -> None:
        state = self.step(self.state, batch)
        if state is None and self.state is not None:
            raise TypeError("the step returned None: it must return the state, even if in place")
        self.state = state
        self._end_step(state)


def _one_shot(batches: Iterable[Any], epochs: int) -> ValueError:
    return ValueError(
        f"epochs={epochs} needs batches that can be iterated again, but this "
        f"{type(batches).__name__} is a one-shot iterator: pass a list, or an object whose "
        "__iter__ starts afresh"
    )
