import math

import pytest

from gpu.backends import HAS_EXTRA, IS_INTERPRETED, NumpyGpu, few
from vicinal.search.gpu import card as cards
from vicinal.search.gpu import devices, engine


class Watched:
    """Where queries go. Tests are too small to repay a card, so the costs that would divert them are set aside."""

    def __init__(self, patch, is_real):
        self._patch, self.batches, self.on_cpu = patch, [], []
        self.kind = type(devices.opened("cuda")) if is_real else NumpyGpu
        if not is_real:
            patch.setattr(devices, "_probe", lambda device, process: None)
            patch.setattr(devices, "opened", lambda device: NumpyGpu())
        listed, on_cpu = cards.Card.listed, engine.GpuEngine._on_cpu

        def count_on_card(card, points, *others):
            listing = listed(card, points, *others)
            self.batches += [] if listing is None else [len(points)]
            return listing

        def count_on_cpu(searcher, batch, visit):
            self.on_cpu.append(len(batch.numbers))
            on_cpu(searcher, batch, visit)

        patch.setattr(cards.Card, "listed", count_on_card)
        patch.setattr(engine.GpuEngine, "_on_cpu", count_on_cpu)
        patch.setattr(cards, "_PROBES", few(1, 8))
        self._costs = [
            (engine.GpuEngine, "_pays", lambda *_: True),
            (engine, "_MOST_REACHED", 1),
            (engine, "_NARROW", 0),
            (cards, "_SCANNING", math.inf),
        ]
        self._originals = {name: (owner, getattr(owner, name)) for owner, name, _ in self._costs}
        for owner, name, value in self._costs:
            patch.setattr(owner, name, value)

    def heed(self, name):
        """Put one of the costs back."""
        owner, value = self._originals[name]
        self._patch.setattr(owner, name, value)

    def use(self, coding):
        self._patch.setattr(cards, "_cost", lambda coded, *_: 1 if coded.coding == coding else math.inf)

    def limit_memory(self, n_bytes):
        self._patch.setattr(self.kind, "free_bytes", lambda _: n_bytes)

    def take(self):
        """The queries that the card and the CPU have had since the last call."""
        counts, self.batches, self.on_cpu = (sum(self.batches), sum(self.on_cpu)), [], []
        return counts

    def assert_did_all(self):
        on_card, on_cpu = self.take()
        assert on_card > 0 and on_cpu == 0


@pytest.fixture
def card(monkeypatch):
    """The kernels, if the extra is installed."""
    return Watched(monkeypatch, HAS_EXTRA)


@pytest.fixture
def quick_card(monkeypatch):
    """For searches that are too long for the interpreter: the kernels only on a real card."""
    return Watched(monkeypatch, HAS_EXTRA and not IS_INTERPRETED)


def pytest_terminal_summary(terminalreporter):
    if HAS_EXTRA:
        where = "under Triton's interpreter" if IS_INTERPRETED else f"on {__import__('torch').cuda.get_device_name()}"
        terminalreporter.write_line(f"The GPU kernels ran {where}.")
