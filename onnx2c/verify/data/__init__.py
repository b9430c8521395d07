"""The data of `verify` and `quantize`. A new format is a module that fills a `Reading`, and a line in `samples.py`."""

from onnx2c.verify.data.reading import Sample
from onnx2c.verify.data.samples import Data, read_data

__all__ = ["Data", "Sample", "read_data"]
