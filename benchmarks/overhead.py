"""What each method adds to a user's own model at 224 px, in eager mode.

    python benchmarks/overhead.py [--batch N] [--rounds N] [--device D]

The plain model and the attached ones take turns in one process. The figure is the median, over
the rounds, of the ratio of their times.
"""

import argparse
import copy
import statistics
import time

import timm
import torch
from torch.nn.functional import cross_entropy

import twofold
from twofold.device.hardware import Hardware, kernel_search
from twofold.process import keep_freed_memory

MODELS = "resnet50", "efficientnet_b0", "convnext_tiny"


def measure(name, tuned, batch, rounds, device):
    layout = torch.channels_last if tuned else torch.contiguous_format
    images = torch.randn(batch, 3, 224, 224).to(device, memory_format=layout)
    labels = torch.randint(10, (batch,), device=device)
    plain = timm.create_model(name, num_classes=10).to(device, memory_format=layout)
    started = time.perf_counter()
    twofold.attach_(copy.deepcopy(plain), images, dpl=True, dpm=True)
    attaching = time.perf_counter() - started
    dpl, dpm = (twofold.attach_(copy.deepcopy(plain), images, **{m: True}) for m in ("dpl", "dpm"))

    def training(model, loss):
        optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

        def step():
            model.train()
            with torch.autocast(device, torch.bfloat16, enabled=tuned):
                value = loss()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
            return value

        return step

    def inference(model):
        def step():
            with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=tuned):
                return model.eval()(images)

        return step

    def seconds(step):
        started = time.perf_counter()
        step().sum().item()
        return time.perf_counter() - started

    def compare(*steps, rounds):
        times = [[seconds(step) for step in steps] for _ in range(rounds + 1)][1:]
        added = [statistics.median(t[i] / t[0] for t in times) - 1 for i in range(1, len(steps))]
        return [
            f"{statistics.median(t[0] for t in times) * 1e3:.0f}",
            *map("{:+.1%}".format, added),
        ]

    train = compare(
        training(plain, lambda: cross_entropy(plain(images), labels)),
        training(dpl, lambda: dpl(images, labels).loss),
        training(dpm, lambda: dpm(images, labels).loss),
        rounds=rounds,
    )
    infer = compare(inference(plain), inference(dpm.model), rounds=rounds)
    setting = "bf16, channels-last" if tuned else "fp32"
    print("", name, setting, *train, *infer, f"{attaching:.2f}", "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print("| Model | Setting | Step, ms | DPL | DPM | Inference, ms | DPM | attach_, s |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    # For all alike, keep freed memory in the process: page faults would swamp the differences.
    keep_freed_memory()
    with Hardware.choose(arguments.device).selected(), kernel_search(True):
        for name in arguments.models:
            for tuned in (False, True):
                measure(name, tuned, arguments.batch, arguments.rounds, arguments.device)


if __name__ == "__main__":
    main()
