"""`predict` beside a plain timm loop, and beside the exported file.

    python benchmarks/deploying.py RUN FOLDER

The run must be a fine-tuned timm model with no DPMs for the first comparison; any run has the
second. That takes 60 of the folder's files, and pictures at other sizes too.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms

import twofold
from twofold.data.inputs import list_files
from twofold.media.items import spread


def timm_loop(run, classifier, files):
    settings, family = (
        classifier.preprocessor,
        classifier.description.architecture.removeprefix("timm/"),
    )
    model = timm.create_model(family, num_classes=len(classifier.classes)).eval()
    model.load_state_dict(load_file(run / "model.safetensors"))
    method = transforms.InterpolationMode(settings.modality.interpolation)
    steps = transforms.Resize(settings.modality.size, method), transforms.ToTensor()
    transform = transforms.Compose([*steps, transforms.Normalize(settings.mean, settings.std)])

    def collate(batch):
        return torch.stack([transform(Image.open(file).convert("RGB")) for file in batch])

    loader = torch.utils.data.DataLoader(files, 32, collate_fn=collate, num_workers=2)
    with torch.inference_mode():
        return [classifier.classes[n] for batch in loader for n in model(batch).argmax(1)]


def race(run, classifier, files):
    started = time.perf_counter()
    labels = [each.label for each in twofold.predict(run, files)]
    ours = time.perf_counter() - started
    print(f"twofold.predict: {ours:.1f} s for {len(files)} files")
    started = time.perf_counter()
    same = np.mean(np.array(timm_loop(run, classifier, files)) == labels)
    taken = time.perf_counter() - started
    print(f"timm: {taken:.1f} s, {taken / ours:.2f}x; same label {same:.2%}")


def agreement(run, classifier, files, spare):
    print(exported := twofold.export(run, spare / "model.onnx", quiet=True))
    session, inputs, gaps = onnxruntime.InferenceSession(exported.path), [], []
    for number, file in enumerate(files):
        if classifier.modality.kind == "sound":
            inputs.append((file, classifier.modality.decode(file)))
            continue
        size = [(131, 97), (500, 700), (1024, 768), (4000, 3000)][number % 4]
        Image.open(file).convert("RGB").resize(size).save(
            file := spare / f"{number}.jpg", quality=92
        )
        inputs.append((file, np.asarray(Image.open(file))))
    for each, (_, array) in zip(
        classifier.predict([file for file, _ in inputs]), inputs, strict=True
    ):
        (found,) = session.run(None, {exported.input: array[None]})[0]
        gaps.append(np.abs(found - list(each.probabilities.values())).max())
    print(f"On {len(gaps)} real files, the largest difference from predict is {max(gaps):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only-export", action="store_true")
    given = parser.parse_args()
    classifier = twofold.load(given.run)
    files = list_files(given.folder, classifier.modality.kind)
    if not given.only_export:
        race(given.run, classifier, files)
    with tempfile.TemporaryDirectory() as spare:
        agreement(given.run, classifier, spread(files, 60), Path(spare))


if __name__ == "__main__":
    main()
