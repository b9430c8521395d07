"""Build small .tflite files, and run them on LiteRT's reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
_OPTIONS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_PROD"], "Reducer"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    "L2_NORMALIZATION": "L2Norm",
}


def _options(name, values, union):
    """The kind and the table of an operator's options, if that union has them. Names are in snake case."""
    wanted = (_OPTIONS.get(name, name).replace("_", "") + "Options").lower()
    kind = next((kind for kind in vars(union) if kind.lower() == wanted), None)
    if kind is None:
        return 0, None
    table = getattr(schema, f"{kind}T")()
    fields = {field.lower(): field for field in vars(table)}
    for key, value in values.items():
        setattr(table, fields[key.replace("_", "")], value)
    return getattr(union, kind), table


class Graph:
    """A subgraph whose activations are of one type. A tensor is its index."""

    def __init__(self, dtype="float32", *, within=None):
        self.dtype, self.own = np.dtype(dtype), schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.random = within.random if within else np.random.default_rng(0)
        self.model = within.model if within else schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.own)

    def subgraph(self):
        return Graph(self.dtype, within=self)

    def levels(self, low, high, dtype=None):
        """The scale and the zero point for a range of real numbers."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind not in "iu" or dtype.itemsize > 2:
            return None
        if dtype == np.int16:
            return max(-low, high) / 32768, 0
        scale = (high - low) / 256
        return scale, np.iinfo(dtype).min + round(-low / scale)

    def tensor(self, shape=(), dtype=None, levels=None, data=None, axis=0, **fields):
        kind = dtype if dtype in ("INT4", "RESOURCE", "VARIANT") else np.dtype(dtype or self.dtype).name.upper()
        name = f"t{self.index}_{len(self.own.tensors)}"
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, kind), name=name, **fields)
        if levels:
            scale, zero = np.broadcast_arrays(np.ravel(levels[0]), levels[1])
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero.tolist(), quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self.own.tensors.append(tensor)
        return len(self.own.tensors) - 1

    def levels_of(self, x):
        found = self.own.tensors[x].quantization
        return found and (np.squeeze(found.scale), found.zeroPoint[0])

    def input(self, *shape, dtype=None, span=(-3, 4), **fields):
        self.own.inputs.append(self.tensor(shape, dtype, self.levels(*span, dtype), **fields))
        return self.own.inputs[-1]

    def plain_input(self, *shape, dtype=None):
        """Of integers that have no scale."""
        self.own.inputs.append(self.tensor(shape, dtype))
        return self.own.inputs[-1]

    def variable(self, *shape, dtype=None, levels=None):
        return self.tensor(shape, dtype, levels, isVariable=True)

    def constant(self, values, dtype="int32", levels=None, axis=0):
        """`values` are real numbers if there are `levels`."""
        array = np.asarray(values)
        if levels:
            scale = np.reshape(levels[0], [-1, *[1] * (array.ndim - 1 - axis)] if np.ndim(levels[0]) else ())
            array = np.rint(array / scale) + levels[1]
        if dtype == "INT4":
            nibbles = np.append(array.astype(np.int8).ravel(), [0] * (array.size % 2)).astype(np.uint8) & 15
            return self.tensor(array.shape, dtype, levels, nibbles[::2] | nibbles[1::2] << 4, axis)
        return self.tensor(array.shape, dtype, levels, array.astype(dtype), axis)

    def noise(self, *shape, span=(-2, 2)):
        """A constant of the activations' type."""
        return self.constant(self.random.uniform(*span, shape) * 0.98, self.dtype, self.levels(*span))

    def weights(self, *shape, axis=None, dtype=None, reach=0.4):
        """With a scale for each slice along `axis`, where the type allows that."""
        values = self.random.uniform(-reach, reach, shape)
        dtype = dtype or {"int16": "int8"}.get(self.dtype.name, self.dtype.name)
        if dtype in ("float32", "float16"):
            return self.constant(values, dtype)
        if dtype == "uint8":
            return self.constant(values, dtype, (reach / 110, 115))
        others = None if axis is None else tuple(k for k in range(len(shape)) if k != axis)
        scale = np.abs(values).max(axis=others) / {"INT4": 7, "int8": 127, "int16": 4000}[dtype]
        return self.constant(values, dtype, (scale, 0), axis or 0)

    def bias(self, count, x, weights):
        values = self.random.uniform(-1, 1, count)
        if not self.levels_of(x):
            return self.constant(values, "float32")
        scale = self.levels_of(x)[0] * self.levels_of(weights)[0]
        return self.constant(values, "int64" if self.dtype == np.int16 else "int32", (scale, 0))

    def op(self, name, *inputs, span=None, levels=None, dtype=None, count=1, shape=(), **options):
        """The result has the levels for `span`, or else those of the first input that is an activation.

        A list among the inputs is a constant of int32. Shapes are found by LiteRT unless given.
        """
        inputs = [-1 if x is None else self.constant(x) if isinstance(x, list | np.ndarray) else x for x in inputs]
        if span:
            levels = self.levels(*span, dtype)
        elif not levels and not dtype:
            levels = next(filter(None, (self.levels_of(x) for x in inputs if x >= 0)), None)
        outputs = [self.tensor(shape, dtype, levels) for _ in range(count)]
        self.append(name, inputs, outputs, **options)
        return outputs[0] if count == 1 else outputs

    def append(self, name, inputs, outputs, /, intermediates=None, **options):
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        operator = schema.OperatorT(len(self.model.operatorCodes), inputs, outputs, intermediates=intermediates)
        code = schema.OperatorCodeT(min(number, 127), builtinCode=number, version=1 + name.startswith("BROADCAST_TO"))
        if number == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = name, list(flexbuffers.Dumps(options))
        else:
            operator.builtinOptionsType, operator.builtinOptions = _options(name, options, schema.BuiltinOptions)
            operator.builtinOptions2Type, operator.builtinOptions2 = _options(name, options, schema.BuiltinOptions2)
            assert operator.builtinOptions or operator.builtinOptions2 or not options
        self.model.operatorCodes.append(code)
        self.own.operators.append(operator)

    def gives(self, *outputs):
        self.own.outputs = list(outputs)
        return self.index

    def file(self, *outputs, infers_shapes=True):
        self.gives(*outputs)
        if infers_shapes:
            runner = LiteRt(packed(self.model))
            runner.run(runner.random_inputs(self.random))
            for found in runner.interpreter.get_tensor_details():
                if found["index"] < len(self.own.tensors):
                    self.own.tensors[found["index"]].shape = found["shape"].tolist()
        return packed(self.model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpacked(contents):
    return schema.ModelT.InitFromPackedBuf(bytearray(contents), 0)


class LiteRt:
    """It keeps its state from run to run."""

    def __init__(self, contents, kernels=OpResolverType.BUILTIN_REF):
        self.interpreter = Interpreter(model_content=contents, experimental_op_resolver_type=kernels)
        self.interpreter.allocate_tensors()

    def random_inputs(self, random):
        def draw(dtype, shape):
            if dtype.kind == "f":
                return random.uniform(-3, 4, shape)
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind != "b" else (0, 1)
            return random.integers(*((low, high) if dtype.itemsize <= 2 else (0, 2)), shape, endpoint=True)

        ports = [(np.dtype(port["dtype"]), port["shape"]) for port in self.interpreter.get_input_details()]
        return [np.asarray(draw(dtype, shape)).astype(dtype) for dtype, shape in ports]

    def run(self, inputs):
        for port, array in zip(self.interpreter.get_input_details(), inputs, strict=True):
            if list(port["shape"]) != list(array.shape):
                self.interpreter.resize_tensor_input(port["index"], array.shape)
                self.interpreter.allocate_tensors()
        for port, array in zip(self.interpreter.get_input_details(), inputs, strict=True):
            self.interpreter.set_tensor(port["index"], array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(port["index"]) for port in self.interpreter.get_output_details()]


def conv(net, x, channels, filters, taps=(3, 3), dtype=None, **options):
    weights = net.weights(filters, *taps, channels, axis=0, dtype=dtype)
    options = {"stride_h": 1, "stride_w": 1, "span": (-6, 7)} | options
    return net.op("CONV_2D", x, weights, net.bias(filters, x, weights), **options)


def dense(net, x, depth, units, dtype=None, axis=None, **options):
    weights = net.weights(units, depth, dtype=dtype, axis=axis)
    return net.op("FULLY_CONNECTED", x, weights, net.bias(units, x, weights), **{"span": (-6, 7)} | options)


def lstm(net, x, depth, units, batch=1, reach=0.4, cell_bits=11, **options):
    levels, is_float = net.levels(-1, 1.02), net.dtype.kind == "f"
    weights = [net.weights(units, depth, reach=reach) for _ in range(4)]
    recurrent = [net.weights(units, units) for _ in range(4)]
    hidden = net.variable(batch, units, levels=levels)
    cell = net.variable(batch, units, **{} if is_float else {"dtype": "int16", "levels": (2**-cell_bits, 0)})
    inputs = [x, *weights, *recurrent, *[None] * 3, *(net.bias(units, x, w) for w in weights), None, None, hidden, cell]
    inner = None if is_float else [*(net.tensor([0], "float32") for _ in range(4)), net.tensor([0], levels=levels)]
    options = {"fused_activation_function": TANH, "cell_clip": 10.0, "levels": levels, "intermediates": inner} | options
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, *[None] * 4, **options)


