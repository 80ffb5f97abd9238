"""One contender of `epochs.py`. It reports each epoch, then waits for a line to start the next."""

import json
import resource
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))

# twofold's model and recipe, and the literal network's widths, depth and auxiliary categories.
NETWORKS = {
    "resnet18-dpl": ("cifar-resnet18", "dpl-cifar", ((64, 128, 256, 512), 2, 0)),
    "dp-resnet20": ("cifar-resnet20", "dpn-cifar", ((16, 32, 64), 3, 2)),
    "dp-resnet56": ("cifar-resnet56", "dpn-cifar", ((16, 32, 64), 9, 2)),
    "dp-resnet50": ("torchvision/resnet50", "dpn-imagenet", None),
}
CONTENDERS = {
    "literal": "Literal, fp32",
    "literal-bf16": "Literal, bf16 and channels-last",
    "literal-compiled": "Literal, bf16, channels-last and compiled",
    "twofold": "**twofold**",
    "plain": "twofold, no method",
    "twofold-eager": "twofold, not compiled",
    "plain-eager": "twofold, not compiled, no method",
}


@cache
def make_room():
    """Once warm, hand spare memory on the card back, for those who are still warming up."""
    torch.cuda.empty_cache()


def report(seconds, images):
    make_room()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(json.dumps({"seconds": seconds, "images": images, "peak_mib": peak}), flush=True)
    if not sys.stdin.readline():
        sys.exit()


def run_twofold(network, contender, data, per_class, device):
    """The recipe as a user runs it, stopped early."""
    import twofold

    model, recipe, _ = NETWORKS[network]
    images = sum(min(len(list(f.iterdir())), per_class) for f in Path(data, "train").iterdir())
    # On a card, each of load-shuffle-split's batch sizes is recorded when it comes up again.
    warm_up, seconds = 1 if device == "cpu" else 10, []
    compiled = "never" if contender.endswith("eager") else "auto" if device == "cpu" else "always"

    def on_epoch(entry):
        seconds.append(entry["train_seconds"])
        if len(seconds) >= warm_up:
            report(sum(seconds) if len(seconds) == warm_up else seconds[-1], images)

    with tempfile.TemporaryDirectory() as out:
        twofold.train(
            data,
            out,
            recipe=recipe,
            model=model,
            method="plain" if contender.startswith("plain") else None,
            per_class=per_class,
            settings={"compile": compiled, "batch_size": 128},
            device=device,
            quiet=True,
            on_epoch=on_epoch,
        )


def run_literal(network, contender, data, per_class, device):
    """The customary script: images in memory, torchvision's transforms, and a DataLoader."""
    from PIL import Image
    from torchvision import transforms

    import literal

    shape = NETWORKS[network][2]
    transform = transforms.Compose(
        [
            transforms.RandomCrop(32, padding=4) if shape else transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.491, 0.482, 0.447), (0.247, 0.243, 0.262)),
        ]
    )
    samples = [
        (Image.open(file).convert("RGB"), label)
        for label, folder in enumerate(sorted(Path(data, "train").iterdir()))
        for file in sorted(folder.iterdir())[:per_class]
    ]

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return len(samples)

        def __getitem__(self, index):
            return transform(samples[index][0]), samples[index][1]

    targets = torch.tensor([label for _, label in samples])
    classes, dpl = samples[-1][1] + 1, network.endswith("dpl")
    splits = shape and not dpl and classes > 25

    class Batches:
        def __iter__(self):
            return literal.load_shuffle_split(targets, 128, 25)

    # On a CPU, workers would take cores from the network.
    workers = {} if device == "cpu" else {"num_workers": 8, "persistent_workers": True}
    order = {"batch_sampler": Batches()} if splits else {"batch_size": 128, "shuffle": True}
    loader = torch.utils.data.DataLoader(Images(), pin_memory=bool(workers), **order, **workers)
    if not shape:  # in so short an epoch, the wait for the first large batch would count too much
        loader = [(images.to(device), labels.to(device)) for images, labels in loader]
    torch.backends.cudnn.benchmark = not splits
    tuned = contender != "literal"
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = literal.ResNet(*shape, classes=classes) if shape else literal.DPResNet50(classes)
    model.to(device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    loss_of = literal.dpl_loss if dpl else literal.dpn_loss
    if contender == "literal-compiled":
        loss_of = torch.compile(loss_of, dynamic=False)
    while True:
        started = time.perf_counter()
        for images, labels in loader:
            images = images.to(device, memory_format=layout, non_blocking=True)
            labels = labels.to(device, non_blocking=True)
            mix = (torch.rand(()), torch.randperm(len(labels), device=device)) if dpl else ()
            with torch.autocast(device, torch.bfloat16, enabled=tuned):
                loss = loss_of(model, images, labels, *mix)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if not loss.isfinite():
            sys.exit("the literal run diverged")
        report(time.perf_counter() - started, len(samples))


if __name__ == "__main__":
    network, contender, data, per_class, device = sys.argv[1:]
    run = run_literal if contender.startswith("literal") else run_twofold
    run(network, contender, data, int(per_class), device)
