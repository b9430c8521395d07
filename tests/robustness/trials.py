"""Give damaged models to `onnx2c compile`, each in a process of its own, and judge what happens.

PYTHONPATH=tests python tests/robustness/trials.py FIRST COUNT [--onnx-tests | --tflite] [--keep DIR]
"""

import argparse
import contextlib
import io
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import onnx
from robustness import seeds, tflite_mutations
from robustness.mutations import mutant
from support import WARNINGS, oracle

import onnx2c.frontend.tflite.translation  # noqa: F401  (once, and not in every child)
from onnx2c import compile_model
from onnx2c.cli.main import main
from onnx2c.frontend.load.model_file import load_model
from onnx2c.frontend.load.onnx_graph import declared_shape, needed_nodes, subgraphs

MOST_SECONDS = 10
MOST_BYTES = 8 * 10**8  # With a fresh Python and its libraries, that makes 1 GB.
EARLIER = dict.fromkeys(["m.c", "m.h", "m.json"], "earlier")


def trial(contents, folder, *flags):
    """One of "refused: MESSAGE", "compiled", "fault: WHAT" and "doubt: WHAT". Time is CPU time.

    A doubt is for a person to read: the model compiled and ONNX Runtime fails on it, which may be its own limit.
    """
    (folder / "m.onnx").write_bytes(contents)
    (folder / "out").mkdir(exist_ok=True)
    for name, text in EARLIER.items():
        (folder / "out" / name).write_text(text)
    verdict = folder / "verdict"
    verdict.write_text("fault: the compiler died")
    if (child := os.fork()) == 0:
        try:
            _judge(folder, flags, verdict)
        except BaseException as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            verdict.write_text(f"fault: {error!r:.400} at {Path(place.filename).name}:{place.lineno}")
        finally:
            os._exit(0)
    status = os.waitpid(child, 0)[1]
    found = verdict.read_text()
    return f"{found} of signal {os.WTERMSIG(status)}" if found.endswith("died") else found


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _judge(folder, flags, verdict):
    inherited = _peak_bytes()  # A forked child starts with all that earlier tests left in its parent.
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (inherited + 4 * MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("error")
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
        status = main(["compile", str(folder / "m.onnx"), "-o", str(folder / "out"), "--default-max=5", *flags])
    peak = _peak_bytes() - inherited
    assert peak < MOST_BYTES, f"it took {peak:,} bytes"
    message, written = printed.getvalue(), {path.name: path.read_text() for path in (folder / "out").iterdir()}
    assert message.replace("\n", "").isprintable() and len(message) < 5000, "the message is not plain text"
    if status:
        assert (status, written) == (1, EARLIER) and message.startswith("onnx2c: error: ")
        verdict.write_text(f"refused: {message}")
        return
    built = subprocess.run(["gcc", "-fsyntax-only", *WARNINGS, folder / "out/m.c"], capture_output=True, text=True)
    assert built.returncode == 0, f"its C does not build: {built.stderr.partition('error')[2]}"
    verdict.write_text("compiled")  # the judges below can themselves die of a model
    warnings.simplefilter("ignore")
    source = load_model(folder / "m.onnx")
    if not source.tflite and (objection := _objection(source.model)):
        # An invalid branch has had its warning, and a scalar K is one of the departures in docs/reference/limits.md.
        is_known = "a run that enters its" in message or "K input must be a one-dimensional" in objection
        verdict.write_text(f"{objection.replace('fault', 'doubt', is_known):.500}")


def _objection(model):
    """Why ONNX's checker, or failing that ONNX Runtime, rejects the part of a model that matters."""
    _keep_essentials(model.graph)
    model.ir_version = 10
    for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim if dim.dim_value == -1):
        dim.Clear()  # some exporters write it for "any size"
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return f"fault: compiled, though ONNX says {str(error)!r}"
    ports = [(port.type.tensor_type, declared_shape(port)) for port in model.graph.input]
    shapes = [[n if isinstance(n, int) else 1 for n in shape] for _, shape in ports]
    if all(isinstance(n, int) for _, shape in ports for n in shape) and sum(map(math.prod, shapes)) < 10**5:
        dtypes = [onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type) for kind, _ in ports]
        try:
            oracle(model, [np.full(s, "a" if t.kind == "O" else 1, t) for s, t in zip(shapes, dtypes, strict=True)])
        except Exception as error:
            return f"doubt: ONNX Runtime says {str(error)[-300:]!r}" if _blames_model(str(error)) else None
    return None


def _blames_model(message):
    is_own_limit = re.search(r"NOT_IMPLEMENTED|under development|not supported|only supports", message)
    return "ONNXRuntimeError" in message and not is_own_limit


def _keep_essentials(graph):
    """Unused nodes and the shapes that are declared for results bind nobody."""
    nodes, needed = needed_nodes(graph.node, [value.name for value in graph.output])
    kept = onnx.GraphProto(
        name="kept", node=nodes, initializer=[tensor for tensor in graph.initializer if tensor.name in needed]
    )
    stored = {tensor.name for tensor in graph.initializer}
    kept.input.extend(value for value in graph.input if value.name not in stored)
    kept.output.extend(onnx.ValueInfoProto(name=value.name) for value in graph.output)
    for inner in (inner for node in kept.node for inner in subgraphs(node)):
        _keep_essentials(inner)
        for value in inner.input:
            value.ClearField("type") if value.type.tensor_type.shape.dim else None
    graph.CopyFrom(kept)


def campaign(models, numbers, folder, mutant=mutant):
    """For each number: its mutant, what that was made from, and its verdict."""
    for number in numbers:
        random = Random(number)
        name = random.choice(sorted(models))
        contents, changes = mutant(models[name], random)
        cpu = random.choice(["generic", "cortex-m0", "cortex-m4", "cortex-m55"])
        yield contents, f"{number}: {name}, {' and '.join(changes)}, {cpu}", trial(contents, folder, f"--cpu={cpu}")


def warm_up(folder):
    """Import and compile templates once, and not in every child."""
    for cpu in ("generic", "cortex-m0", "cortex-m4", "cortex-m55"):
        for name in ("conv", "int8"):
            compile_model(seeds.own_models()[name], folder / "warm", cpu=cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--onnx-tests", action="store_true", help="damage ONNX's node tests instead of our models")
    parser.add_argument("--tflite", action="store_true", help="damage .tflite files")
    parser.add_argument("--keep", type=Path, help="a folder for the mutants that show a fault")
    arguments, counts = parser.parse_args(), Counter()
    chosen = seeds.onnx_models() if arguments.onnx_tests else seeds.own_models()
    chosen, damage = (tflite_mutations.seeds(), tflite_mutations.mutant) if arguments.tflite else (chosen, mutant)
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(Path(scratch))
        cases = campaign(chosen, range(arguments.first, arguments.first + arguments.count), Path(scratch), damage)
        for damaged, about, outcome in cases:
            counts[outcome.partition(":")[0]] += 1
            print(about, " ".join(outcome.split()), sep=": ", flush=True)
            if outcome.startswith("fault") and arguments.keep:
                (arguments.keep / f"{about.partition(':')[0]}.onnx").write_bytes(damaged)
    print(dict(counts))
    sys.exit(counts["fault"] > 0)