def svdf(net, x, depth, units, rank=2, memory=5, batch=1, kept="int16"):
    is_float, filters = net.dtype.kind == "f", units * rank
    kept = "float32" if is_float else kept
    state = net.variable(batch, filters * memory, dtype=kept, levels=net.levels(-8, 8, kept))
    features, times = net.weights(filters, depth), net.weights(filters, memory, dtype=kept)
    inputs = x, features, times, net.bias(units, state, times), state
    return net.op("SVDF", *inputs, span=(0, 6), rank=rank, fused_activation_function=RELU)


def handle(net, name):
    return net.op("VAR_HANDLE", dtype="RESOURCE", container="", shared_name=name)


def streaming_convolution(dtype, first=None):
    """A convolution over the last four frames, as Google's kws_streaming writes one."""
    net = Graph(dtype)
    x, start = net.input(1, 1, 1, 3), net.subgraph()
    values = net.random.uniform(-2, 2, (1, 3, 1, 3)) if first is None else np.full((1, 3, 1, 3), first)
    start.append("ASSIGN_VARIABLE", [handle(start, "past"), start.constant(values, dtype, net.levels_of(x))], [])
    net.append("CALL_ONCE", [], [], init_subgraph_index=start.index)
    past = handle(net, "past")
    window = net.op(
        "CONCATENATION", net.op("READ_VARIABLE", past, levels=net.levels_of(x), shape=[1, 3, 1, 3]), x, axis=1
    )
    kept = net.op("STRIDED_SLICE", window, [0, -3, 0, 0], [0] * 4, [1] * 4, begin_mask=13, end_mask=15)
    net.append("ASSIGN_VARIABLE", [past, kept], [])
    return net.file(conv(net, window, 3, 5, (4, 1), padding=VALID))


