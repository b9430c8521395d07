"""How models share memory, with a compiler whose plans are a table."""

from pathlib import Path

import pytest

from onnx2c.errors import BudgetError, UsageError
from onnx2c.integration.budget import Budget
from onnx2c.integration.cache import Compiled
from onnx2c.integration.job import Home, Memory
from onnx2c.integration.request import Model

RAM, FLASH = Memory("RAM", 1000, holds_firmware=False), Memory("FLASH", 1000, holds_firmware=False)


class TableCompiler:
    """A model's file name lists the RAM of its plans, fastest first. Each takes 100 of flash."""

    def __init__(self, state):
        self.state = state

    def compile(self, path, options, least=None, meter=None):
        plans = [int(size) for size in path.name.split()]
        fitting = [size for size in plans if size <= int(options["ram"])]
        if not fitting:
            raise BudgetError("too large", "ram", plans[-1])
        if options.get("flash", 100) < 100:
            raise BudgetError("too large", "flash", 100)
        figures = {"ram_bytes": fitting[-1 if least == "ram" else 0], "state_bytes": self.state, "flash_bytes": 100}
        return Compiled(path, options, figures, "", [], {})


def model(plans, ram=None, memory=RAM, **settings):
    return plans, {"ram": ram} if ram else {}, settings, memory


def fit(*models, flash=FLASH, state=0):
    homes = [
        (Model(Path(plans), {"name": f"m{index}", **options}, settings), {"ram": Home(memory), "flash": Home(flash)})
        for index, (plans, options, settings, memory) in enumerate(models)
    ]
    return [plan.manifest["ram_bytes"] for plan in Budget(homes, str.upper).fit(TableCompiler(state)).values()]


def test_models_that_fit_keep_their_fastest_plans():
    assert fit(model("600 100"), model("400 100")) == [600, 400]


def test_the_first_model_takes_what_the_later_can_spare():
    assert fit(model("900 700 100"), model("800 300 200")) == [700, 300]


def test_the_shortfall_counts_every_model_at_its_smallest():
    with pytest.raises(BudgetError, match=r"at least 1,001 bytes .* 1 bytes over") as refusal:
        fit(model("900 700"), model("800 301"))
    assert refusal.value.needed == 1001


def test_a_shared_arena_counts_once():
    shared = model("900 500", share_arena="a"), model("800 500", share_arena="a")
    assert fit(*shared) == [900, 800]
    assert fit(*shared, model("200")) == [500, 800, 200]


def test_states_add_up_even_in_a_shared_arena():
    shared = model("900 800", share_arena="a"), model("900 800", share_arena="a")
    assert fit(*shared, state=100) == [900, 900]
    assert fit(*shared, state=101) == [800, 800]


def test_different_unions_add_up():
    assert fit(model("900 500", share_arena="a"), model("800 500", share_arena="b")) == [500, 500]


def test_memories_are_separate():
    assert fit(model("900 1"), model("800 1", memory=Memory("CCM", 800, holds_firmware=False))) == [900, 800]


def test_an_explicit_budget_wins_and_the_rest_get_what_is_left():
    assert fit(model("5000 100", ram="6000")) == [5000]
    assert fit(model("900 400 100"), model("600 100", ram="700")) == [400, 600]


def test_weights_in_ram_count_against_it():
    assert fit(model("950 900 100"), flash=RAM) == [900]


def test_a_detected_flash_is_passed_on_only_when_it_is_in_the_way():
    def options(size):
        homes = {"ram": Home(RAM), "flash": Home(Memory("FLASH", size, holds_firmware=False))}
        return Budget([(Model(Path("1"), {"name": "m"}, {}), homes)], str.upper).fit(TableCompiler(0))["m"].options

    assert "flash" not in options(100)
    with pytest.raises(BudgetError, match="flash budget 99 bytes"):
        options(99)


def test_flash_adds_up():
    with pytest.raises(BudgetError, match="50 bytes over") as refusal:
        fit(model("1"), model("1"), flash=Memory("FLASH", 150, holds_firmware=False))
    assert refusal.value.memory == "flash"


@pytest.mark.parametrize(("reserve", "plan"), [({}, 750), ({"ram_reserve": "0"}, 1000), ({"ram_reserve": "10 %"}, 900)])
def test_reserve(reserve, plan):
    assert fit(model("1000 901 900 751 750", memory=Memory("RAM", 1000), **reserve)) == [plan]


def test_reserves_must_agree():
    with pytest.raises(UsageError, match="RAM_RESERVE 100 on m0 and RAM_RESERVE 20% on m1"):
        fit(model("1", ram_reserve="100"), model("1", ram_reserve="20%"))
