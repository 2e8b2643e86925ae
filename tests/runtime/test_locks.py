"""Waiting for a lock."""

import threading
from unittest import mock

from vicinal._runtime.locks import Lock


def test_a_held_lock_is_awaited_in_short_spells():
    lock, spells, has_waited = Lock(), [], threading.Event()
    inner = lock._lock

    def acquire(timeout):
        spells.append(inner.acquire(timeout=timeout))
        has_waited.set()
        return spells[-1]

    def enter():
        with lock, lock:
            pass

    lock._lock, waiter = mock.Mock(acquire=acquire, release=inner.release), threading.Thread(target=enter)
    with inner:
        waiter.start()
        assert has_waited.wait(60)
    waiter.join()
    assert not spells[0]
    assert spells[-2:] == [True, True]
