"""How elements are held in C. Kernels and the code generator share this."""

from __future__ import annotations

from onnx2c.ir.dtypes import BOOL, DOUBLE, FLOAT, STRING, DType, bits, is_narrow_float, limits, type_name


def value_type(dtype: DType) -> str:
    """The type of one element in an expression. A narrow float is held as its bits."""
    if is_narrow_float(dtype):
        return f"uint{8 * dtype.itemsize}_t"
    named = {BOOL: "bool", FLOAT: "float", DOUBLE: "double", STRING: "const char *"}
    return named.get(dtype) or f"{'u' if limits(dtype)[0] == 0 else ''}int{8 * dtype.itemsize}_t"


def memory_type(dtype: DType) -> str:
    """What a pointer to a tensor points at."""
    return "char" if dtype == STRING else "uint8_t" if bits(dtype) < 8 else value_type(dtype)


def type_suffix(dtype: DType) -> str:
    """A type as the names of helpers spell it: f32, i8, u64, bool, f8_e5m2."""
    return type_name(dtype).replace("uint", "u").replace("int", "i").replace("float", "f")
