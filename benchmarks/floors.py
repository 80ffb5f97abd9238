"""The floors of `features.py`: the least that a script on the same libraries would have to do.

Each returns seconds. Passes through a network are timed on a few batches of noise, and scaled to
their number, at the precision, layout and allocator settings that twofold uses.
"""

import io
import math
import statistics
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path


def once(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def usual(work):
    work()
    times = [once(work) for _ in range(3)]
    while sum(times) < 0.5:
        times.append(once(work))
    return statistics.median(times)


def files_in(folder):
    return sorted(file for file in Path(folder).rglob("*") if file.is_file())


def decoding(data, size=None, keep=0):
    """Every file decoded, and a picture scaled to `size`, on one thread or two as is faster.
    With `keep=None` all are held."""
    import soundfile
    from PIL import Image

    files, held = files_in(data), deque(maxlen=keep)

    def read(file):
        if file.suffix == ".wav":
            held.append(soundfile.read(file, dtype="float32"))
            return
        with Image.open(file) as image:
            image.draft(None, size or (1, 1))
            held.append(image.resize(size) if size else image.load())

    def read_all(each):
        held.clear()
        return once(lambda: list(each(read, files)))

    with ThreadPoolExecutor(2) as pool:
        return min(read_all(map), read_all(pool.map))


class Network:
    """A run's model without the methods. `building` is the time to make it and load weights."""

    def __init__(self, run):
        import torch

        import twofold
        from twofold.device.hardware import Hardware
        from twofold.methods.front import Back, Front
        from twofold.methods.probe import probe
        from twofold.process import keep_freed_memory

        keep_freed_memory()
        self.recipe = recipe = twofold.load_recipe(Path(run, "recipe.toml"))
        self.hardware, self.shape = Hardware.choose("cpu"), recipe.modality.input_shape
        self.size = None if recipe.sound else self.shape[:0:-1]
        options = {"channels": self.shape[0], "pretrained": recipe.pretrained}
        self.building = once(lambda: twofold.create_model(recipe.model, 5, **options))
        model = twofold.create_model(recipe.model, 5, **options)
        if frozen := recipe.tune.frozen:
            Front(trace := probe(model, torch.zeros(2, *self.shape)), frozen)
            self.back = Back(trace, frozen)
        for layer in () if recipe.tune.depthwise else model.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.groups == layer.in_channels > 1:
                layer.requires_grad_(False)
        self.model = model.to(memory_format=torch.channels_last)

    def noise(self, count):
        import torch

        return torch.randn(count, *self.shape).contiguous(memory_format=torch.channels_last)

    def forward(self, count, run=None):
        import torch

        inputs, run = self.noise(self.hardware.batch_for(self.shape)), run or self.model
        if sound := self.recipe.sound:
            inputs = torch.randn(len(inputs), sound.length)
            front_end, backbone = sound.build_front_end(), run

            def run(waves):
                return backbone(front_end(waves).contiguous(memory_format=torch.channels_last))

        self.model.eval()
        with torch.no_grad(), self.hardware.autocast():
            return usual(lambda: run(inputs)) * count / len(inputs)

    def training(self, count):
        import torch

        recipe, inputs, run = self.recipe, self.noise(self.recipe.batch_size), self.model
        seconds = 0
        if views := recipe.tune.views:
            seconds = self.forward(views * count, self.back.run_front)
            with self.hardware.autocast():
                inputs, run = self.back.run_front(inputs), self.back
        weights = [weight for weight in self.model.train().parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)
        labels = torch.zeros(len(inputs), dtype=torch.int64)

        def step():
            with self.hardware.autocast():
                outputs = run(inputs)
            parts = outputs if isinstance(outputs, tuple) else [outputs]
            sum(torch.nn.functional.cross_entropy(part, labels) for part in parts).backward()
            optimizer.step()
            optimizer.zero_grad()

        return seconds + usual(step) * recipe.epochs * count / len(inputs)

    def scoring(self, data):
        return self.forward(len(files_in(data)) * self.recipe.modality.view_count)


def predicting(run, data):
    """Loading, decoding, and a forward pass for each view."""
    network = Network(run)
    return network.building + decoding(data, network.size) + network.scoring(data)


def training(run, data, runs=1):
    """Loading, decoding once, and the bare steps and forward passes of so many such runs. Several
    share the cores out among them."""
    import torch

    network, cores = Network(run), torch.get_num_threads()
    seconds = once(lambda: import_module("torch._dynamo"))  # as every optimizer does
    seconds += decoding(data, network.size, keep=None)
    torch.set_num_threads(1 if runs > 1 else cores)
    each = network.training(len(files_in(Path(data, "train"))))
    each += network.building + network.scoring(Path(data, "test"))
    return seconds + math.ceil(runs / cores) * each


def comparing(study, data):
    runs = sorted(Path(study, "runs").iterdir())
    return training(runs[0], data, len(runs))


def exporting(run):
    """torch's exporter on the bare network, unchecked."""
    import torch

    network = Network(run)
    model, example = network.model.eval(), (network.noise(2).contiguous(),)
    options = {"dynamic_shapes": ({0: "batch"},), "verbose": False}
    return network.building + once(
        lambda: torch.onnx.export(model, example, **options).model_proto.SerializeToString()
    )


def reporting(run):
    """Three plain plots, and a forward pass for each of the twelve heat maps."""

    def draw():
        from matplotlib.figure import Figure

        for _ in range(3):
            figure = Figure((4.4, 3))
            figure.subplots().plot(range(10))
            figure.savefig(io.BytesIO(), dpi=170)

    return once(draw) + Network(run).forward(12)


def attaching(model, example):
    """The one forward pass that shows a model's structure."""
    return once(lambda: model(example))
