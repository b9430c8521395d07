"""The benchmarks fail when they should. `.ci/run` measures all their cases."""

import numpy as np
import pytest

from benchmarks import records, trial
from benchmarks.__main__ import main
from benchmarks.cases import PLAIN, CaseName, all_cases, selected
from benchmarks.networks import NETWORKS
from benchmarks.networks.builder import noise_for
from onnx2c.verify.reference import Reference

SMALL = CaseName("forest_f32", "cortex-m4", "plain")


def test_each_case_has_a_record_and_each_record_a_case():
    assert len(all_cases()) > len(NETWORKS) > 0
    assert records.read(records.RECORDED).keys() == all_cases().keys()


def test_a_figure_may_rise_by_two_percent_and_no_more(tmp_path, capsys):
    path = tmp_path / "records.csv"
    words = [*SMALL, "--jobs=1", f"--records={path}"]
    assert main(words) == 1
    assert "it has no record" in capsys.readouterr().out
    assert main([*words, "--record"]) == 0
    figures = records.read(path)[SMALL]

    records.write(path, {SMALL: figures | {"cycles": round(figures["cycles"] / 1.019), "flash": 2 * figures["flash"]}})
    assert main(words) == 0
    records.write(path, {SMALL: {key: int(value / 1.021) for key, value in figures.items()}})
    assert main(words) == 1
    failures = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAILED")]
    assert all(any(f": {key} rose by" in line for line in failures) for key in ("cycles", "ram", "flash"))


def test_a_wrong_answer_is_a_fault(monkeypatch):
    honest = Reference.run
    monkeypatch.setattr(Reference, "run", lambda *given: {"y": honest(*given)["y"] + 0.01})
    assert trial.run_trial(SMALL, PLAIN)[1] == ["the output y differs from ONNX Runtime's"]


def test_words_narrow_each_kind_and_never_to_nothing():
    chosen = selected(all_cases(), ["kws_int8", "ad_int8", "cortex-m3"])
    assert chosen == [("kws_int8", "cortex-m3", "plain"), ("ad_int8", "cortex-m3", "plain")]
    with pytest.raises(ValueError, match="kws is no network"):
        selected(all_cases(), ["kws"])
    with pytest.raises(ValueError, match="no such case"):
        selected(all_cases(), ["ad_int8", "hop"])
    with pytest.raises(ValueError, match="no such case"):
        selected([], [])


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_the_same_each_time_and_answers_to_its_input(name):
    model = NETWORKS[name].model()
    assert model == NETWORKS[name].model()
    reference, random = Reference(model), np.random.RandomState(0)
    first, second = (reference.run(noise_for(model, random)) for _ in range(2))
    assert all(first[output].std() > 0 and not np.array_equal(first[output], second[output]) for output in first)
