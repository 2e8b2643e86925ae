"""What a call would gain from more cores than this machine has.

The call plans its work for many threads, but its tasks run one after another, timed by the CPU clock. The schedule that
they would have had is then simulated. Memory bandwidth, locks and the time to wake a thread are not modelled.
"""

import contextlib
import heapq
import itertools
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from benchmarks import sampler
from vicinal._runtime import threads

THREADS = 16
Call = Callable[[int], object]
"""Takes n_jobs."""


@dataclass
class Region:
    """Tasks that may run side by side. Each is a list of seconds of work and of regions within it."""

    name: str
    threads: int
    tasks: list[list["float | Region"]] = field(default_factory=list)

    @property
    def work(self) -> float:
        return sum(step.work if isinstance(step, Region) else step for task in self.tasks for step in task)

    def elapsed(self, cores: int) -> float:
        """Each free core takes the next task of the oldest region that may have another thread.

        The thread that opened a region waits for its last task.
        """
        order, events, opened, idle, now = itertools.count(), [], [], cores, 0.0
        opened.append(_Open(deque(self.tasks), self.threads, None))
        while True:
            for region in opened:
                while idle and region.waiting and region.running < region.threads:
                    idle, region.running = idle - 1, region.running + 1
                    heapq.heappush(events, (now, next(order), iter(region.waiting.popleft()), region))
            if not events and len(opened) == 1:
                return now
            if not events:  # Every core waits for a region, so the thread that opened an inner one does its tasks.
                idle += 1
                continue
            now, _, steps, region = heapq.heappop(events)
            step = next(steps, None)
            if isinstance(step, Region):
                opened.append(_Open(deque(step.tasks), step.threads, (steps, region)))
                idle += 1
            elif step is not None:
                heapq.heappush(events, (now + step, next(order), steps, region))
            else:
                region.running -= 1
                if region.waiting or not region.caller:
                    idle += 1
                elif region.running:
                    idle, region.is_awaited = idle + region.is_awaited, True
                else:
                    idle += region.is_awaited
                    opened.remove(region)
                    heapq.heappush(events, (now, next(order), *region.caller))


@dataclass(eq=False)
class _Open:
    waiting: deque
    threads: int
    caller: tuple[Iterator, "_Open"] | None
    running: int = 0
    is_awaited: bool = False


class Trace:
    """One run. Times are CPU seconds, and shares are of `work`."""

    def __init__(self, call: Call, by_function: bool = False) -> None:
        self.steps: list[float | Region] = []
        self.gil, self.regions, self.functions = 0.0, 0, Counter[str]()
        self._current = self.steps
        self._clock, self._observed = 0.0, (time.thread_time(), sampler.gil_seconds())
        with (
            _replaced(threads.run, self._run),
            _replaced(threads.run_together, self._run_together),
            sampler.sampling(self._observe if by_function else None),
        ):
            self._clock = time.thread_time()
            call(THREADS)
            self._book()
        self._whole = Region("", 1, [self.steps])
        self.work = self._whole.work

    @property
    def serial(self) -> float:
        return sum(step for step in self.steps if not isinstance(step, Region)) / self.work

    @property
    def imbalance(self) -> float:
        return sum(self.imbalances().values())

    @property
    def under_gil(self) -> float:
        return self.gil / self.work

    def imbalances(self) -> Counter[str]:
        """For each kind of region, the serial share that would cost as much as its idle threads do."""
        shares = Counter[str]()
        for step in self.steps:
            if isinstance(step, Region):
                shares[step.name] += (step.elapsed(THREADS) * THREADS - step.work) / (THREADS - 1) / self.work
        return shares

    def elapsed(self, cores: int) -> float:
        """Time under the GIL counts in full, as if no other work overlapped it."""
        return self._whole.elapsed(cores) + self.gil * (1 - 1 / cores)

    def _book(self) -> None:
        before, self._clock = self._clock, time.thread_time()
        self._current.append(self._clock - before)

    def _run(self, task: Callable[[Any], object], items: Iterable, n_jobs: int | None) -> Region | None:
        items = list(items)
        if len(items) < 2 or (count := threads.thread_count(n_jobs)) < 2:
            for item in items:
                task(item)
            return None
        self._book()
        region, outer, held = Region(_name(sys._getframe(1)), count), self._current, sampler.gil_seconds()
        try:
            for item in items:
                self._current = []
                region.tasks.append(self._current)
                task(item)
                self._book()
        finally:
            self._current = outer
        outer.append(region)
        self.regions += 1
        if outer is self.steps:
            self.gil += sampler.gil_seconds() - held
        return region

    def _run_together(self, task: Callable[[], object], pieces: int, n_jobs: int | None) -> None:
        """The first call finds all the pieces waiting, so they are taken to be equal."""
        if region := self._run(lambda _: task(), range(min(pieces, threads.thread_count(n_jobs))), n_jobs):
            region.tasks = [[region.work / pieces]] * pieces

    def _observe(self, frame: FrameType) -> None:
        if frame.f_code.co_name == "_observe":
            return
        (clock, held), is_serial = self._observed, self._current is self.steps
        # Python looks for signals as a function starts, when the time was spent by its caller.
        name = _name(frame.f_back if frame.f_lasti < 4 else frame)
        if is_serial:
            self.functions[f"{name}, serial"] += time.thread_time() - max(clock, self._clock)
        else:
            self.functions[f"{name}, under the GIL"] += sampler.gil_seconds() - held
        self._observed = time.thread_time(), sampler.gil_seconds()


def _name(frame: FrameType | None) -> str:
    """The innermost of the library's functions, apart from its plumbing."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("vicinal.") and not module.startswith("vicinal._runtime."):
            return f"{module.removeprefix('vicinal.')}:{frame.f_code.co_qualname.replace('.<locals>', '')}"
        frame = frame.f_back
    return "the caller"


@contextlib.contextmanager
def _replaced(function: Callable, substitute: Callable) -> Iterator[None]:
    """In every module that has imported it, or does so meanwhile."""

    def swap(old: Callable, new: Callable) -> None:
        for name, module in list(sys.modules.items()):
            if name.startswith("vicinal.") and vars(module).get(function.__name__) is old:
                setattr(module, function.__name__, new)

    swap(function, substitute)
    try:
        yield
    finally:
        swap(substitute, function)
