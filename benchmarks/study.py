"""A study of two methods and five seeds on MNIST, beside the literal code run ten times.

    python benchmarks/study.py MNIST_FOLDER [--per-class N] [--epochs N]

Each side is timed as a whole process. The literal side reads the files once, and then either
takes batches from a DataLoader, as is customary, or slices them from one tensor.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def run_literal(folder, per_class, epochs, way):
    import torch
    from torch.nn.functional import cross_entropy
    from torch.utils.data import DataLoader, TensorDataset

    import literal

    def read(name, offset):
        content = bytearray(gzip.decompress(Path(folder, f"{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=offset)

    def split(name):
        images = read(f"{name}-images-idx3", 16).view(-1, 1, 28, 28)
        return (images / 255 - 0.1307) / 0.3081, read(f"{name}-labels-idx1", 8).long()

    (images, labels), test = split("train"), split("t10k")
    for seed, dpl in product(range(5), (False, True)):
        torch.manual_seed(seed)
        order = torch.randperm(len(labels))
        rows = torch.cat([order[labels[order] == digit][:per_class] for digit in range(10)])
        subset, model = TensorDataset(images[rows], labels[rows]), literal.LeNet5()
        optimizer = torch.optim.Adam(model.parameters(), 1e-3)
        for _ in range(epochs):
            batches = DataLoader(subset, 128, shuffle=True)
            if way == "sliced":
                batches = (subset[part] for part in torch.randperm(len(rows)).split(128))
            for x, y in batches:
                if dpl:
                    loss = literal.dpl_loss(model, x, y, torch.rand(()), torch.randperm(len(y)))
                else:
                    loss = cross_entropy(model(x)[0], y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        with torch.no_grad():
            guesses = torch.cat([model(part)[0].argmax(1) for part in test[0].split(500)])
        print(f"seed {seed}, dpl {dpl}: {(guesses == test[1]).float().mean():.2%}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--per-class", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=500)
    parser.add_argument("--literal", choices=["loader", "sliced"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.literal:
        return run_literal(given.data, given.per_class, given.epochs, given.literal)
    options = [given.data, "--per-class", str(given.per_class), "--epochs", str(given.epochs)]
    with tempfile.TemporaryDirectory() as out:
        ours = ["--out", out, "--methods", "plain,dpl", "--seeds", "5", "--recipe", "dpl-mnist"]
        sides = {
            "twofold compare": ["-m", "twofold", "compare", *options, *ours],
            "Literal, with a DataLoader": [__file__, *options, "--literal", "loader"],
            "Literal, slicing one tensor": [__file__, *options, "--literal", "sliced"],
        }
        seconds = {}
        for name, words in sides.items():
            started = time.perf_counter()
            subprocess.run([sys.executable, *words], check=True, stdout=sys.stderr)
            seconds[name] = time.perf_counter() - started
    print("| | Seconds | Over twofold's |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.1f} | {taken / seconds['twofold compare']:.2f} |")
    return None


if __name__ == "__main__":
    main()
