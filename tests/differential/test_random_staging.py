"""Random models behind a flash cache, with packed weights, and with a weights file that is read by calls."""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from differential.effort import examples
from differential.judgement import check_case, check_retraining
from differential.random_models import cases
from differential.steps.layer_steps import conv, dense, pool, residual
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import numpy_helper

from onnx2c.compiler import translate
from onnx2c.errors import BudgetError
from onnx2c.options import Options
from onnx2c.planner.staging import candidates

CASES = st.one_of(cases(steps=[conv, conv, conv, dense, residual, pool]), cases())
# The layers are small, so the blocks must be too.
small_blocks = mock.patch.object(candidates, "_BLOCK_BYTES", (256, 1024))


def with_options(case, **options):
    return replace(case, options=case.options | options)


def coarsen(model):
    """Leaves a few levels to each tensor of weights."""
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.ndim > 1 and array.size >= 64 and array.dtype in (np.int8, np.uint8, np.float32):
            coarse = np.round(array * 8) / 8 if array.dtype == np.float32 else array // 16 * 16 + 8
            tensor.CopyFrom(numpy_helper.from_array(coarse.astype(array.dtype), tensor.name))


def check(case):
    with tempfile.TemporaryDirectory() as folder, small_blocks:
        return check_case(case, Path(folder), on_qemu=case.options["cpu"] != "generic")


@examples(4)
@given(CASES, st.sampled_from([256, 1024, 4096]))
def test_behind_a_flash_cache(case, size):
    check(with_options(case, flash_cache=size))


@pytest.mark.slow
@examples(8)
@given(CASES, st.sampled_from([None, 1024]))
def test_in_the_least_flash(case, cache):
    coarsen(case.model)
    coarsen(case.twin)
    case = replace(with_options(case, flash_cache=cache), ram_factor=None)
    with pytest.raises(BudgetError) as refusal, small_blocks:
        translate(case.model, Options.parse(**case.options | {"flash": 1}))
    check(with_options(case, flash=refusal.value.needed))


@examples(4)
@given(CASES, st.booleans())
def test_other_values_in_a_staged_weights_file(case, is_read):
    case = with_options(case, read_weights=is_read, flash_cache=None if is_read else 512)
    with tempfile.TemporaryDirectory() as folder, small_blocks:
        assume(check_retraining(case, Path(folder), on_qemu=case.options["cpu"] != "generic"))
