"""The Triton kernels: attention over slot-indexed rings, and the product with low-bit weights.

`gpu.py` launches them and gives the layouts. With NARROW, products take bfloat16 operands; sums are always float32.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _product(left: tensor, right: tensor, NARROW: constexpr) -> tensor:
    if NARROW:
        result = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16))
    else:
        result = tl.dot(left.to(tl.float32), right.to(tl.float32), input_precision="ieee")
    return result


@triton.jit
def _ring_index(position: tensor, sinks: tensor, CAPACITY: constexpr) -> tensor:
    return tl.where(position < sinks, position, sinks + (position - sinks) % (CAPACITY - sinks))


@triton.jit
def store(
    x: tensor,
    rotation: tensor,
    ring: tensor,
    scales: tensor,
    table: tensor,
    owners: tensor,
    positions: tensor,
    X_STRIDE: constexpr,
    SLOT_STRIDE: constexpr,
    CAPACITY: constexpr,
    VECTOR: constexpr,
    DIM: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    ROTATES: constexpr,
    INT8: constexpr,
) -> None:
    """One head of one row: a query is rotated in place, a key is rotated and stored, and a value is stored."""
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    half = tl.arange(0, DIM // 2)
    source = x + row * X_STRIDE + head * DIM + half
    low, high = tl.load(source), tl.load(source + DIM // 2)
    if ROTATES:
        turns = head < HEADS + KV_HEADS
        cos = tl.where(turns, tl.load(rotation + row * DIM + half), 1.0)
        sin = tl.where(turns, tl.load(rotation + row * DIM + DIM // 2 + half), 0.0)
        low, high = low * cos - high * sin, high * cos + low * sin
    if head < HEADS:
        tl.store(source, low)
        tl.store(source + DIM // 2, high)
    else:
        span = table + 5 * tl.load(owners + row)
        index = _ring_index(tl.load(positions + row), tl.load(span + 3), CAPACITY)
        at = tl.load(span) * SLOT_STRIDE + ((head - HEADS) * CAPACITY + index) * VECTOR
        if INT8:
            peak = tl.max(tl.maximum(tl.abs(low), tl.abs(high)), 0)
            # Integers cannot hold NaN, so the scale carries it.
            tl.store(scales + (at + DIM) // 4, peak / 127 + tl.sum((low + high) * 0.0, 0))
            inverse = 127 / tl.maximum(peak, 1e-30)
            low, high = tl.floor(low * inverse + 0.5), tl.floor(high * inverse + 0.5)
        tl.store(ring + at + half, low.to(ring.dtype.element_ty))
        tl.store(ring + at + DIM // 2 + half, high.to(ring.dtype.element_ty))


@triton.jit
def _attend_keys(
    top: tensor,
    weight: tensor,
    total: tensor,
    queries: tensor,
    first_keys: tensor,
    end_keys: tensor,
    start: tensor,
    stop: tensor,
    ring: tensor,
    scales: tensor,
    keys_at: tensor,
    sinks: tensor,
    MERGED: constexpr,
    VALUES_AFTER: constexpr,
    CAPACITY: constexpr,
    VECTOR: constexpr,
    DIM: constexpr,
    INT8: constexpr,
    NARROW: constexpr,
    KEYS: constexpr,
) -> "tuple[tensor, tensor, tensor]":
    """Carries a running softmax over the positions [start, stop). Each query sees its own [first_key, end_key)."""
    dims = tl.arange(0, DIM)
    # Positions are counted from `start`, so that the loop needs only 32 bits and no division.
    count, first_index = (stop - start).to(tl.int32), _ring_index(start, sinks, CAPACITY).to(tl.int32)
    lows, highs = (first_keys - start).to(tl.int32), (end_keys - start).to(tl.int32)
    rolling = (CAPACITY - sinks).to(tl.int32)
    for first in range(0, count, KEYS):
        number = first + tl.arange(0, KEYS)
        written = number < count  # the rest of the ring may hold anything, NaN included
        index = tl.where(first_index + number < CAPACITY, first_index + number, first_index + number - rolling)
        at = keys_at + index * VECTOR
        keys = tl.load(ring + at[:, None] + dims[None, :], written[:, None], other=0)
        values = tl.load(ring + VALUES_AFTER + at[:, None] + dims[None, :], written[:, None], other=0)
        scores = _product(queries, tl.trans(keys.to(tl.float32)), NARROW)
        if INT8:
            scores *= tl.load(scales + (at + DIM) // 4, written, other=0)[None, :]
        if MERGED:  # there is no window, so these are all the span's keys
            unmerged = tl.maximum(count - MERGED, 0)
            gain = tl.log((CAPACITY - unmerged).to(tl.float32) / (count - unmerged).to(tl.float32))
            scores += tl.where(number >= unmerged, gain, 0.0)[None, :]
        seen = written[None, :] & (number[None, :] >= lows[:, None]) & (number[None, :] < highs[:, None])
        scores = tl.where(seen, scores, float("-inf"))
        highest = tl.maximum(top, tl.max(scores, 1))
        fade, shares = tl.exp(top - highest), tl.exp(scores - highest[:, None])
        top, weight = highest, weight * fade + tl.sum(shares, 1)
        if INT8:
            shares *= tl.load(scales + (VALUES_AFTER + at + DIM) // 4, written, other=0)[None, :]
        total = total * fade[:, None] + _product(shares, values.to(tl.float32), NARROW)
    return top, weight, total


@triton.jit
def attend(
    x: tensor,
    rotation: tensor,
    ring: tensor,
    scales: tensor,
    table: tensor,
    last_rows: tensor,
    out: tensor,
    X_STRIDE: constexpr,
    SLOT_STRIDE: constexpr,
    CAPACITY: constexpr,
    VECTOR: constexpr,
    DIM: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    ROTATES: constexpr,
    INT8: constexpr,
    WINDOW: constexpr,
    MERGED: constexpr,
    NARROW: constexpr,
    QUERIES: constexpr,
    KEYS: constexpr,
) -> None:
    """A block of the queries that one span has for one head of keys, numbered row * group + head in the group."""
    GROUP: constexpr = HEADS // KV_HEADS
    block, kv_head, span = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    slot, count = tl.load(table + 5 * span), tl.load(table + 5 * span + 1)
    end, sinks = tl.load(table + 5 * span + 2), tl.load(table + 5 * span + 3)
    if block * QUERIES < count * GROUP:
        wanted = block * QUERIES + tl.arange(0, QUERIES)
        number = tl.minimum(wanted, count * GROUP - 1)  # spare lanes repeat the last query
        rows = tl.load(last_rows + span) + 1 - count + number // GROUP
        dims = tl.arange(0, DIM)[None, :]
        columns = ((kv_head * GROUP + number % GROUP) * DIM)[:, None]
        queries = tl.load(x + rows[:, None] * X_STRIDE + columns + dims) * DIM**-0.5
        if WINDOW:
            end_keys = end - count + number // GROUP + 1
            first_keys = tl.maximum(end_keys - WINDOW, 0) + sinks
        else:
            end_keys, first_keys = end + 0 * number, 0 * number
        turned = queries
        if ROTATES:
            partners = tl.load(x + rows[:, None] * X_STRIDE + columns + (dims + DIM // 2) % DIM) * DIM**-0.5
            cosines = rotation + rows[:, None] * DIM + dims % (DIM // 2)
            turned = queries * tl.load(cosines) + tl.where(dims < DIM // 2, -partners, partners) * tl.load(
                cosines + DIM // 2
            )
        top, weight = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
        total = tl.zeros([QUERIES, DIM], tl.float32)
        keys_at, stop = slot * SLOT_STRIDE + kv_head * (CAPACITY * VECTOR), tl.max(end_keys, 0)
        for part in tl.static_range(2):  # the sinks' keys, and then those that roll
            if part == 0:
                own, lows, start, until = turned, 0 * first_keys, 0 * stop, tl.minimum(sinks, stop)
            else:
                own, lows, start, until = queries, first_keys, tl.min(first_keys, 0), stop
            top, weight, total = _attend_keys(
                top, weight, total, own, lows, end_keys, start, until, ring, scales, keys_at, sinks,
                MERGED, KV_HEADS * CAPACITY * VECTOR, CAPACITY, VECTOR, DIM, INT8, NARROW, KEYS,
            )  # fmt: skip
        result = total / weight[:, None]
        tl.store(out + rows[:, None] * (HEADS * DIM) + columns + dims, result, (wanted < count * GROUP)[:, None])


@triton.jit(do_not_specialize=["row_count"])
def low_bit_matmul(
    x: tensor,
    levels: tensor,
    scales: tensor,
    out: tensor,
    row_count: tensor,
    OUTPUTS: constexpr,
    INPUTS: constexpr,
    INT4: constexpr,
    NARROW: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """A tile of the product. Levels are whole numbers, which bfloat16 holds exactly; each group's scale comes after."""
    GROUP: constexpr = 32 if INT4 else 64
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    rows = (tl.program_id(1) * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    # Spare lanes repeat the last row or column, so that no load in the loop needs a mask.
    read_columns, within = tl.minimum(columns, OUTPUTS - 1).to(tl.int64), tl.arange(0, GROUP)
    inputs = x + tl.minimum(rows, row_count - 1)[:, None] * INPUTS + within[None, :]
    weights = levels + read_columns[None, :] * (INPUTS // 64 * GROUP) + within[:, None]
    own_scales = scales + read_columns[None, :] * (INPUTS // GROUP)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(INPUTS // 64):
        stored = tl.load(weights + step * GROUP)
        for part in tl.static_range(64 // GROUP):
            group = step * (64 // GROUP) + part
            whole = ((stored >> 4 * part) & 15).to(tl.float32) - 8 if INT4 else stored.to(tl.float32) - 128
            total += _product(tl.load(inputs + group * GROUP), whole, NARROW) * tl.load(own_scales + group).to(
                tl.float32
            )
    inside = (rows < row_count)[:, None] & (columns < OUTPUTS)[None, :]
    tl.store(out + rows[:, None] * OUTPUTS + columns[None, :], total, inside)
