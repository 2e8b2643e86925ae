"""An exact Euclidean screen on a GPU: NumPy points in, NumPy (query, row) pairs out.

1. `best_scores` multiplies codes (8-bit or float16) on the tensor cores, and keeps one number for each query and group
   of rows: the best score. No distance matrix is written, and there is no candidate buffer to overflow.
2. The best rows of the k best groups are measured from float32 differences. That gives a reach for the k nearest.
3. `in_reach` marks the groups that the codes cannot rule out, by ‖q − x‖ ≥ ‖q̂ − x̂‖ − ‖q − q̂‖ − ‖x − x̂‖.
4. `measure` applies the same bound to their rows, and measures those that pass. The rows within reach, a few more
   than k, go to the float64 distance on the host.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from vicinal._runtime.arrays import Array, round_up, spans
from vicinal.search.gpu import kernels
from vicinal.search.gpu.tiling import LANES, Coding, padded_width

# The score of a slot that holds no row.
_NOTHING = {torch.int8: -(1 << 30), torch.float16: -1e37}
# Pairs that come to the host at a time.
_DOWNLOAD = 1 << 20
# The bytes that Triton's interpreter is taken to have.
_INTERPRETER_MEMORY = 1 << 32
# Whether Triton fuses products with sums by default depends on its version, and some versions warn unless told.
_FUSED = {"enable_fp_fusion": True}


class Gpu:
    """One card, or under TRITON_INTERPRET=1 the host in its place."""

    def __init__(self, name: str) -> None:
        self.device = torch.device("cpu" if triton.knobs.runtime.interpret else name)
        if self.device.type == "cuda" and self.device.index is None:  # other threads have another current card
            self.device = torch.device("cuda", torch.cuda.current_device())

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """All work on the card happens within this. Running out of its memory raises a MemoryError."""
        try:
            if self.device.type == "cpu":
                yield
                return
            with torch.cuda.device(self.device):  # Triton launches on the current card, wherever its tensors lie
                yield
                torch.cuda.current_stream().synchronize()  # the next thread may have another stream
        except RuntimeError as error:
            # Starting CUDA and loading a kernel take memory too, and only their messages tell when there is none.
            if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
                raise MemoryError(str(error)) from None
            raise

    def free_bytes(self) -> int:
        if self.device.type == "cpu":
            return _INTERPRETER_MEMORY
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def uploaded(self, pieces: Iterable[tuple[slice, Array]], shape: tuple[int, int]) -> Tensor:
        points = torch.empty(shape, dtype=torch.float32, device=self.device)
        for span, piece in pieces:
            points[span] = torch.tensor(piece, device=self.device)
        return points

    def screen(self, points: Tensor, coding: Coding, group: int, room: int) -> "Screen":
        return Screen(points, coding, group, room)


class _Coded(NamedTuple):
    points: Tensor
    codes: Tensor  # in steps, and padded with zeros
    squares: Tensor  # the codes' squared lengths, lowered by what the products can err
    errors: Tensor  # how far each code is from its point, in steps


class Screen:
    """`points` are float32, centred, and scaled so that their squares neither overflow nor underflow.

    Its workspace holds about `room` scores.
    """

    groups_measured = 0.0  # by an average query of the last batch

    def __init__(self, points: Tensor, coding: Coding, group: int, room: int) -> None:
        (self.size, self.width), self.group, self.room, as_bytes = points.shape, group, room, coding.itemsize == 1
        self.coding, self.kind = coding, torch.int8 if as_bytes else torch.float16
        self.padded = padded_width(self.width)
        # Queries, rows and columns of a tile; warps; stages. All fit the 99 kB of shared memory of smaller cards.
        self.tile = (128, 128, min(self.padded, 128), 4, 3) if as_bytes else (128, 64, self.padded, 4, 4)
        if self.padded > 128 and not as_bytes:
            self.tile = (128, 128, 64, 4, 3)
        low, high = points.aminmax()
        self.step = max(-float(low), float(high), 1e-30) / coding.peak
        # The relative error of float32 sums, allowing for tensor cores that truncate.
        self.tolerance = (self.padded + 16) * 2.0**-22
        self.rows = self._encode(points, LANES * group)
        self.bias = -(self.rows.squares / 2).floor().int() if as_bytes else -(self.rows.squares / 2).float()
        self.bias[self.size :] = _NOTHING[self.kind]
        self.errors = self.rows.errors.view(-1, group, LANES).amax(1).flatten()

    def batch_size(self, k: int) -> int:
        return max(1, min(16384, self.room // len(self.errors), self.room // 4 // (k * self.group + 1)) // 128) * 128

    def pairs(self, points: Array, k: int, margins: Array) -> Iterator[tuple[Array, Array]]:
        """Yield (query, row) arrays with every row within the query's k-th length plus its margin, ties included.

        With k = 0 the margins are radii. Pairs come sorted by query; one query's may span several yields.
        """
        device, margins = self.bias.device, margins.astype(np.float32)
        for batch in spans(len(points), self.batch_size(k)):
            queries = self._encode(torch.tensor(points[batch], device=device), 128)
            scores, reach = self._scores(queries), torch.tensor(margins[batch], device=device)
            reach = (reach + self._first_reach(queries, scores, k) if k else reach) * (1 + 2 * self.tolerance)
            limits = reach / self.step + queries.errors[: len(scores)]
            found = self._marks(queries, scores, limits).nonzero()
            self.groups_measured = len(found) / len(scores)
            del scores
            for part in spans(len(found), max(1, self.room // 4 // self.group)):
                owners, groups = found[part].T.contiguous()
                lengths = self._measured(queries, owners, groups, limits[owners])
                pair, member = (lengths <= reach[owners, None].clamp(max=3e38)).nonzero().T
                rows = (groups[pair] // LANES * self.group + member) * LANES + groups[pair] % LANES
                owners, rows = (owners[pair] + batch.start).int(), rows.int()
                for piece in spans(len(rows), _DOWNLOAD):
                    yield owners[piece].cpu().numpy(), rows[piece].cpu().numpy()

    def _encode(self, points: Tensor, multiple: int) -> _Coded:
        slots, limit = round_up(len(points), multiple), self.coding.limit
        codes = points.new_zeros((slots, self.padded), dtype=self.kind)
        squares, errors = points.new_zeros(slots, dtype=torch.float64), points.new_zeros(slots)
        for at in spans(len(points), max(1, self.room // 16 // self.width)):
            true = points[at].double() / self.step
            code = (true.round() if self.kind == torch.int8 else true).clamp(-limit, limit).to(self.kind)
            codes[at, : self.width] = code
            squares[at], errors[at] = code.double().square().sum(1), (true - code).norm(dim=1) * (1 + 1e-6) + 1e-9
        return _Coded(points, codes, squares if self.kind == torch.int8 else squares * (1 - 2 * self.tolerance), errors)

    def _scores(self, queries: _Coded) -> Tensor:
        BM, BN, BK, warps, stages = self.tile
        out = self.bias.new_empty((len(queries.codes), len(self.errors)))
        constants = self.padded, LANES * self.group // BN, _NOTHING[self.kind], BM, BN, BK
        options = {"num_warps": warps, "num_stages": stages, **_FUSED}
        kernels.best_scores[len(out) // BM, len(self.errors) // LANES](
            queries.codes, self.rows.codes, self.bias, out, out.shape[1], *constants, **options
        )
        return out[: len(queries.points)]

    def _marks(self, queries: _Coded, scores: Tensor, limits: Tensor) -> Tensor:
        marks = torch.empty_like(scores, dtype=torch.bool)
        kernels.in_reach[len(scores), triton.cdiv(scores.shape[1], 2048)](
            scores, queries.squares.float(), limits, self.errors, marks, scores.shape[1], 2048, **_FUSED
        )
        return marks

    def _measured(self, queries: _Coded, owners: Tensor, groups: Tensor, limits: Tensor) -> Tensor:
        """For each (query, group), its rows' lengths; infinity where a code lies beyond the limit and its error."""
        out, sums = (
            queries.points.new_empty((len(groups), self.group)),
            tl.int32 if self.kind == torch.int8 else tl.float32,
        )
        coded = queries.points, self.rows.points, queries.codes, self.rows.codes, self.rows.errors
        constants = self.width, self.padded, self.group, min(128, self.padded), sums
        kernels.measure[len(groups), self.group // 16](
            *coded, limits, owners, groups, out, self.size, 1 - self.tolerance, *constants, num_warps=1, **_FUSED
        )
        return out

    def _first_reach(self, queries: _Coded, scores: Tensor, k: int) -> Tensor:
        """A length within which k rows certainly lie. Choosing among strided maxima is far quicker than topk on all."""
        count, groups = scores.shape
        columns = min(groups, max(512, 32 * k))
        best, where = scores[:, : groups // columns * columns].unflatten(1, (-1, columns)).max(1)
        best, top = best.topk(min(k, columns), sorted=False)
        owners = torch.arange(count, device=top.device).repeat_interleave(top.shape[1])
        # Only a guess: with too few rows inside it the reach is infinite, and the answer is still right.
        squares, least = queries.squares[:count], best.amin(1).double()
        limits = (squares - 2 * least + 2 + 8 * self.tolerance * (squares + least.abs())).clamp(min=0).sqrt().float()
        limits = limits if 2 * k <= groups else limits + torch.inf
        lengths = self._measured(queries, owners, (where.gather(1, top) * columns + top).flatten(), limits[owners])
        return lengths.view(count, -1).topk(k, largest=False, sorted=False).values.amax(1)
