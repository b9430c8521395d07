"""The names of a model's classes, from `--classes` or from its metadata."""

from __future__ import annotations

import ast
import io
import json
from pathlib import Path

import onnx

from onnx2c.errors import CompileError, printable
from onnx2c.options import Options

_NAMES_KEY = "names"  # in a model's metadata, where YOLOv5 and Ultralytics write a dict


def class_names(model: onnx.ModelProto, options: Options) -> tuple[str, ...]:
    """Empty if they are not known."""
    if options.classes:
        return _in_file(options.classes)
    stated = next((entry.value for entry in model.metadata_props if entry.key == _NAMES_KEY), "")
    try:
        names = ast.literal_eval(stated)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ()  # another tool may mean something else by that key
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    return tuple(names) if isinstance(names, list) and all(isinstance(name, str) for name in names) else ()


def _in_file(path: str) -> tuple[str, ...]:
    shown = printable(path)
    try:
        contents = Path(path).read_bytes()
        text = contents.decode(json.detect_encoding(contents))
    except OSError as error:
        raise CompileError(f"--classes cannot read {shown}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise CompileError(f"--classes: {shown} is not UTF-8. Save it as that.") from None
    names = tuple(line.strip() for line in io.StringIO(text.rstrip("\x1a").rstrip(), None)) or ("",)
    if "" in names:
        raise CompileError(
            f"--classes: line {names.index('') + 1} of {shown} is empty. Put a name on each line, in the model's order."
        )
    return names
