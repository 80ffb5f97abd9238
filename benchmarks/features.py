"""Every feature's time and peak memory, on a small input and on one ten times as large.

    python benchmarks/features.py [--only NAME ...] [--keep FOLDER]

Each is timed as a whole command, and as a call in a Python that has imported torch and any of
timm that it needs. Beside each stands its floor, from `floors.py`; the command's includes those
imports. Every figure is from a process of its own. It takes about a quarter of an hour on two
cores, and downloads `auto`'s photo model.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

import floors

# Each regime's data, its smaller count of training samples, and its options.
REGIMES = {
    "photos": ("photos", 50, {"effort": "quick", "epochs": 10}),
    "scratch": ("thumbnails", 100, {"effort": "quick", "pretrained": False}),
    "glyphs": ("glyphs", 100, {}),
    "words": ("words", 100, {"effort": "quick"}),
    "sounds": ("sounds", 20, {"effort": "quick", "epochs": 10}),
}
FINE_TUNED = "photos", "sounds"


@dataclass
class Case:
    """A call of one of twofold's functions, and of its floor."""

    function: str
    arguments: list
    floor: list
    imports: list
    options: dict = field(default_factory=dict)

    def command(self):
        words = [sys.executable, "-m", "twofold", self.function, *self.arguments]
        for name, value in self.options.items():
            words += [f"--no-{name}"] if value is False else [f"--{name}", value]
        return words


class Bench:
    def __init__(self, root):
        self.root = Path(root)

    def data(self, kind, **counts):
        from generated import generate

        return generate(self.root, kind, **counts)

    def train(self, regime, scale):
        kind, count, options = REGIMES[regime]
        data = self.data(kind, train=count * scale, test=count * scale // 2)
        run, imports = (
            self.root / f"{regime}-{scale}",
            ["torch", *["timm"] * (regime in FINE_TUNED)],
        )
        return Case("train", [data], ["training", run, data], imports, options | {"out": run})

    def trained(self, regime, scale=1):
        """The case of a run that is there."""
        case = self.train(regime, scale)
        if not case.options["out"].exists():
            in_process(case.command())
        return case

    def inspect(self, kind, count, scale):
        data = self.data(kind, test=count * scale)
        return Case("inspect", [data], ["decoding", data], ["torch"])

    def answer(self, function, regime, count, scale):
        case, data = self.trained(regime), self.data(REGIMES[regime][0], test=count * scale)
        run = case.options["out"]
        return Case(function, [run, data], ["predicting", run, data], case.imports)

    def export(self, scale):
        """Of a network of a million weights, and of one of 28 million."""
        case = self.trained("scratch" if scale == 1 else "photos")
        run = case.options["out"]
        return Case("export", [run, self.root / "model.onnx"], ["exporting", run], case.imports)

    def compare(self, scale):
        data = self.data("glyphs", train=100 * scale, test=50 * scale)
        out = self.root / f"study-{scale}"
        options = {"out": out, "methods": "dpl", "seeds": 2, "effort": "quick"}
        return Case("compare", [data], ["comparing", out, data], ["torch"], options)

    def features(self):
        """By name, what gives each feature's figures at a scale."""
        cases = {
            "inspect photos": partial(self.inspect, "photos", 50),
            "inspect thumbnails": partial(self.inspect, "thumbnails", 2000),
            **{f"train {regime}": partial(self.train, regime) for regime in REGIMES},
            "evaluate photos": partial(self.answer, "evaluate", "photos", 50),
            "evaluate glyphs": partial(self.answer, "evaluate", "glyphs", 2000),
            "predict photos": partial(self.answer, "predict", "photos", 50),
            "predict words": partial(self.answer, "predict", "words", 500),
            "export": self.export,
            "compare": self.compare,
        }
        timed = {name: lambda n, case=case: measure(case(n)) for name, case in cases.items()}
        return timed | {"report": self.report, "attach_": self.attach}

    def report(self, scale):
        """It is written between the last two files of `train photos`."""
        run = self.trained("photos", scale).options["out"]
        first, last = ((run / name).stat().st_mtime for name in ("model.json", "report.html"))
        floor = in_python(["torch", "timm"], "floors", "reporting", run)
        return None, {"work": last - first, "mib": None}, floor

    def attach(self, scale):
        """To a ResNet of 14 layers, and to one of 152."""
        model = "resnet14t" if scale == 1 else "resnet152"
        ours, floor = (
            in_python(["timm"], "features", "attaching", model, n) for n in (False, True)
        )
        return None, ours, floor


def attaching(name, is_floor):
    import timm
    import torch

    import twofold

    model, example = timm.create_model(name), torch.randn(2, 3, 224, 224)
    if is_floor:
        return floors.attaching(model, example)
    return floors.once(lambda: twofold.attach_(model, example, dpl=True, dpm=True))


def in_process(command):
    """A command's seconds, peak memory and output."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as messages:
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=messages)
        output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
        if status:
            messages.seek(0)
            sys.exit(f"{command} failed:\n{messages.read().decode()}")
    return {"whole": time.perf_counter() - started, "mib": usage.ru_maxrss >> 10, "output": output}


def in_python(imports, module, function, *arguments, **options):
    """Also the seconds until the imports were done, as `start`, and the call's, as `work`."""
    task = json.dumps([time.time(), imports, module, function, arguments, options], default=str)
    found = in_process([sys.executable, __file__, "--call", task])
    return found | json.loads(found["output"].splitlines()[-1])


def call(launched, imports, module, function, arguments, options):
    for name in imports:
        import_module(name)
    ready = time.time()
    result = getattr(import_module(module), function)(*arguments, **options)
    work = time.time() - ready if module == "twofold" else result
    print(json.dumps({"start": ready - launched, "work": work}))


def measure(case):
    def afresh():
        if "out" in case.options:
            shutil.rmtree(case.options["out"], ignore_errors=True)
        shutil.rmtree(os.environ["TWOFOLD_CACHE"], ignore_errors=True)

    afresh()
    command = in_process(case.command())
    afresh()
    python = in_python(case.imports, "twofold", case.function, *case.arguments, **case.options)
    return command, python, in_python(case.imports, "floors", *case.floor)


def cells(command, python, floor):
    def beside(ours, least):
        return [f"{ours:.2f}" if ours < 1 else f"{ours:.1f}", f"{ours / least:.1f}x"]

    row = beside(command["whole"], floor["start"] + floor["work"]) if command else ["", ""]
    row += beside(python["work"], floor["work"])
    peak = (command or python)["mib"]
    return row + ([f"{peak:,}", f"{floor['mib']:,}"] if peak else ["", ""])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the features' names")
    parser.add_argument("--keep", help="a folder for the data and the runs, to use them again")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.call:
        return call(*given.call)
    helped = min(in_process([sys.executable, "-m", "twofold", "--help"])["whole"] for _ in range(3))
    print(f"twofold --help: {helped:.2f} s\n")
    print(
        "| | Input | Command, s | Over its floor | Python, s | Over its floor | MiB | The floor's |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as spare:
        os.environ["TWOFOLD_CACHE"] = str(Path(spare, "cache"))
        for name, figures in Bench(given.keep or spare).features().items():
            for scale in (1, 10) if any(part in name for part in given.only) else ():
                row = [name if scale == 1 else "", f"{scale}x", *cells(*figures(scale))]
                print(f"| {' | '.join(row)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
