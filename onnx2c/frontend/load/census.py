"""Count the records of a file before Protobuf parses it, since two bytes there can take hundreds in memory."""

from __future__ import annotations

import functools
import re
from typing import Any

import onnx

from onnx2c.errors import CompileError
from onnx2c.limits import MOST_FIELDS, MOST_RECORDS

_LENGTH_PREFIXED = 2
_SCALARS = {0: rb"[\x80-\xff]{0,9}[\x00-\x7f]", 1: rb".{8}", 3: b"", 4: b"", 5: rb".{4}"}  # by wire type
_VARINT = re.compile(_SCALARS[0])


def too_many_records() -> CompileError:
    return CompileError(f"the model has over {MOST_RECORDS:,} nodes, attributes and tensors. Use a smaller one.")


def check_census(contents: bytes) -> None:
    """It stops at the first damage, where Protobuf stops too."""
    records = fields = at = 0
    within: list[tuple[Any, int]] = [(onnx.ModelProto.DESCRIPTOR, len(contents))]  # each record, and where it ends
    while within:
        descriptor, end = within[-1]
        if at >= end:
            within.pop()
            continue
        if not (tag := _VARINT.match(contents, at)):
            return
        number, wire_type = divmod(_number(tag[0]), 8)
        if wire_type != _LENGTH_PREFIXED:
            if wire_type not in _SCALARS or not (run := _run_of(tag[0], wire_type).match(contents, at)):
                return
            at, fields = run.end(), fields + 1
        elif length := _VARINT.match(contents, tag.end()):
            field, at, fields = descriptor.fields_by_number.get(number), length.end(), fields + 1
            if field and field.message_type:
                within.append((field.message_type, at + _number(length[0])))
                records += 1
            else:
                at += _number(length[0])
        else:
            return
        if records > MOST_RECORDS:
            raise too_many_records()
        if fields > MOST_FIELDS:
            raise CompileError(f"the model has over {MOST_FIELDS:,} names and other fields. Use a smaller one.")


@functools.lru_cache
def _run_of(tag: bytes, wire_type: int) -> re.Pattern[bytes]:
    """ONNX stores a list of numbers as one field for each. They take little memory, and count as one."""
    return re.compile(b"(?:%s%s){1,1024}" % (re.escape(tag), _SCALARS[wire_type]), re.DOTALL)


def _number(varint: bytes) -> int:
    return varint[0] if len(varint) == 1 else sum((byte & 127) << 7 * k for k, byte in enumerate(varint))
