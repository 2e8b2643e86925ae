"""Letting Ctrl-C through a long call into another library."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def run_interruptibly(function: Callable[[], Result]) -> Result:
    """Wait for a function that releases the GIL. After Ctrl-C it runs on unheeded, and does not hold up the exit."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="vicinal", daemon=True).start()
    return future.result()
