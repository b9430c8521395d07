"""A tuned file says so when it is built in a way that loses the tuning."""

import subprocess

import pytest
from networks import Network
from support import WARNINGS, compiled

M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("tuned"), Network()
    compiled(net.model(net.conv(net.input(1, 4, 4, 4), 4)), cpu="cortex-m4").write(folder)
    return folder / "model.c"


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ([*M4, "-O2"], ""),
        ([*M4, "-O0"], "without optimisation model is slow"),
        (["arm-none-eabi-gcc", "-mcpu=cortex-m3", "-Os"], "rule out tuned kernels of model"),
        (["clang", "-O2"], "rule out tuned kernels of model"),
        (["clang", "-O2", "-DONNX2C_PORTABLE"], ""),
        (["clang", "-O0", "-DONNX2C_NO_WARNINGS"], ""),
    ],
)
def test_it_warns_and_still_builds_under_werror(source, command, warning):
    said = subprocess.run([*command, *WARNINGS, "-fsyntax-only", source], capture_output=True, text=True, check=True)
    assert warning in said.stderr if warning else said.stderr == ""
