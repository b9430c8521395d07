"""Small valid models to damage. Together they use each family of operators."""

import re
import warnings

import numpy as np
import onnx
from networks import Network
from onnx.backend.test.loader import load_model_tests

_GRAPHS = {
    "conv": (21, """(float[1, 2, 6, 6] x) => (float y) {
        c = Conv <pads = [1, 1, 1, 1], strides = [1, 1], group = 1> (x, f3x2x3x3, f3)
        n = BatchNormalization <epsilon = 0.01> (c, f3, f3, f3, f3)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 0> (n)
        f = Flatten <axis = 1> (p)
        g = Gemm <transB = 1, alpha = 0.5> (f, f4x27, f4)
        y = Softmax <axis = -1> (g) }"""),
    "upsampling": (21, """(float[1, 2, 4, 4] x) => (float y) <float[4] scales = {1, 1, 2, 1.5}> {
        t = ConvTranspose <strides = [2, 2], output_padding = [1, 1]> (x, f2x2x3x3)
        a = AveragePool <kernel_shape = [3, 3], auto_pad = "SAME_UPPER", count_include_pad = 1> (t)
        r = Resize <mode = "linear"> (a, , scales)
        i = InstanceNormalization (r, f2, f2)
        y = PRelu (i, f2x1x1) }"""),
    "shapes": (21, """(float[2, n, 4] x) => (float y) <int64[1] zero = {0}, int64[1] last = {-1}> {
        s = Shape (x)
        d = Gather <axis = 0> (s, zero)
        c = Concat <axis = 0> (d, last)
        r = Reshape (x, c)
        u = Unsqueeze (r, zero)
        y = Transpose <perm = [2, 0, 1]> (u) }"""),
    "slices": (21, """(float[4, 6] x) => (float y, float z)
        <int64[1] one = {1}, int64[1] end = {5}, int64[4] pads = {1, 0, 0, 2}, int64[2] two = {2, 2}> {
        s = Slice (x, one, end, one, one)
        p = Pad <mode = "reflect"> (s, pads)
        t = Tile (p, two)
        y, z = Split <axis = 1, num_outputs = 2> (t) }"""),
    "indexing": (21, """(float[3, 4] x) => (float y, int64 at) <int64[2, 1] i = {2, 0}, int64[1] k = {2}> {
        g = GatherND (x, i)
        s = ScatterND <reduction = "add"> (x, i, g)
        v, at = TopK <axis = 1> (s, k)
        y = GatherElements <axis = 1> (x, at) }"""),
    "arithmetic": (21, """(float[2, 3] x, int32[3] w) => (float y) <float low = {0}, int32[3] m = {1, 2, 3}> {
        q = Mod (w, m)
        f = Cast <to = 1> (q)
        b = Greater (x, f)
        c = Clip (x, low)
        p = Pow (c, f3)
        s = Sum (p, x, f)
        y = Where (b, s, x) }"""),
    "reductions": (21, """(float[2, 3, 4] x) => (float y, int64 z) <int64[1] axes = {1}, int64 axis = {0}> {
        n = LayerNormalization <axis = -1> (x, f4, f4)
        r = ReduceMean <keepdims = 0> (n, axes)
        c = CumSum <reverse = 1> (r, axis)
        m = MatMul (c, f4x3)
        y = Einsum <equation = "ij,jk->ki"> (m, f3x2)
        z = ArgMax <axis = 1> (m) }"""),
    "generators": (21, """(float[2, 3] x) => (float y, int64 z) <int64[2] s = {2, 3}, int64 a = {0}, int64 b = {3}> {
        c = ConstantOfShape <value = float[1] {2}> (s)
        d = Constant <value_int = 1> ()
        r = Range (a, b, d)
        h = OneHot <axis = -1> (r, b, f2)
        t = Trilu <upper = 0> (h)
        e = Expand (f3, s)
        m = Mean (c, e, x)
        y = MatMul (m, t)
        z = NonZero (x) }"""),
    "recurrent": (21, """(float[3, 1, 2] x) => (float y, float z) {
        y = LSTM <hidden_size = 2, direction = "forward"> (x, f1x8x2, f1x8x2, f1x16)
        all, z = GRU <hidden_size = 2, linear_before_reset = 1> (x, f1x6x2, f1x6x2) }"""),
    "control": (21, """(float[3] x, bool c) => (float y, float z) <int64 n = {3}, bool go = {1}> {
        b = If (c) <then_branch = t () => (float[3] p) { p = Neg (x) },
                    else_branch = e () => (float[3] q) { q = Add (x, f3) }>
        y, z = Loop (n, go, b) <body = l (int64 i, bool on, float[3] v) => (bool more, float[3] w, float[3] row) {
            more = Identity (on) w = Mul (v, x) row = Abs (w) }> }"""),
    "scan": (21, """(float[4, 3] x) => (float y, float z) <int64 at = {1}> {
        y, r = Scan (f3, x) <num_scan_inputs = 1, body = b (float[3] s, float[3] v) => (float[3] t, float[3] o) {
            t = Add (s, v) o = Tanh (t) }>
        parts = SplitToSequence <axis = 0> (r)
        z = SequenceAt (parts, at) }"""),
    "function": (21, """(float[4] x) => (float y) { z = own.Leak <slope = 0.5> (x) y = own.Leak (z) }
        <domain: "own", opset_import: ["": 21]> Leak <slope: float = 0.25> (x) => (y) {
            a = LeakyRelu <alpha: float = @slope> (x) y = HardSwish (a) }"""),
    "quantized": (21, """(uint8[1, 1, 3, 3] x) => (int32 y)
        <float s = {0.1}, uint8 z = {128}, int8[2, 1, 1, 1] w = {3, -2}, int8 o = {0}, uint8[3, 1] m = {1, 2, 3}> {
        c = QLinearConv (x, s, z, w, s, o, s, z)
        a = com.microsoft.QLinearAdd (c, s, z, c, s, z, s, z)
        l = com.microsoft.QLinearLeakyRelu <alpha = 0.1> (a, s, z, s, z)
        y = MatMulInteger (l, m, z, z) }"""),
    "runtime": (21, """(float[2, 2] x) => (float y)
        <float s = {0.1}, uint8 z = {128}, int8[2, 2] w = {3, -2, 1, 4}, int8 o = {0}, int32[2] b = {1, 2}> {
        d = com.microsoft.DynamicQuantizeMatMul (x, w, s, o, f2)
        q = QuantizeLinear (d, s, z)
        g = com.microsoft.QGemm <transB = 1> (q, s, z, w, s, o, b, s, z)
        c = com.microsoft.QLinearConcat <axis = 0> (s, z, g, s, z, q, s, z)
        y = com.microsoft.MatMulIntegerToFloat (c, w, s, s, z, o) }"""),
    "fused": (21, """(float[1, 2, 4, 4] x) => (float y) <int64[3] rows = {1, 3, 4}> {
        c = com.microsoft.FusedConv <activation = "Clip", activation_params = [0.0, 6.0]> (x, f3x2x3x3, f3)
        r = Reshape (c, rows)
        a = com.microsoft.Attention <num_heads = 2> (r, f4x12, f12)
        n = com.microsoft.SkipLayerNormalization (a, r, f4)
        m = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (n, r)
        y = com.microsoft.BiasGelu (m, f3) }"""),
    "lists": (21, """(float[n, 3] x) => (float y) <bool yes = {1}, int64[1] flat = {-1}> {
        rows = SplitToSequence <keepdims = 0> (x)
        count = SequenceLength (rows)
        none = SequenceEmpty ()
        all = Loop (count, yes, none) <body = b (int64 i, bool c, seq(float[3]) s) => (bool d, seq(float[3]) t) {
            d = Identity (c)
            row = SequenceAt (rows, i)
            t = SequenceInsert (s, row) }>
        joined = ConcatFromSequence <axis = 0, new_axis = 1> (all)
        squeezed = Squeeze (joined)
        y = Reshape (squeezed, flat) }"""),
    "classical": (21, """(float[2, 2] x) => (int64 label, float y) {
        s = ai.onnx.ml.Scaler <offset = [0.5, 1.0], scale = [2.0, 3.0]> (x)
        label, p = ai.onnx.ml.LinearClassifier <classlabels_ints = [4, 7], coefficients = [1.0, 2.0, 3.0, -1.0],
            intercepts = [0.0, 1.0], post_transform = "SOFTMAX"> (s)
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
            nodes_featureids = [1, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.5, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
            target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [1.0, 2.0]> (p) }"""),
    "text": (21, """(string[2] x) => (int64 y) <string[2] tail = {"a", "b"}> {
        s = StringConcat (x, tail)
        y = ai.onnx.ml.LabelEncoder <keys_strings = ["aa", "ab"], values_int64s = [1, 2]> (s) }"""),
    "opset 11": (11, """(float[1, 4, 2, 2] x) => (float y) {
        d = DepthToSpace <blocksize = 2, mode = "CRD"> (x)
        l = LRN <size = 3> (d)
        s = Squeeze <axes = [0]> (l)
        r = ReduceSum <axes = [0]> (s)
        y = LogSoftmax (r) }"""),
    "opset 6": (6, """(float[2, 3] x) => (float y) {
        a = Add <broadcast = 1, axis = 0> (x, f2)
        g = Gemm <broadcast = 1> (a, f3x2, f2)
        y = Clip <min = 0.0, max = 6.0> (g) }"""),
}  # fmt: skip


