"""Trains digits.onnx, a small int8 convolutional network, and writes src/samples.h.

Needs scikit-learn and onnxruntime. The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits"
by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from onnxruntime import quantization
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
SHAPES = {"w1": (16, 1, 3, 3), "b1": (16,), "w2": (32, 16, 3, 3), "b2": (32,), "w3": (10, 32 * 4 * 4), "b3": (10,)}
NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
digits (float[1, 1, 8, 8] pixels) => (float[1, 10] logits) {
    conv1 = Conv <pads = [1, 1, 1, 1]> (pixels, w1, b1)
    relu1 = Relu (conv1)
    conv2 = Conv <pads = [1, 1, 1, 1]> (relu1, w2, b2)
    relu2 = Relu (conv2)
    pooled = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (relu2)
    flat = Flatten (pooled)
    logits = Gemm <transB = 1> (flat, w3, b3)
}
"""


def windows(x):
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def convolve(x, weights):
    return np.einsum("nchwij,ocij->nohw", windows(x), weights, optimize=True)


def gradients(p, x, labels):
    """Of the cross-entropy of NETWORK, for each parameter."""
    relu1 = np.maximum(convolve(x, p["w1"]) + p["b1"][:, None, None], 0)
    relu2 = np.maximum(convolve(relu1, p["w2"]) + p["b2"][:, None, None], 0)
    flat = relu2.reshape(-1, 32, 4, 2, 4, 2).mean(axis=(3, 5)).reshape(len(x), -1)
    logits = flat @ p["w3"].T + p["b3"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))

    d3 = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(x)
    d2 = (d3 @ p["w3"]).reshape(-1, 32, 4, 4).repeat(2, axis=2).repeat(2, axis=3) / 4 * (relu2 > 0)
    d1 = convolve(d2, p["w2"].swapaxes(0, 1)[:, :, ::-1, ::-1]) * (relu1 > 0)
    return {
        "w1": np.einsum("nchwij,nohw->ocij", windows(x), d1, optimize=True),
        "b1": d1.sum(axis=(0, 2, 3)),
        "w2": np.einsum("nchwij,nohw->ocij", windows(relu1), d2, optimize=True),
        "b2": d2.sum(axis=(0, 2, 3)),
        "w3": d3.T @ flat,
        "b3": d3.sum(axis=0),
    }


def train(images, labels, epochs=25):
    random = np.random.default_rng(0)
    parameters = {
        name: random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape) * (len(shape) > 1)
        for name, shape in SHAPES.items()
    }
    velocity = dict.fromkeys(parameters, 0)
    for epoch in range(epochs):
        for batch in np.array_split(random.permutation(len(images)), len(images) // 32):
            for name, gradient in gradients(parameters, images[batch], labels[batch]).items():
                velocity[name] = 0.9 * velocity[name] - 0.05 * (1 - epoch / epochs) * gradient
                parameters[name] += velocity[name]
    model = onnx.parser.parse_model(NETWORK)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), name) for name, v in parameters.items())
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images):
        self.feeds = ({"pixels": image[None]} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def quantize(model, images):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        quantization.quantize_static(model, path, Calibration(images), per_channel=True)
        return onnx.load(path)


def accuracy(model, images, labels):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return np.mean([session.run(None, {"pixels": image[None]})[0].argmax() for image in images] == labels)


def with_int8_ends(model):
    """Cut off the first QuantizeLinear and the last DequantizeLinear, so that no float is left."""
    first = next(node for node in model.graph.node if "pixels" in node.input)
    last = next(node for node in model.graph.node if "logits" in node.output)
    ends = {first.output[0]: "image", last.input[0]: "scores"}
    for node in model.graph.node:
        node.input[:] = [ends.get(name, name) for name in node.input]
        node.output[:] = [ends.get(name, name) for name in node.output]
    return onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(["image"], ["scores"])


def write_samples(images, labels):
    """The first held-out image of each digit."""
    lines = [
        '/* Written by train.py. Held-out images of "Optical Recognition of Handwritten Digits" by E. Alpaydin and',
        "   C. Kaynak (UCI Machine Learning Repository): 8 by 8 pixels, from 0 to 16. */",
        "#include <stdint.h>",
        "",
        "static const struct { uint8_t label, pixels[64]; } samples[] = {",
    ]
    for digit in range(10):
        halves = (images[list(labels).index(digit)] * 16).astype(int).reshape(2, 32)
        first, second = (",".join(f"{pixel:2}" for pixel in half) for half in halves)
        lines += [f"    {{{digit}, {{{first},", f"         {second}}}}},"]
    (HERE / "src/samples.h").write_text("\n".join([*lines, "};", ""]))


if __name__ == "__main__":
    digits = load_digits()
    pixels = np.float32(digits.images[:, None] / 16)
    seen, unseen, seen_labels, unseen_labels = train_test_split(pixels, digits.target, random_state=0)
    quantized = quantize(train(seen, seen_labels), seen[:300])
    print(f"int8 accuracy on {len(unseen)} held-out images: {accuracy(quantized, unseen, unseen_labels):.1%}")
    onnx.save(with_int8_ends(quantized), HERE / "digits.onnx")
    write_samples(unseen, unseen_labels)
