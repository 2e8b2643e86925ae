"""The GPU screen's loops. Capitals are pointers to rows, or constants for which Triton compiles each kernel anew."""

# Triton reads annotations as instructions, so only constants have them.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def best_scores(
    Q,
    X,
    bias,
    out,
    pitch,
    D: tl.constexpr,
    TILES: tl.constexpr,
    LOW: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """For BM queries and one run of TILES * BN rows, each of its 8 groups' best q·x − ‖x‖² / 2, between codes."""
    kind: tl.constexpr = out.dtype.element_ty
    run = tl.program_id(1).to(tl.int64)
    m, n, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BK)
    queries = Q + m[:, None] * D + c[None, :]
    X += run * (TILES * BN * D)
    bias += run * (TILES * BN)
    best = tl.full((BM, 8), LOW, kind)
    if D == BK:
        q = tl.load(queries)
    for tile in range(TILES):
        rows = X + (tile * BN + n[None, :]) * D + c[:, None]
        if D == BK:
            scores = tl.dot(q, tl.load(rows), out_dtype=kind)
        else:
            scores = tl.zeros((BM, BN), kind)
            for column in range(0, D, BK):
                scores = tl.dot(tl.load(queries + column), tl.load(rows + column), scores, out_dtype=kind)
        scores += tl.load(bias + tile * BN + n)[None, :]
        best = tl.maximum(best, tl.max(tl.reshape(scores, (BM, BN // 8, 8)), 1))
    tl.store(out + m[:, None].to(tl.int64) * pitch + run * 8 + tl.arange(0, 8)[None, :], best)


@triton.jit
def in_reach(scores, squares, limits, errors, out, pitch, BLOCK: tl.constexpr):
    """Mark the groups whose best code lies within a query's limit and the group's largest error."""
    query, group = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = group < pitch
    score, square = tl.load(scores + query * pitch + group, inside).to(tl.float32), tl.load(squares + query)
    limit = tl.load(limits + query) + tl.load(errors + group, inside)
    rounding = 1e-6 * (square + 2 * tl.abs(score) + limit * limit)
    tl.store(out + query * pitch + group, square - 2 * score <= limit * limit + rounding, inside)


@triton.jit
def _lengths(query, X, rows, wanted, D: tl.constexpr, BK: tl.constexpr, KIND: tl.constexpr):
    """From direct differences, for 16 rows. Those that are not wanted get infinity."""
    c = tl.arange(0, BK)
    total = tl.zeros((16, BK), KIND)
    for column in range(0, D, BK):
        inside = column + c < D
        x = tl.load(X + rows[:, None] * D + column + c[None, :], wanted[:, None] & inside[None, :], 0)
        difference = x.to(KIND) - tl.load(query + column + c, inside, 0).to(KIND)[None, :]
        total += difference * difference
    return tl.where(wanted, tl.sqrt(tl.sum(total, 1).to(tl.float32)), float("inf"))


@triton.jit
def measure(
    Q,
    X,
    Q_codes,
    X_codes,
    errors,
    limits,
    queries,
    groups,
    out,
    size,
    shrink,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    GROUP: tl.constexpr,
    BK: tl.constexpr,
    KIND: tl.constexpr,
):
    """For 16 rows of a (query, group) pair, the float32 lengths of those that their codes cannot rule out."""
    pair, member = tl.program_id(0).to(tl.int64), tl.program_id(1) * 16 + tl.arange(0, 16)
    query, group = tl.load(queries + pair), tl.load(groups + pair)
    rows = (group // 8 * GROUP + member) * 8 + group % 8
    rough = _lengths(Q_codes + query * PADDED, X_codes, rows, rows < size, PADDED, BK, KIND) * shrink
    near = (rough <= tl.load(limits + pair) + tl.load(errors + rows)) & (rows < size)
    lengths = tl.full((16,), float("inf"), tl.float32)
    if tl.max(near.to(tl.int32)) > 0:
        lengths = _lengths(Q + query * D, X, rows, near, D, BK, tl.float32)
    tl.store(out + pair * GROUP + member, lengths)
