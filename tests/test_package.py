import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_all_of_the_package_and_trains_by_itself(digits, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")

    def files(folder):
        found = (file for file in (folder / "twofold").rglob("*") if file.is_file())
        return {file.relative_to(folder) for file in found if file.suffix != ".pyc"}

    assert files(site) == files(ROOT / "src")
    code = (
        "import sys, twofold; print(twofold.__file__);"
        "twofold.train(sys.argv[1], 'run', recipe='dpl-mnist', epochs=1, device='cpu')"
    )
    output = subprocess.check_output([sys.executable, "-c", code, digits], cwd=site, text=True)
    assert Path(output.strip()).is_relative_to(site)
    assert "accurate" in (site / "run" / "report.html").read_text()
