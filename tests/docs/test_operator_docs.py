"""docs/reference/operators.md is what the registry says."""

import runpy
from pathlib import Path


def test_the_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_docs.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python scripts/operator_docs.py"
