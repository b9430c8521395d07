"""Run the loops of some Maps in the rig, against the evaluator, with its guard bytes and its check of the stack."""

from types import SimpleNamespace

import numpy as np
from kernels import rig

from onnx2c.codegen.functions import node_function
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.emit.definitions import CFunction, FunctionKind
from onnx2c.ir.c_types import memory_type
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.uses import symbols_in
from onnx2c.planner import costs
from onnx2c.target.cpu import parse_cpu


def results(cpu_name, maps, *, level="-O2", compiler="gcc", behind=None):
    """`maps` pairs each Map with the arrays of its buffers. Gives what each computed, and what it should have.

    With `behind`, the result starts so many bytes before the first source, which must have its size.
    """
    cpu, unit, rng = parse_cpu(cpu_name), TranslationUnit("rig"), np.random.default_rng(0)
    cases, entries = [], []
    for node, arrays in maps:
        with unit.collecting() as uses:
            callee = node_function(unit, node, cpu, None, is_disjoint=behind is None, is_split=False)
        sources = [f"(const {memory_type(b.dtype)} *)rows[{k}]" for k, b in enumerate(callee.buffers[1:])]
        call = callee.function.call("out", *sources, *map(rig.size, callee.symbols))
        parameters = ["const void *table", "void *out", "int32_t count", "void *scratch"]
        lines = ["const void *const *rows = table;", "(void)rows; (void)count; (void)scratch;", f"{call};"]
        entries.append((unit.define("map", CFunction(parameters, lines, FunctionKind.LOCAL, uses=uses)), ""))
        inputs = [arrays[b] for b in callee.buffers[1:]]
        cases.append(_MapCase(node, inputs, _expected(node, arrays), cpu, rng, behind))
    found = []
    for case, image in zip(cases, rig.run(cpu, unit, cases, entries, level, compiler), strict=True):
        case.check_conduct(image, checks_stack=level != "-O0")
        found.append((case.result(image), case.expected))
    return found


def check(cpu_name, maps, **settings):
    for number, (found, expected) in enumerate(results(cpu_name, maps, **settings)):
        np.testing.assert_array_equal(found, expected, err_msg=f"Map {number}")


def _expected(node, arrays):
    evaluator = Evaluator(arrays, {symbol: int(rig.size(symbol)) for symbol in symbols_in(node)})
    return evaluator.tabulate(node.position, node.body)


class _MapCase(rig.Case):
    def __init__(self, node, sources, expected, cpu, rng, behind):
        self.node, self.expected, self._rng = node, expected, rng
        self.kernel = SimpleNamespace(requires="", scratch_bytes=0, stack_bytes=costs.stack_of(node, cpu))
        self.image = bytearray(4 * (rig.HEADER_WORDS + 4))
        self._scratch = self._place(b"", 8)
        table = np.array([self._place(source.tobytes(), source.itemsize) for source in sources], "<u4")
        dirty = rng.bytes(expected.nbytes) if behind is None else rng.bytes(behind) + sources[0].tobytes()
        self._outs = [(self._place(dirty, expected.itemsize), expected.nbytes)]
        if behind is not None:
            table[0] = self._outs[0][0] + behind
        call = [self._place(table.tobytes(), 4), len(table), self._outs[0][0], 1]
        self.image[: 4 * (rig.HEADER_WORDS + 4)] = np.array([0, 0, self._scratch, 0, 1, *call], "<u4").tobytes()
        self.image += rng.bytes(rig.GUARD_BYTES)

    def __str__(self):
        return f"the Map {self.node.origin.name} of {self.node.result.describe()}"
