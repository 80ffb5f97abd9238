import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import write_digits

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs_and_learns(example, tmp_path):
    digits = write_digits(tmp_path / "train", range(200)).parent
    write_digits(digits / "test", range(200, 230))
    options = ["--no-pretrained", "--size", "32", "--epochs", "4"]
    out = subprocess.check_output(
        [sys.executable, example, digits, *options], cwd=tmp_path, text=True
    )
    assert float(re.search(r"test accuracy ([\d.]+)", out)[1]) >= 0.7
