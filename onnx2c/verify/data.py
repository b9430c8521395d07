"""Read samples from `.npy` and `.npz` files and from model-zoo folders."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.load.stored import array_of
from onnx2c.ir import dims
from onnx2c.ir.dtypes import STRING, Array, is_float, limits, type_name
from onnx2c.ir.program import Input, Program

Sample = dict[str, Array]  # by the name of the input


def read_samples(
    paths: Sequence[str], program: Program, held: Collection[str] = (), declared: Sequence[str] = ()
) -> list[Sample]:
    """The inputs in `held` come from the state, so need no data.

    `declared` are the inputs of the file, by which a model-zoo folder is numbered even if some have been dropped.
    """
    numbered = list(dict.fromkeys([*declared, *(port.name for port in program.inputs)]))
    ports = [port for port in program.inputs if port.name not in held]
    samples: list[Sample] = []
    for path in (file for given in paths for file in _files(Path(given))):
        try:
            samples += _samples(_arrays(path, numbered, ports), program, ports)
        except CompileError as error:
            raise CompileError(f"{printable(str(path))}: {error}") from None
    if not samples:
        raise CompileError("the data holds no samples. Give a file with at least one.")
    return samples


def _files(path: Path) -> Iterator[Path]:
    """A folder of `input_K.pb` counts as one file."""
    if not path.is_dir() or any(path.glob("input_*.pb")):
        yield path
        return
    found = list(path.glob("test_data_set_*")) or [p for p in path.iterdir() if p.suffix.lower() in (".npy", ".npz")]
    if not found:
        raise CompileError(f"{printable(str(path))} holds no .npy or .npz files and no test_data_set folders.")
    yield from sorted(found, key=lambda p: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), p.name))


def _arrays(path: Path, numbered: Sequence[str], ports: Sequence[Input]) -> dict[str, Array]:
    try:
        if path.is_dir():
            files = {name: path / f"input_{k}.pb" for k, name in enumerate(numbered)}
            return {port.name: array_of(onnx.load_tensor(files[port.name])) for port in ports}
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise CompileError(
            f"cannot read {printable(Path(error.filename or path).name)}: {error.strerror}. Check the path."
        ) from None
    except (ValueError, EOFError, DecodeError, zipfile.BadZipFile):
        raise CompileError("it is damaged, or is not plain arrays. Save it with numpy.save or numpy.savez.") from None
    if len(arrays) == len(ports) == 1:
        return {ports[0].name: next(iter(arrays.values()))}
    if missing := [port.name for port in ports if port.name not in arrays]:
        raise CompileError(
            f"it has no array named {', '.join(map(quoted, missing))}. "
            "Save one for each input, under the input's name, with numpy.savez."
        )
    return arrays


def _samples(arrays: Mapping[str, Array], program: Program, ports: Sequence[Input]) -> list[Sample]:
    """An input with a single sample goes with every sample of the others."""
    columns = {port.name: _split(_converted(arrays[port.name], port, program), port) for port in ports}
    counts = {len(column) for column in columns.values()} - {1}
    if len(counts) > 1:
        listed = ", ".join(f"{len(column)} for {quoted(name)}" for name, column in columns.items())
        raise CompileError(f"the inputs have different numbers of samples: {listed}. Give each as many.")
    return [{name: c[k % len(c)] for name, c in columns.items()} for k in range(counts.pop() if counts else 1)]


def _split(array: Array, port: Input) -> list[Array]:
    """One sample, or several along the first axis. Either may lack the input's own leading axis of 1."""
    for has_samples, lacks_batch in (False, False), (True, True), (True, False), (False, True):
        shape = (1,) * lacks_batch + array.shape[has_samples:]
        fits = (dims.lower(n) <= extent <= dims.upper(n) for n, extent in zip(port.view.shape, shape, strict=True))
        if len(shape) == port.view.rank and array.ndim >= has_samples and all(fits):
            return [array[k, ...].reshape(shape) for k in range(len(array))] if has_samples else [array.reshape(shape)]
    wanted = ", ".join(str(n) if isinstance(n, int) else "{}..{}".format(*dims.bounds(n)) for n in port.view.shape)
    raise CompileError(
        f"its shape {list(array.shape)} does not fit the input {quoted(port.name)}, which is [{wanted}]. "
        "Give one sample of that shape or a stack of them, or change the bounds with --dim."
    )


def _converted(array: Array, port: Input, program: Program) -> Array:
    """Floats for a quantised input are real values."""
    dtype, is_text = port.view.dtype, array.dtype.kind in "USO"
    levels = program.quantization.get(("input", port.name))
    if array.dtype == dtype:
        return array
    if is_text and dtype == STRING:
        return (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).astype(STRING)
    if array.dtype.kind in "biuf" and dtype != STRING:
        if levels and is_float(array.dtype) and not is_float(dtype):
            array = np.clip(
                np.rint(array.astype(np.float32) / np.float32(levels.scale)) + levels.zero_point, *limits(dtype)
            )
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if is_float(dtype) or np.array_equal(converted, array):
            return converted
    raise CompileError(
        f"its {array.dtype.name} values do not fit the input {quoted(port.name)}, which is {type_name(dtype)}. "
        "Convert them first."
    )
