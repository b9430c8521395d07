"""Small C functions that generated code calls. Each is a macro in one of the templates here.

An instruction set adds its own in `kernels/isa/*/helpers.c.j2`.

A helper's name is its macro's, then the suffix of a type if it takes one: `exp_f32`, `div_i64`, `high32`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import ml_dtypes
import numpy as np
import onnx

import onnx2c
from onnx2c.codegen.statements.literals import literal
from onnx2c.ir.c_types import type_suffix, value_type
from onnx2c.ir.dtypes import FLOAT, DType, bits, is_float, is_integer, is_narrow_float, limits
from onnx2c.kernels.templates import float_literal
from onnx2c.templates import environment_beside

# The bytes of those that are large or stand apart, by macro. A small one is counted where it is used.
_CODE_BYTES = {
    "exp": 100,
    "exp_tail": 200,
    "erf": 300,
    "sigmoid_tail": 100,
    "tanh_tail": 200,
    "log_edges": 200,
    "quantize_near_tie": 160,
    "clamp_levels": 180,
    "move": 140,
    "unpack": 260,
    "whole_root": 100,
    "encode": 140,
    "decode": 80,
    "copy_text": 60,
    "text_substring": 100,
    "text_join": 160,
}


def helper_source(name: str, c_name: str, helper: Callable[[str], str], string_bytes: int) -> str:
    """The definition of a function called `c_name`. `helper` gives the C names of those that it calls."""
    macro, dtype = _macro_and_type(name)
    facts = {"name": c_name, "string_bytes": string_bytes} | (_facts(dtype) if dtype is not None else {})
    module = _environment().get_template(_template_names()[macro]).module
    return str(getattr(module, macro)(facts, helper)).strip()


def helper_bytes(name: str) -> int:
    return _CODE_BYTES.get(_macro_and_type(name)[0], 0)


def _macro_and_type(name: str) -> tuple[str, DType | None]:
    for suffix, dtype in _types().items():
        macro = name.removesuffix(f"_{suffix}")
        if macro != name and macro in _template_names():
            return macro, dtype
    return name, None


@cache
def _types() -> dict[str, DType]:
    dtypes = map(onnx.helper.tensor_dtype_to_np_dtype, onnx.helper.get_all_tensor_dtypes())
    return {type_suffix(dtype): dtype for dtype in dtypes}


@cache
def _environment() -> jinja2.Environment:
    environment = environment_beside(onnx2c.__file__)
    environment.filters["float"] = float_literal
    return environment


@cache
def _template_names() -> dict[str, str]:
    """The template of each macro. Jinja is slow to compile one, so it gets only those that a model needs."""
    package = Path(onnx2c.__file__).parent
    return {
        macro: path.relative_to(package).as_posix()
        for path in [*Path(__file__).parent.glob("*.j2"), *package.glob("kernels/isa/*/helpers.c.j2")]
        for macro in re.findall(r"{% macro (\w+)", path.read_text("utf-8"))
    }


def _facts(dtype: DType) -> dict[str, Any]:
    facts: dict[str, Any] = {"T": value_type(dtype), "suffix": type_suffix(dtype), "is_float": is_float(dtype)}
    facts["bits"] = bits(dtype)
    if is_integer(dtype):
        low, high = limits(dtype)
        facts |= {"U": "uint64_t" if dtype.itemsize == 8 else "uint32_t", "low": low, "high": high}
        facts |= {"MIN": literal(np.asarray(low, dtype)), "MAX": literal(np.asarray(high, dtype))}
    return facts | (_float_format(dtype) if is_narrow_float(dtype) else {})


def _float_format(dtype: DType) -> dict[str, Any]:
    """The formats differ in what stands for NaN, infinity and -0. Asking ml_dtypes keeps C and NumPy in step."""

    def code(value: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.asarray(value, FLOAT).astype(dtype).view(f"u{dtype.itemsize}"))

    info = ml_dtypes.finfo(dtype)
    sign_bit = np.asarray(1 << (bits(dtype) - 1), f"u{dtype.itemsize}").view(dtype)
    return {
        "mantissa": info.nmant,
        "bias": code(1.0) >> info.nmant,
        "tiny": float(info.smallest_subnormal),
        "largest": code(float(info.max)),
        "has_infinity": bool(np.isinf(np.asarray(np.inf, FLOAT).astype(dtype))),
        "sign_alone_is_nan": bool(np.isnan(sign_bit)),
        "nan": (code(np.nan), code(-np.nan)),
        "overflow": (code(np.inf), code(-np.inf)),
    }
