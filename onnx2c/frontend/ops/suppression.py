"""NonMaxSuppression."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.frontend.ops.selection import compact, position_in, sorted_positions
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, full, pick, update
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, cast, lift, maximum, minimum, select, sum_over
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import BOOL, FLOAT, INT32, INT64
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import unflatten

_Span = tuple[Expr, Expr, Expr]  # of a box along one axis: its low end, its high end and its length
_FREE = -1


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    sizes.require(scores.rank == 3, "its scores are not [batch, classes, boxes]")
    batch, classes, count = scores.shape
    sizes.same_shape(boxes.shape, [batch, count, 4], "the shape of its boxes and the one that its scores need")
    threshold = lift(0.0, FLOAT) if overlap is None else overlap.item()
    sizes.require((threshold >= 0) & (threshold <= 1), "its iou_threshold is outside 0..1")
    room = 0 if most is None else sizes.measured(algebra.clip(most.item(), 0, count), 0, count)
    order = sorted_positions(scores.reshape([batch * classes, count]), count, descending=True).reshape(scores.shape)

    def box(n: Dim, k: Dim) -> list[_Span]:
        pairs = [(boxes[n, k, axis], boxes[n, k, axis + 2]) for axis in range(2)]
        if center_point_box:
            return [(middle - length / 2, middle + length / 2, length) for middle, length in pairs]
        return [(minimum(a, b), maximum(a, b), abs(a - b)) for a, b in pairs]

    # Each class has `room` slots, which candidates fill from the best down.
    def step(slots: Tensor, n: Dim, c: Dim, rank: Dim) -> tuple[Expr, Sequence[Dim], Expr]:
        candidate = position_in(count, order[n, c, rank])

        def suppresses(slot: Dim) -> Expr:
            chosen = slots[n, c, slot]
            is_close = _overlap(box(n, candidate), box(n, position_in(count, chosen))) > threshold
            return select(chosen.eq(_FREE), 0, cast(is_close, INT32))

        is_good = lift(True, BOOL) if least_score is None else scores[n, c, candidate] > least_score.item()
        has_room = select(apply("lt", 0, room), slots[n, c, room - 1].eq(_FREE), False)
        used = sum_over([room], lambda slot: cast(slots[n, c, slot] > _FREE, INT32))
        is_kept = select(is_good & has_room, sum_over([room], suppresses).eq(0), False)
        return is_kept, [n, c, position_in(room, used)], order[n, c, rank]

    slots = update(full([batch, classes, room], _FREE, INT32), scores.shape, step)
    total, source = compact(slots.size, lambda at: slots.flat(at) > _FREE, axis=0)

    def element(k: Dim, column: Dim) -> Expr:
        n, c, _ = unflatten(source(k), slots.shape)
        return pick(column, [lift(n), lift(c), cast(slots.flat(source(k)), INT64)])

    return build([total, 3], element)


def _overlap(a: Sequence[_Span], b: Sequence[_Span]) -> Expr:
    """Intersection over union, or 0 where either has no area."""
    height, width = (minimum(p[1], q[1]) - maximum(p[0], q[0]) for p, q in zip(a, b, strict=True))
    union = a[0][2] * a[1][2] + b[0][2] * b[1][2] - height * width
    return select((height > 0) & (width > 0) & (union > 0), height * width / union, 0)
