"""Run a model over the samples, and see any of its tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from onnx2c.verify.data import Sample
from onnx2c.verify.reference import Reference


@dataclass(frozen=True)
class Dataset:
    """Consecutive runs. `carries` gives the output that each input of the state takes from the run before."""

    samples: Sequence[Sample]
    cleared_state: Sample
    carries: Mapping[str, str]

    def __len__(self) -> int:
        return len(self.samples)

    def positions(self, count: int) -> Sequence[int]:
        """Of at most `count` samples that stand for all: spread out, as data is often sorted, unless there is state."""
        count = min(count, len(self))
        return range(count) if self.carries else [k * len(self) // count for k in range(count)]

    def subset(self, count: int) -> Dataset:
        return replace(self, samples=[self.samples[k] for k in self.positions(count)])

    def runs(self, model: onnx.ModelProto, shown: Sequence[str] = ()) -> Iterator[Sample]:
        """For each sample the inputs, the outputs and the tensors in `shown`."""
        probed = onnx.ModelProto()
        probed.CopyFrom(model)
        ends = {value.name for value in (*model.graph.input, *model.graph.output)}
        probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(shown) if name not in ends)
        reference, state = Reference(probed), self.cleared_state
        for sample in self.samples:
            outputs = reference.run(sample | state)
            yield sample | state | outputs
            state = {source: outputs[target] for source, target in self.carries.items()}
