"""What the reader of each format is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.stages.images import ImageRegion
from onnx2c.ir.dtypes import Array
from onnx2c.ir.program import Input, Program
from onnx2c.options import Options

Sample = dict[str, Array]  # by the name of the input


@dataclass(frozen=True)
class Destination:
    """What is known of the inputs that the data is for."""

    program: Program
    ports: Sequence[Input]  # those that need data
    numbered: Sequence[str]  # the inputs as a model-zoo folder counts them
    sample_rate: int | None
    options: Options
    seen: ImageRegion | None  # the part of a camera's frame that the model sees

    def only_port(self, remedy: str = "Save an array for each, under the input's name, with numpy.savez.") -> Input:
        if len(self.ports) != 1:
            names = ", ".join(quoted(port.name) for port in self.ports)
            raise CompileError(f"it can feed one input, and the model has {len(self.ports)}: {names}. {remedy}")
        return self.ports[0]


@dataclass(frozen=True)
class Reading:
    samples: list[Sample]
    classes: list[str] | None = None  # the name of each sample's, if the file gives them
    notes: Sequence[str] = ()  # what was assumed, padded or left out
    sample_rate: int | None = None
    channels: Sequence[str] = ()  # their names, in the order in which they are fed
    picture: Array | None = None  # to draw the boxes of its one sample on
