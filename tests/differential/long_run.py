"""Run numbered random models through C, going on past each failure. It prints a line of JSON for each."""

import argparse
import json
import random
import tempfile
import traceback
from pathlib import Path

import pytest
from differential.judgement import check_case, check_retraining
from differential.random_models import CPUS, random_case
from differential.steps.attention_steps import ATTENTION_STEPS
from differential.steps.dynamic_steps import DYNAMIC_STEPS
from differential.steps.map_steps import MAP_STEPS
from differential.steps.packed_steps import PACKED_STEPS
from differential.steps.reading_steps import READING_STEPS
from differential.steps.signal_steps import SIGNAL_STEPS

_STYLES = "float", "qdq", "qdq", "qoperator", "mixed", "wide"
_FAMILIES = [()] * 15 + [ATTENTION_STEPS, DYNAMIC_STEPS, MAP_STEPS, PACKED_STEPS, READING_STEPS, SIGNAL_STEPS]
_QEMU_PERIOD, _RETRAINING_PERIOD = 10, 19


def numbered_case(number):
    """The case, and whether it runs on QEMU. The host runs half of its cases as portable stand-ins."""
    generator, on_qemu = random.Random(number), number % _QEMU_PERIOD == 0
    cpus = CPUS + ("generic",) * len(CPUS) * (not on_qemu)
    return random_case(generator.randint, cpus, _STYLES, generator.choice(_FAMILIES)), on_qemu


def outcome(number):
    record = {"number": number}
    try:
        case, on_qemu = numbered_case(number)
        record |= {"on_qemu": on_qemu, "cpu": case.options["cpu"], "nodes": len(case.model.graph.node)}
        with tempfile.TemporaryDirectory() as folder:
            if number % _RETRAINING_PERIOD == 0:
                record["is_retrained"] = check_retraining(case, Path(folder), on_qemu=on_qemu)
            if not record.get("is_retrained"):
                check_case(case, Path(folder), on_qemu=on_qemu)
    except (Exception, pytest.fail.Exception):
        record["failure"] = traceback.format_exc()
    return record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    arguments, has_failed = parser.parse_args(), False
    for number in range(arguments.first, arguments.first + arguments.count):
        print(json.dumps(record := outcome(number)), flush=True)
        has_failed |= "failure" in record
    raise SystemExit(has_failed)