def _parsed(opset, text):
    """A name such as `f3x2` stands for float weights of that shape."""
    others = [("own", 1), ("ai.onnx.ml", 3), ("com.microsoft", 1)]
    imports = "".join(f', "{domain}": {version}' for domain, version in others if f"{domain}." in text)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{imports}]> model {text}')
    for name in sorted(set(re.findall(r"\bf\d[\dx]*\b", text))):
        weights = np.random.default_rng(0).uniform(0.1, 1, [int(n) for n in name[1:].split("x")])
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), name))
    return model


def _int8_network():
    net = Network(np.int8)
    x = net.conv(net.input(1, 6, 4, 2), 4)
    return net.model(net.dense(net.pooled(net.apply("Add", x, net.depthwise(x))), 3))


def own_models():
    return {name: _parsed(*graph) for name, graph in _GRAPHS.items()} | {"int8": _int8_network()}


def onnx_models():
    """The node tests that come with the onnx package: nearly every operator, with operands as constants."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = [test for test in load_model_tests(kind="node") if "expanded" not in test.name]
    for test in tests:
        for port, value in list(zip(test.model.graph.input, test.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic):
                test.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
                test.model.graph.input.remove(port)
    return {test.name: test.model for test in tests if test.model.ByteSize() < 20_000}
