"""WAV files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.ir.dtypes import INT16, Array, limits
from onnx2c.ir.program import Input
from onnx2c.verify.data.fitting import RecordingWindow, described, samples_of
from onnx2c.verify.data.reading import Destination, Reading

_USUAL_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)


def read_sound(path: Path, destination: Destination) -> Reading:
    """Full scale is 1, unless the input takes plain int16."""
    port, (recording, rate) = destination.only_port(), _decoded(path)
    length, channels = recording.shape
    if not length:
        raise CompileError("it holds no sound. Remove it.")
    if not (window := RecordingWindow.of(port, channels)):
        raise CompileError(
            f"it has {channels} channel{'s' if channels > 1 else ''}, and so does not fit {described(port)}. "
            "Convert it to the model's channels. If the model takes features and not sound, save those with numpy.save."
        )
    notes = _checked_rate(rate, destination.sample_rate, length, window, port)
    if length < window.shortest:
        notes.append(f"recordings of under {window.shortest:,} samples were padded with silence.")
        recording = np.pad(recording, [(0, window.shortest - length), (0, 0)])
    if port.view.dtype == INT16 and ("input", port.name) not in destination.program.quantization:
        recording = np.clip(np.rint(recording * 2**15), *limits(INT16)).astype(INT16)
    samples = [sample for piece in window.cut(recording) for sample in samples_of({port.name: piece}, destination)]
    return Reading(samples, notes=notes, sample_rate=rate)


def _decoded(path: Path) -> tuple[Array, int]:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise CompileError(f"a WAV file needs a package ({error}). Run `pip install soundfile`.") from None
    try:
        with path.open("rb") as file:
            recording, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise CompileError(
            f"it is damaged, or is no WAV file: {printable(error.error_string)} Save it again."
        ) from None
    return recording, rate


def _checked_rate(rate: int, stated: int | None, length: int, window: RecordingWindow, port: Input) -> list[str]:
    """Returns the notes. A model that states no rate shows it by taking just one second, or just this recording."""
    if stated and rate != stated:
        raise CompileError(f"its sample rate is {rate:,} Hz, and the model's is {stated:,} Hz. Resample it.")
    if stated:
        return []
    taken = window.longest if window.shortest == window.longest else None
    if taken != (rate if taken in _USUAL_RATES else length):
        raise CompileError(
            f"its sample rate is {rate:,} Hz, and nothing shows that this suits {described(port)}. "
            "Give the rate that the model was trained at with --sample-rate, and resample the file if that differs."
        )
    return [
        f"the model states no sample rate. The {rate:,} Hz of the recordings was taken, as it suits the length of "
        f"{quoted(port.name)}. Confirm it with --sample-rate."
    ]
