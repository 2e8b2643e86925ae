"""The threads that help one calling thread. They stay from one step to the next, and leave soon after the last.

A *region* is a list of tasks that may run side by side. A task may open a region of its own, which idle members of the
same team then join, so nesting adds no threads. Callers share nothing, and a team is dropped after a fork or Ctrl-C.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any

from vicinal._runtime.locks import PATIENCE

# Seconds for which an idle helper waits for work.
_LINGER = 0.2


class _Abandoned(Exception):
    """Another thread of the same call has failed or been interrupted."""


class _Place(threading.local):
    team: "Team | None" = None
    region: "Region | None" = None


_here = _Place()


def checkpoint() -> None:
    """Within a task, give up if its call has failed."""
    region = _here.region
    while region:
        if region.failures:
            raise _Abandoned
        region = region.outer


class Region:
    def __init__(self, task: Callable[[Any], object], items: list[Any], threads: int, context: Context) -> None:
        self.task, self.pending, self.threads, self.outer = task, items[::-1], threads, _here.region
        self.failures: list[BaseException] = []
        self.context, self.helpers, self.bell, self.is_dropped = context, 0, SimpleQueue[None](), False

    def run(self) -> None:
        """Do the tasks, with help. The first exception ends the run and is raised here."""
        team = _here.team = _here.team or Team()
        try:
            team.open(self)
            self.work()
            team.finish(self)
        except BaseException as error:
            # After Ctrl-C, helpers stop by themselves; one may be compiling, which takes too long to wait for.
            self.failures.append(error)
            _here.team, self.is_dropped = None, True
            raise
        del self.task, self.context  # A helper may still hold the region, and must not keep the caller's arrays.
        if self.failures:
            raise self.failures[0]

    def work(self) -> None:
        self.context.copy().run(self._take_tasks)

    def _take_tasks(self) -> None:
        before = _here.region
        try:
            _here.region = self
            while self.pending:
                checkpoint()
                try:
                    item = self.pending.pop()
                except IndexError:
                    return
                self.task(item)
        except BaseException as error:
            self.failures.append(error)
            self.pending.clear()
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
        finally:
            _here.region = before

    def outers(self) -> "list[Region]":
        return [self.outer, *self.outer.outers()] if self.outer else []


class Team:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._regions: list[Region] = []
        self._asleep: list[threading.Lock] = []
        self._helpers: list[threading.Thread] = []
        self._busy, self._linger = 1, _LINGER  # The caller counts as busy.

    def open(self, region: Region) -> None:
        with self._lock:
            self._regions.append(region)
            self._wake(min(region.threads - self._busy, len(region.pending) - 1))
        for outer in region.outers():
            outer.bell.put(None)
        self._hire()

    def finish(self, region: Region) -> None:
        """Wait for a region's helpers, and meanwhile help with the regions that they open."""
        while True:
            with self._lock:
                if not region.helpers:
                    self._regions.remove(region)
                    return
                if inner := next((each for each in self._regions if each.pending and region in each.outers()), None):
                    inner.helpers += 1
            if inner:
                self._help(inner, 0)
            elif any(outer.is_dropped for outer in region.outers()):
                raise _Abandoned  # Ctrl-C may have struck a thread that was still counted as helping.
            else:
                with contextlib.suppress(Empty):
                    region.bell.get(timeout=PATIENCE)

    def dismiss(self) -> None:
        with self._lock:
            self._linger, helpers = 0, list(self._helpers)
            self._wake(len(helpers))
        for helper in helpers:
            helper.join()

    def _wake(self, count: int) -> None:
        for _ in range(min(count, len(self._asleep))):
            self._asleep.pop().release()

    def _short_handed(self) -> Region | None:
        """The oldest comes first, since its tasks are the longest."""
        for region in self._regions:
            if region.pending and self._busy < region.threads:
                return region
        return None

    def _hire(self) -> None:
        """Start a helper if all are busy. It does the same in its turn, so that the caller waits for one start only."""
        with self._lock:
            if self._busy <= len(self._helpers) or not self._short_handed():
                return
            self._helpers.append(helper := threading.Thread(target=self._serve, name="vicinal", daemon=True))
        try:
            helper.start()
        except RuntimeError:  # No thread can start, as at interpreter shutdown.
            self._helpers.remove(helper)

    def _serve(self) -> None:
        _here.team, bell, is_tired = self, threading.Lock(), False
        bell.acquire()
        while True:
            with self._lock:
                if is_tired and not bell.acquire(blocking=False) and bell in self._asleep:
                    self._asleep.remove(bell)
                if region := self._short_handed():
                    self._busy, region.helpers = self._busy + 1, region.helpers + 1
                elif is_tired or not self._linger:
                    self._helpers.remove(threading.current_thread())
                    return
                else:
                    self._asleep.append(bell)
            if region:
                self._hire()
                self._help(region, 1)
            is_tired = not region and not bell.acquire(timeout=self._linger)

    def _help(self, region: Region, freed: int) -> None:
        try:
            region.work()
        finally:
            with self._lock:
                self._busy, region.helpers = self._busy - freed, region.helpers - 1
                if not region.helpers:
                    region.bell.put(None)


def _dismiss_own_team() -> None:
    """Python warns of a fork while there are other threads, however idle."""
    if (team := _here.team) and not _here.region:
        _here.team = None
        team.dismiss()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss_own_team, after_in_child=lambda: vars(_here).clear())
