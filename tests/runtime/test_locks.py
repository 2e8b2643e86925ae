"""Waiting for a lock."""

import threading

from vicinal._runtime.locks import Lock


def test_a_held_lock_is_awaited_in_short_spells():
    spells, has_waited = [], threading.Event()

    class Watched(Lock):
        def acquire(self, timeout):
            spells.append(super().acquire(timeout=timeout))
            if not spells[-1]:
                has_waited.set()
            return spells[-1]

    def enter():
        with lock, lock:
            pass

    lock, waiter = Watched(), threading.Thread(target=enter)
    with lock:
        waiter.start()
        assert has_waited.wait(60)
    waiter.join()
    assert spells[:2] == [True, False]
    assert spells[-2:] == [True, True]
