import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs_and_learns(example, digits, tmp_path):
    options = ["--no-pretrained", "--size", "32", "--epochs", "25"]
    out = subprocess.check_output(
        [sys.executable, example, digits, *options], cwd=tmp_path, text=True
    )
    assert float(re.search(r"test accuracy ([\d.]+)", out)[1]) >= 0.7
