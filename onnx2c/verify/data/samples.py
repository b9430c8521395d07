"""Read the files and folders of `--data`, each with the reader of its format."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.stages.images import ImageRegion
from onnx2c.ir.dtypes import Array
from onnx2c.ir.program import Program
from onnx2c.options import Options
from onnx2c.verify.data.arrays import read_numpy, read_zoo_folder
from onnx2c.verify.data.csv_samples import read_csv
from onnx2c.verify.data.folders import listed
from onnx2c.verify.data.pictures import PICTURE_SUFFIXES, read_picture
from onnx2c.verify.data.reading import Destination, Reading, Sample
from onnx2c.verify.data.sound import read_sound

_READERS: dict[str, Callable[[Path, Destination], Reading]] = {
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".wav": read_sound,
    **dict.fromkeys(PICTURE_SUFFIXES, read_picture),
}
_LOGS = (".txt", ".log", ".dat")  # read as CSV when they are named, but in a folder they may be anything
_ARCHIVES = (".zip", ".gz", ".tgz", ".tar")
_NUMPY_MARKS = (b"\x93NUM", b"PK\3\4")


@dataclass
class Data:
    samples: list[Sample] = field(default_factory=list)
    classes: list[str | None] = field(default_factory=list)  # the name of each sample's
    class_names: set[str] = field(default_factory=set)  # also of those with no samples
    notes: list[str] = field(default_factory=list)
    pictures: dict[int, Array] = field(default_factory=dict)  # by the number of the sample

    def at(self, positions: Sequence[int]) -> Data:
        return replace(
            self,
            samples=[self.samples[k] for k in positions],
            classes=[self.classes[k] for k in positions if self.classes],
            pictures={number: self.pictures[k] for number, k in enumerate(positions) if k in self.pictures},
        )


def read_data(
    paths: Sequence[str],
    program: Program,
    held: Collection[str] = (),
    declared: Sequence[str] = (),
    sample_rate: int | None = None,
    options: Options | None = None,
    seen: ImageRegion | None = None,
) -> Data:
    """The inputs in `held` come from the state, so need no data.

    `declared` are the inputs of the file, by which a model-zoo folder is numbered even if some have been dropped.
    """
    numbered = list(dict.fromkeys([*declared, *(port.name for port in program.inputs)]))
    ports = [port for port in program.inputs if port.name not in held]
    data = Data()
    orders: dict[frozenset[str], Sequence[str]] = {}  # of the channels, in the first file that has those
    for path in map(Path, paths):
        with blaming(path):
            listing = listed(path, _READERS)
        data.notes += listing.notes
        for file, folder_class in listing.files.items():
            with blaming(file):
                reading = _reader(file)(
                    file, Destination(program, ports, numbered, sample_rate, options or Options(), seen)
                )
                _require_order(reading.channels, orders.setdefault(frozenset(reading.channels), reading.channels))
            if not reading.classes:  # a column of labels overrules the folders, which may then be subjects or days
                data.class_names.update(listing.classes)
            sample_rate = sample_rate or reading.sample_rate  # the recordings must agree
            if reading.picture is not None:
                data.pictures[len(data.samples)] = reading.picture
            data.samples += reading.samples
            data.classes += reading.classes or [folder_class] * len(reading.samples)
            data.notes += (note for note in reading.notes if note not in data.notes)
    if not data.samples:
        raise CompileError("the data holds no samples. Give a file with at least one.")
    data.class_names.update(filter(None, data.classes))
    return data


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = printable(Path(error.filename or path).name)
        raise CompileError(f"{printable(str(path))}: cannot read {name}: {error.strerror}. Check the path.") from None
    except CompileError as error:
        raise CompileError(f"{printable(str(path))}: {error}") from None


def _require_order(channels: Sequence[str], earlier: Sequence[str]) -> None:
    if all(channels) and channels != earlier:
        raise CompileError(
            f"its columns are {', '.join(map(quoted, channels))}, and an earlier file has them in another order. "
            "Put them in the order that the model takes."
        )


def _reader(path: Path) -> Callable[[Path, Destination], Reading]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_zoo_folder
    if suffix in _READERS:
        return _READERS[suffix]
    with path.open("rb") as file:
        start = file.read(4)
    if start in _NUMPY_MARKS and suffix not in (".zip", ".xlsx", ".ods"):
        return read_numpy
    if suffix in _LOGS:
        return read_csv
    remedy = "Unpack it, and give the folder" if suffix in _ARCHIVES else "Save it as one of those"
    raise CompileError(f"it is none of the kinds of data that are read: {', '.join(_READERS)}. {remedy}.")
