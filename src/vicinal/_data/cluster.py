"""Running tasks on the caller's Client, or on Dask's local scheduler if there is none. Nothing is started here."""

import concurrent.futures
import contextlib
import contextvars
import functools
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import dask
import distributed
from dask import delayed
from dask.base import get_scheduler
from dask.system import CPU_COUNT

from vicinal._data.rows import allocated
from vicinal._runtime.arrays import even_spans
from vicinal._runtime.locks import Lock
from vicinal._runtime.threads import in_background, run_interruptibly

# Seconds between looks at whether the workers are still there.
_PATIENCE = 0.5
# Times that the same tasks are made anew because a worker was lost.
_ATTEMPTS = 8

# From a shard's number, a delayed function and arguments to the task function(shard, *arguments), where the shard is.
Beside = Callable[..., Any]


def _client() -> Any:
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def threads_by_worker() -> dict[str, int]:
    if (client := _client()) is None:
        return {"local": dask.config.get("num_workers", None) or CPU_COUNT}
    while not (threads := client.nthreads()):
        run_interruptibly(client.submit(int, pure=False).result)  # an adaptive cluster waits for a task
    return dict(sorted(threads.items()))


def check_reachable(array: Any) -> None:
    """Dask's own errors for this speak of missing or lost dependencies."""

    def address(client: Any) -> str | None:
        return getattr(getattr(client, "scheduler", None), "address", None)

    current = address(_client())
    for owner in {future.client for future in distributed.futures_of(array)} - {None}:
        if current is None or address(owner) != current:
            raise RuntimeError(
                "The rows were persisted or scattered by a Dask Client that is closed, or is not the current one. "
                "Make the call within `with client.as_current():`, or fit again."
            )


@contextlib.contextmanager
def _sending_data() -> Iterator[None]:
    """Dask advises scattering data instead of putting it in a graph, but scattered data dies with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def literal(value: Any) -> Any:
    """A value that several tasks take, which is sent once and not hashed."""
    return delayed(value, name=f"vicinal-{uuid.uuid4().hex}", traverse=False)


class Packed:
    """A shard that travels as bytes. Unpickling it lays it out, which only a worker's task should do.

    One that is built on a worker has a digest of its rows. One that is `shared` has none.
    """

    def __init__(self, value: Any, digest: int | None) -> None:
        self._value, self.digest, self._lock = value, digest, Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        value = self._value
        return Packed, (value if isinstance(value, bytes) else cloudpickle.dumps(value), self.digest)

    def __sizeof__(self) -> int:
        """Dask budgets its workers' memory by this."""
        value = self._value
        return 0 if self.digest is None else len(value) if isinstance(value, bytes) else allocated(value)

    def open(self) -> Any:
        with self._lock:
            if isinstance(self._value, bytes):
                self._value = cloudpickle.loads(self._value)
            return self._value


def shared(value: Any) -> Any:
    """A value that every worker is to fetch. Its size is hidden, or else tasks would crowd where it first lands."""
    with _sending_data():
        return literal(Packed(value, None)).persist()


def compute(tasks: Sequence[Any]) -> Sequence[Any]:
    with _sending_data():
        if (client := _client()) is None:
            return dask.compute(*tasks)
        futures = client.compute(list(tasks))
    try:
        return run_interruptibly(functools.partial(client.gather, futures))
    finally:
        for future in futures:
            future.release()


class Placed:
    """Shards that are built once. Each worker gets an equal run of them, and tasks go to the shards."""

    def __init__(self, shards: Sequence[Any]) -> None:
        self._client = client = _client()
        if client is None:
            self._shards = list(dask.persist(*shards))
            return
        workers, self._shards = threads_by_worker(), []
        for worker, run in zip(workers, even_spans(len(shards), len(workers)), strict=False):
            # The preference is loose, so that Dask rebuilds a dead worker's shards elsewhere.
            with _sending_data():
                self._shards += client.compute(shards[run], workers=[worker], allow_other_workers=True)

    def is_current(self) -> bool:
        return self._client is _client() and not (self._client and any(each.cancelled() for each in self._shards))

    def compute(self, task: Callable[[int, Beside], Any], numbers: range) -> list[Any]:
        """The results of some tasks. They are bound to their shards' workers, so they are made anew if one dies."""

        def tasks(beside: Beside) -> list[Any]:
            return [task(number, beside) for number in numbers]

        if self._client is None:
            return list(compute(tasks(lambda at, call, *more: call(self._shards[at], *more))))
        for _ in range(_ATTEMPTS):
            if (results := self._attempt(tasks, self._homes())) is not None:
                return results
        raise RuntimeError(
            f"A Dask worker that held a shard was lost {_ATTEMPTS} times during one search; see their logs"
        )

    def _attempt(self, tasks: Callable[[Beside], list[Any]], homes: list[str]) -> list[Any] | None:
        def beside(at: int, call: Callable[..., Any], *more: Any) -> Any:
            with dask.annotate(workers=[homes[at]], allow_other_workers=False):
                return call(self._shards[at], *more)

        with _sending_data():
            futures = self._client.compute(tasks(beside), optimize_graph=False)
        # A time limit on the fetch itself would cancel a slow download each time.
        fetch = in_background(functools.partial(self._client.gather, futures))
        while not concurrent.futures.wait([fetch], _PATIENCE).done:
            if not self._client.nthreads().keys() >= set(homes):  # what was lost could only be made there
                self._client.cancel(futures)
                return None
        return fetch.result()

    def _homes(self) -> list[str]:
        """Wait until every shard is built, and return where each is."""
        while True:
            if not all(shard.done() for shard in self._shards):  # the context says which Client is current
                run_interruptibly(functools.partial(contextvars.copy_context().run, distributed.wait, self._shards))
            for shard in self._shards:
                if shard.status in ("error", "cancelled"):
                    shard.result()
            holders = self._client.who_has(self._shards)
            if all(holders.get(shard.key) for shard in self._shards):
                return [min(holders[shard.key]) for shard in self._shards]
            time.sleep(_PATIENCE / 10)  # the news of a loss is on its way
