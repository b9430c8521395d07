"""Build systems take a .tflite file as they take an ONNX one."""

import numpy as np
import pytest
from integration.projects import CMakeProject, run
from tflite_files import LiteRt, classifier, streaming_convolution

from onnx2c.integration import environment

MAIN = """
#include <stdio.h>
#include "stream.h"
static stream_arena_t arena;
int main(void) {
    stream_init(&arena);
    for (int i = 0; i < 3; i++) stream_input_t0_0(&arena)[i] = 1.0f;
    if (stream_run(&arena) != ONNX2C_OK) return 1;
    printf("%f", (double)stream_output_OUTPUT(&arena)[0]);
    return 0;
}
"""


@pytest.mark.slow
def test_cmake_builds_and_verifies_one(tmp_path):
    contents = streaming_convolution("float32")
    reference = LiteRt(contents)
    lines = """
    add_executable(firmware main.c)
    find_package(onnx2c REQUIRED)
    onnx2c_add_model(stream MODEL stream.tflite TARGET firmware STATELESS TEST)
    """
    main = MAIN.replace("OUTPUT", reference.interpreter.get_output_details()[0]["name"])
    project = CMakeProject.create(tmp_path, lines, {"main.c": main}, board=False)
    (tmp_path / "stream.tflite").write_bytes(contents)
    project.configure()
    project.build()
    expected = reference.run([np.ones((1, 1, 1, 3), np.float32)])[0].flat[0]
    assert abs(float(run(project.build_dir / "firmware")) - expected) < 1e-5
    assert "agrees with LiteRT" in project.test()


def test_a_build_needs_only_the_packages_for_its_format(tmp_path):
    (tmp_path / "a.tflite").write_bytes(classifier())
    (tmp_path / "b.onnx").write_bytes(b"anything else")
    tflite, onnx = (set(environment.needs(tmp_path / name, verifies=True)) for name in ("a.tflite", "b.onnx"))
    assert tflite - onnx == {environment.TFLITE_SCHEMA, environment.LITERT}
    assert onnx - tflite == {environment.ONNX_RUNTIME}
