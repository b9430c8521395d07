"""Ways to damage a model: its bytes, or its structure."""

import contextlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

INTEGERS = [0, 1, 2, 3, 4, 5, 7, -1, -2, -5, 64, 65536, 10**6, 2**27, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e6, 1e30, 1e-42, float("inf"), float("nan")]
TYPES = [np.float32, np.float64, np.float16, np.int8, np.uint8, np.int32, np.int64, np.bool_, np.uint64]
TEXTS = ["", "*/ x", "\x1b[2J\n", "$name", 'a;"b', "int", "??/", "é" * 3000, "VALID", "LEAF", "max", "cubic", "edge"]


def mutant(model, random):
    """The bytes of a damaged copy, and the names of what was done to it."""
    if random.random() < 0.25:
        change = random.choice([truncate, overwrite, flip_bit, splice])
        return bytes(change(bytearray(model.SerializeToString()), random)), [change.__name__]
    copy, done, count = onnx.ModelProto.FromString(model.SerializeToString()), [], random.choice([1, 1, 1, 2])
    while len(done) < count:
        change = random.choice(STRUCTURAL)
        with contextlib.suppress(IndexError):  # the model has nothing of that kind
            change(copy, random)
            done.append(change.__name__)
    return copy.SerializeToString(), done


def truncate(data, random):
    return data[: random.randrange(len(data))]


def overwrite(data, random):
    for _ in range(random.randint(1, 3)):
        data[random.randrange(len(data))] = random.choice([0, 0x7F, 0x80, 0xFF, random.randrange(256)])
    return data


def flip_bit(data, random):
    data[random.randrange(len(data))] ^= 1 << random.randrange(8)
    return data


def splice(data, random):
    at, source = random.randrange(len(data)), random.randrange(len(data))
    return data[:at] + data[source : source + random.randrange(9)] + data[at + random.randrange(9) :]


def _all(record, kind):
    found = [record] if isinstance(record, kind) else []
    for field, value in record.ListFields():
        if field.type == field.TYPE_MESSAGE:
            found += [x for inner in (value if hasattr(value, "extend") else [value]) for x in _all(inner, kind)]
    return found


def _any(model, kind, random):
    return random.choice(_all(model, kind))


def _change_list(values, choices, random):
    action = random.random()
    if action < 0.2:
        values.append(random.choice(choices))
    elif action < 0.4:
        del values[random.choice(range(len(values)))]
    else:
        values[random.choice(range(len(values)))] = random.choice(choices)


def any_field(model, random):
    record = random.choice(_all(model, object))
    field, value = random.choice(record.ListFields())
    choices = {field.TYPE_STRING: TEXTS, field.TYPE_INT64: INTEGERS, field.TYPE_INT32: range(-1, 30)}.get(field.type)
    if choices and isinstance(value, int | str) and random.random() < 0.7:
        setattr(record, field.name, random.choice(choices))
    elif hasattr(value, "extend") and random.random() < 0.7:
        value.append(random.choice(value))
    else:
        record.ClearField(field.name)


def rewire(model, random):
    """Makes cycles, missing tensors, and operands of the wrong type, shape or number."""
    names = [name for node in _all(model, onnx.NodeProto) for name in (*node.input, *node.output)]
    node = _any(model, onnx.NodeProto, random)
    _change_list(node.input if random.random() < 0.8 else node.output, [*names, "", "ghost"], random)


def swap_operator(model, random):
    node = _any(model, onnx.NodeProto, random)
    schemas = [s for s in onnx.defs.get_all_schemas() if s.min_input <= len(node.input) <= s.max_input]
    schema = random.choice(sorted(schemas, key=lambda s: s.name))
    node.op_type, node.domain = schema.name, schema.domain
    kept = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
    del node.attribute[:]
    node.attribute.extend(kept)


def attribute_value(model, random):
    attribute = _any(model, onnx.AttributeProto, random)
    texts = [text.encode() for text in TEXTS] + [b"\xff"]
    for one, many, choices in (("i", "ints", INTEGERS), ("f", "floats", FLOATS), ("s", "strings", texts)):
        if attribute.HasField(one):
            setattr(attribute, one, random.choice(choices))
        elif getattr(attribute, many):
            _change_list(getattr(attribute, many), choices, random)


def attribute_type(model, random):
    attribute = _any(model, onnx.AttributeProto, random)
    value = random.choice([1, 1.0, "1", [1], [1.0], ["1"], numpy_helper.from_array(np.ones(1))])
    attribute.CopyFrom(helper.make_attribute(attribute.name, value))


def new_attribute(model, random):
    node = _any(model, onnx.NodeProto, random)
    schemas = [s for s in onnx.defs.get_all_schemas() if s.name == node.op_type]
    name, about = random.choice(sorted(random.choice(schemas).attributes.items()))
    choices = {"INT": INTEGERS, "FLOAT": FLOATS, "STRING": TEXTS}.get(about.type.name.removesuffix("S"), [])
    value = random.choices(choices, k=random.randint(1, 4)) if about.type.name[-1] == "S" else random.choice(choices)
    node.attribute.append(helper.make_attribute(name, value))


def input_shape(model, random):
    shape = random.choice(model.graph.input).type.tensor_type.shape
    _change_list(extents := [dim.dim_param or dim.dim_value for dim in shape.dim], [*INTEGERS, "n", "m"], random)
    shape.CopyFrom(helper.make_tensor_type_proto(1, extents).tensor_type.shape)


def input_type(model, random):
    random.choice(model.graph.input).type.tensor_type.elem_type = random.randrange(28)


def stored_length(model, random):
    tensor = _any(model, onnx.TensorProto, random)
    if tensor.raw_data and random.random() < 0.5:
        tensor.raw_data = random.choice([tensor.raw_data[:-1], tensor.raw_data * 2, b""])
    else:
        _change_list(tensor.dims, INTEGERS, random)


def stored_value(model, random):
    """The tensor stays well formed, with another type, shape or element."""
    tensor = _any(model, onnx.TensorProto, random)
    with (
        contextlib.suppress(ValueError, TypeError, KeyError, NotImplementedError, OverflowError),
        np.errstate(all="ignore"),
    ):
        array, action = numpy_helper.to_array(tensor).copy(), random.random()
        if action < 0.2:
            array = array.astype(random.choice(TYPES))
        elif action < 0.6:
            _change_list(shape := list(array.shape), [0, 1, 2, 3, 5], random)
            array = np.resize(array, shape)
        else:
            value = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
            array.flat[random.choice(range(array.size))] = value.astype(array.dtype)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def other_opset(model, random):
    _any(model, onnx.OperatorSetIdProto, random).version = random.randrange(28)


STRUCTURAL = [any_field, rewire, swap_operator, attribute_value, attribute_type, new_attribute, input_shape]
STRUCTURAL += [input_type, stored_length, stored_value, other_opset, attribute_value, input_shape, stored_value]
