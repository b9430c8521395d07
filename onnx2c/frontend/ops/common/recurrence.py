"""What RNN, GRU and LSTM share: directions, lengths, layout and activations, around one Loop for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnx2c.frontend.ops.activations import soft_plus
from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.precision import widened
from onnx2c.frontend.ops.slicing import concat, part
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.loops import repeat
from onnx2c.frontend.trace.sizes import require, same, same_shape
from onnx2c.frontend.trace.tensor import Tensor, elementwise, full
from onnx2c.ir.algebra import apply, clip, maximum, reduce_over, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.scalar import Expr

Activation = Callable[[Expr], Expr]
Cell = Callable[..., Sequence[Tensor]]  # from one step's input and the states, to the next states

# The function, and the defaults of the alpha and beta that it takes. None where ONNX gives no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float | None, ...]]] = {
    "relu": (lambda x: maximum(x, 0), ()),
    "tanh": (lambda x: apply("tanh", x), ()),
    "sigmoid": (lambda x: apply("sigmoid", x), ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (None, None)),
    "leakyrelu": (lambda x, alpha: select(x < 0, x * alpha, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: select(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: apply("tanh", x * beta) * alpha, (None, None)),
    "hardsigmoid": (lambda x, alpha, beta: clip(x * alpha + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: select(x < 0, apply("expm1", x) * alpha, x), (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (soft_plus, ()),
}


@dataclass(frozen=True, kw_only=True)
class Recurrence:
    """The attributes of all three operators."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0

    @property
    def directions(self) -> int:
        return 1 + (one_of(self.direction, ("forward", "reverse", "bidirectional"), "direction") == "bidirectional")

    def functions(self, direction: int, *defaults: str) -> list[Activation]:
        names = self.activations or defaults * self.directions
        require(len(names) >= len(defaults) * self.directions, "it has too few activations")
        supplies = iter(self.activation_alpha), iter(self.activation_beta)
        return [_activation(name, supplies) for name in names][direction * len(defaults) :][: len(defaults)]

    def clipped(self, x: Expr) -> Expr:
        return x if self.clip is None else clip(x, -self.clip, self.clip)

    def run(
        self,
        x: Tensor,
        hidden: Dim,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
        cell_of: Callable[[int], Cell],
    ) -> tuple[Tensor, ...]:
        """Every step's first state, and then each final state."""
        require(x.rank == 3, f"its input has rank {x.rank}, not 3")
        same(self.hidden_size or hidden, hidden, "its hidden_size and the size of its weights")
        sequence = widened(x.transpose([1, 0, 2]) if self.layout else x)
        steps, batch = sequence.shape[:2]
        if lengths:
            same(lengths.size, batch, "the number of its sequence_lens and its batch size")
            low, high = (reduce_over(extreme, [batch], lengths.flat) for extreme in ("min", "max"))
            require((low >= 0) & (high <= steps), "one of its sequence_lens is outside its input")
        shape = [self.directions, batch, hidden]
        starts = [self._start(state, shape) if state else full(shape, 0, sequence.dtype) for state in initial]
        runs = []
        for number in range(self.directions):
            states = [of_direction(start, number) for start in starts]
            is_reversed = number == 1 or self.direction == "reverse"
            runs.append(_scan(sequence, lengths, states, cell_of(number), is_reversed))
        outputs, *finals = (
            concat(*(y.reshape([*y.shape[:-2], 1, batch, hidden]) for y in parts), axis=-3)
            for parts in zip(*runs, strict=True)
        )
        if self.layout:
            outputs, finals = outputs.transpose([2, 0, 1, 3]), [final.transpose([1, 0, 2]) for final in finals]
        return tuple(y.cast(x.dtype) for y in (outputs, *finals))

    def _start(self, state: Tensor, shape: Sequence[Dim]) -> Tensor:
        state = widened(state.transpose([1, 0, 2]) if self.layout else state)
        same_shape(state.shape, shape, "the shapes of its initial state and of its state")
        return state.reshape(shape)


def of_direction(x: Tensor, direction: int) -> Tensor:
    return part(x, 0, direction, 1).reshape(x.shape[1:])


def _activation(name: str, supplies: Sequence[Iterator[float]]) -> Activation:
    function, defaults = _ACTIVATIONS[one_of(name.lower(), _ACTIVATIONS, "activation")]
    parameters = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
    require(None not in parameters, f"its activation {name} has no alpha or no beta")
    return lambda x: function(x, *parameters)


def _scan(x: Tensor, lengths: Tensor | None, initial: list[Tensor], cell: Cell, is_reversed: bool) -> list[Tensor]:
    """A sequence that is shorter than the input keeps its state, and outputs zeros, at the steps beyond its end."""
    steps, batch = x.shape[:2]
    keeps_steps = current().outputs[0].is_needed

    def within(step: Dim, value: Tensor, otherwise: Tensor | float) -> Tensor:
        if lengths is None:
            return value
        return elementwise(lambda n, a, b: select(n > step, a, b), lengths.reshape([batch, 1]), value, otherwise)

    def trip(number: Dim, *states: Tensor) -> list[Tensor]:
        step = steps - 1 - number if is_reversed else number
        new = cell(part(x, 0, step, 1).reshape(x.shape[1:]), *states)
        kept = [within(step, after, before) for after, before in zip(new, states, strict=True)]
        return [*kept, within(step, new[0], 0)] if keeps_steps else kept

    results = trip(0, *initial) if steps == 1 else repeat(steps, initial, trip, backwards=[0] if is_reversed else [])
    shape = [steps, *initial[0].shape]
    outputs = results.pop().reshape(shape) if keeps_steps else full(shape, 0, x.dtype)
    return [outputs, *(within(0, final, 0) for final in results)]
