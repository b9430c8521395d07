"""Random networks with random hops, against the same networks on a whole window or signal."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from differential.effort import examples
from differential.random_signal_networks import KINDS, SignalNetwork
from hopping import assert_same, at_once, hops_of, last
from hypothesis import given
from hypothesis import strategies as st
from support import Built

from onnx2c.compiler import optimized_program
from onnx2c.options import Options
from onnx2c.verify.delays import run_in_turn
from onnx2c.verify.executable import Request

SEEDS = st.integers(0, 2**32)
OPTIONS = [{}, {"step": 200}, {"optimize": "ram"}, {"external": "x0"}, {"fast_ram": 2048}, {"cores": 2}]
OPTIONS += [{"flash_cache": 256}, {"read_weights": True}]
_RUNS = 7  # after the warm-up
_MOST_LOOK_AHEAD = 600


def check_network(case, program, run):
    """`run` takes the inputs of each run, and gives the outputs of each."""
    warmup, axis = program.hop.warmup_runs, case.axis
    fed = (warmup + case.reach // case.hop + _RUNS) * case.hop
    (signal,) = case.net.data(time=fed + _MOST_LOOK_AHEAD * (case.kind == "endless"))
    outputs = [y for (y,) in run(hops_of(signal.take(range(fed), axis), axis, case.hop))][warmup:]
    if case.kind == "endless":
        got, (whole,) = np.concatenate(outputs, axis), at_once(case.model, [signal], dim={"time": signal.shape[axis]})
        assert_same(got, whole.take(range(got.shape[axis]), axis))
    elif not program.hop.sees_past:
        for number in 0, 1, _RUNS - 1:
            window = last(signal.take(range((warmup + number + 1) * case.hop), axis), axis, case.window)
            assert_same(outputs[number], *at_once(case.model, [window], dim={"time": case.window}))
    elif not program.hop.stops:  # every layer sees the past, as it does at the end of a longer window
        length = fed - (fed - case.window) % case.hop
        (whole,) = at_once(case.model, [last(signal, axis, length)], dim={"time": length})
        assert_same(outputs[-1], last(whole, axis, outputs[-1].shape[axis]))


def check_in_numpy(case):
    program = optimized_program(case.model, Options.parse(**case.options))
    check_network(case, program, lambda requests: run_in_turn(program, requests))


def check_in_c(case, **options):
    with tempfile.TemporaryDirectory() as folder:
        built = Built(case.model, Path(folder), **case.options, **options)

        def run(requests):
            stepped = (Request(inputs, is_stepped=bool(options.get("step"))) for inputs in requests)
            return [outcome.outputs for outcome in built.run(*stepped)]

        check_network(case, built.compilation.plan.program, run)


@pytest.mark.parametrize("kind", KINDS)
@examples(10)
@given(SEEDS)
def test_in_numpy(kind, seed):
    check_in_numpy(SignalNetwork(seed, kind))


@examples(6)
@given(SEEDS)
def test_a_long_reach_in_numpy(seed):
    check_in_numpy(SignalNetwork(seed, "endless", is_far=True))


@examples(6)
@given(SEEDS, st.sampled_from(KINDS), st.sampled_from(OPTIONS))
def test_on_the_host_under_the_sanitizers(seed, kind, options):
    check_in_c(SignalNetwork(seed, kind), **options)


@pytest.mark.slow
@examples(20)
@given(SEEDS, st.sampled_from(KINDS), st.sampled_from(["cortex-m0", "cortex-m4", "cortex-m55", "esp32s3"]))
def test_on_qemu(seed, kind, cpu):
    check_in_c(SignalNetwork(seed, kind), cpu=cpu)
