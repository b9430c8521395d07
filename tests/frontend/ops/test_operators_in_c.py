"""Operators that make strings, or addresses from data, built as C with the sanitizers."""

import numpy as np
import pytest
from frontend.evaluation import normal
from frontend.single_nodes import Fed, fed, one_node
from support import Built, oracle, parse

HOSTILE = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 0])


def test_strings(tmp_path):
    model = parse("""(string[2] a, string[2] b) => (string[2, ?] pieces, int64[2] counts) {
        joined = StringConcat(a, b)
        upper = StringNormalizer<case_change_action = "UPPER">(joined)
        pieces, counts = StringSplit<delimiter = ", ">(upper)
    }""")
    built, first = Built(model, tmp_path, max_string=12), np.array(["one,", "x"], object)
    pieces, counts = built.outputs(first, np.array([" two, z", ""], object))
    assert (pieces.tolist(), counts.tolist()) == ([["ONE", "TWO", "Z"], ["X", "", ""]], [3, 1])
    failures = built.run(*([first, np.array([text, ""], object)] for text in (" two, 34", "é")))
    assert [outcome.status for outcome in failures] == ["OVER_BOUND", "BAD_VALUE"]


@pytest.mark.parametrize(
    ("operator", "coordinates", "others", "settings"),
    [
        ("GridSample", normal(1, 3, 4, 2), ([], []), {"mode": "cubic", "padding_mode": "reflection"}),
        ("DeformConv", normal(1, 8, 4, 5), ([normal(3, 2, 2, 2)], []), {}),
        ("RoiAlign", np.float32([[0, 1, 4, 3]]), ([], [np.array([0])]), {"output_height": 2, "opset": 16}),
        ("MaxRoiPool", np.float32([[0, 0, 1, 4, 3]]), ([], []), {"pooled_shape": [2, 2], "opset": 21}),
    ],
)
def test_no_coordinate_reads_outside_the_image(tmp_path, operator, coordinates, others, settings):
    image = normal(1, 2, 5, 6)
    inputs = [Fed(image), *others[0], Fed(coordinates), *others[1]]
    model = one_node(operator, inputs, **settings)
    built = Built(model, tmp_path)
    np.testing.assert_allclose(built.outputs(*fed(inputs))[0], oracle(model, fed(inputs))[0], atol=1e-5)
    random = np.random.default_rng(0)
    requests = [[image, random.choice(HOSTILE, coordinates.shape)] for _ in range(40)]
    assert {outcome.status for outcome in built.run(*requests)} <= {"OK", "BAD_INDEX", "BAD_VALUE"}