def classifier(dtype="int8"):
    net = Graph(dtype)
    x = conv(net, net.input(1, 8, 6, 2), 2, 4, stride_h=2, fused_activation_function=RELU)
    x = net.op("MAX_POOL_2D", x, filter_height=2, filter_width=2, stride_h=2, stride_w=2)
    return net.file(net.op("SOFTMAX", dense(net, net.op("RESHAPE", x, [1, -1]), 24, 3), beta=1.0, span=(0, 1)))


def detector(dtype, **options):
    net = Graph(dtype)
    anchors = np.concatenate([net.random.uniform(0.3, 0.7, (30, 2)), net.random.uniform(0.2, 0.5, (30, 2))], axis=1)
    inputs = net.input(1, 30, 4), net.input(1, 30, 4), net.constant(anchors, dtype, net.levels(0, 1))
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0, "num_classes": 3}
    options = {"max_detections": 12, "max_classes_per_detection": 1, "nms_iou_threshold": 0.4} | options
    return net.file(*net.op("TFLite_Detection_PostProcess", *inputs, dtype="float32", count=4, **options))


def with_total():
    """A graph with the variable `total`, which starts at 1."""
    net = Graph()
    start = net.subgraph()
    start.append("ASSIGN_VARIABLE", [handle(start, "total"), start.constant([1.0] * 3, "float32")], [])
    net.append("CALL_ONCE", [], [], init_subgraph_index=start.index)
    return net


def add_to(net, variable, x):
    total = net.op("ADD", net.op("READ_VARIABLE", variable, shape=[3]), x, shape=[3])
    net.append("ASSIGN_VARIABLE", [variable, total], [])
    return total


def counted_loop():
    """It runs as often as an input says, and adds each result to a variable."""
    net = with_total()
    test, body = net.subgraph(), net.subgraph()
    (count, limit, _, _), (trip, most, x, weights) = (
        [graph.input(dtype="int32"), graph.input(dtype="int32"), graph.input(1, 3), graph.input(3, 3)]
        for graph in (test, body)
    )
    following = body.op("FULLY_CONNECTED", x, weights, None, shape=[1, 3])
    add_to(body, handle(body, "total"), body.op("RESHAPE", following, [3], shape=[3]))
    indices = {
        "cond_subgraph_index": test.gives(test.op("LESS", count, limit, dtype="bool")),
        "body_subgraph_index": body.gives(body.op("ADD", trip, np.array(1), dtype="int32"), most, following, weights),
    }
    results = [net.tensor([], "int32"), net.tensor([], "int32"), net.tensor([1, 3]), net.tensor([3, 3])]
    net.append(
        "WHILE", [net.constant(0), net.input(dtype="int32"), net.input(1, 3), net.weights(3, 3)], results, **indices
    )
    total = net.op("READ_VARIABLE", handle(net, "total"), shape=[3])
    return net.file(results[0], results[2], total)
