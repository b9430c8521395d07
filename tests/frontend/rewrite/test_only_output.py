"""`--only-output`."""

import numpy as np
import onnx
import pytest
from support import Built, compiled, parse

from onnx2c import CompileError
from onnx2c.cli.main import main


def policy(noise="RandomNormalLike(mean)"):
    return parse(f"""(float explore, float[2] obs, float[2] total)
        => (float[2] sampled, float[2] mean, float[2] next) {{
        hidden = Neg(obs)  mean = Abs(hidden)  next = Add(total, obs)
        noise = {noise}  scaled = Mul(noise, explore)  sampled = Add(mean, scaled) }}""")


def names(manifest):
    return [[port["name"] for port in manifest[kind]] for kind in ("inputs", "outputs")]


def test_it_keeps_outputs_and_inner_tensors_and_drops_the_other_inputs(tmp_path):
    built = Built(policy(), tmp_path, only_output=["hidden", "mean"])
    assert names(built.manifest) == [["obs"], ["hidden", "mean"]]
    assert [y.tolist() for y in built.outputs(np.float32([1, -2]))] == [[-1, 2], [1, 2]]


def test_a_state_is_still_carried():
    assert compiled(policy(), only_output="mean", state="total=next").manifest["state"] == [
        {"input": "total", "output": "next"}
    ]


@pytest.mark.parametrize("noise", ["RandomNormalLike(mean)", 'Gelu<approximate = "rough">(mean)'])
def test_it_is_offered_when_a_refusal_spares_some_outputs(noise):
    with pytest.raises(CompileError, match=r"add --only-output mean --only-output next$"):
        compiled(policy(noise))


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(CompileError, match="Did you mean 'hidden'"):
        compiled(policy(), only_output="hiden")


def test_verify_takes_the_data_of_the_whole_model(tmp_path, capsys):
    onnx.save(policy(), tmp_path / "m.onnx")
    for number, array in enumerate([np.float32(1), np.float32([1, -2]), np.float32([0, 0])]):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(array)), tmp_path / f"input_{number}.pb")
    assert main(["verify", str(tmp_path / "m.onnx"), "--only-output=hidden", f"--data={tmp_path}"]) == 0
    assert "OK: on 1 sample" in capsys.readouterr().out


def test_the_one_file_form_takes_it_too(tmp_path, capsys):
    onnx.save(policy(), tmp_path / "m.onnx")
    assert main([str(tmp_path / "m.onnx"), "--only-output", "mean"]) == 0
    assert "void entry(const float input_obs[2], float output_mean[2])" in capsys.readouterr().out
