"""twofold and a peer at a few samples a class, over several data sets and draws.

    python benchmarks/suite.py DATA... --out FOLDER [--per-class 10] [--draws 3] [--contenders ...]

Each DATA has class folders under `train` and `test`. Every run is a process of its own, with an
empty feature cache. Finished runs in FOLDER are kept. The peer, `dinov2`, is DINOv2-small's class
token with scikit-learn's logistic regression, as a user would write it, on twofold's own draw.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTIONS = {"quick": ["--effort", "quick"], "default": []}
PEER = "dinov2"


def peer(data, split_file):
    import timm
    import torch
    from PIL import Image
    from sklearn.linear_model import LogisticRegression
    from torchvision import transforms

    name = "vit_small_patch14_reg4_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=224).eval()
    normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalise])

    @torch.inference_mode()
    def features_and_labels(split):
        with Path(split_file).open(encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == split]
        pictures = [prepare(Image.open(Path(data, row["path"])).convert("RGB")) for row in rows]
        features = torch.cat([model(batch) for batch in torch.stack(pictures).split(32)])
        return features, [row["label"] for row in rows]

    head = LogisticRegression(max_iter=1000).fit(*features_and_labels("train"))
    print(head.score(*features_and_labels("test")))


def measure(contender, data, draw, given):
    folder = given.out / f"{data.name}-{given.per_class}-{draw}"
    if not (kept := folder / f"{contender}.json").exists():
        command = ["-m", "twofold", "train", data, "--out", folder / contender, "--overwrite"]
        command += ["--per-class", given.per_class, "--seed", draw, *OPTIONS.get(contender, [])]
        if contender == PEER:
            measure("quick", data, draw, given)  # for its draw
            command = [__file__, PEER, data, folder / "quick" / "split.csv"]
        with tempfile.TemporaryDirectory() as cache:
            started, settings = time.monotonic(), os.environ | {"TWOFOLD_CACHE": cache}
            printed = subprocess.check_output([sys.executable, *map(str, command)], env=settings)
            found = {"seconds": time.monotonic() - started}
        if contender == PEER:
            found["error"] = 100 * (1 - float(printed))
        else:
            metrics = json.loads((folder / contender / "metrics.json").read_text())
            found["error"] = 100 * (1 - metrics["test"]["accuracy"])
            found["calibration"] = metrics["test"]["calibration_error"]
            if estimate := metrics.get("cross_validation"):
                found["estimate"] = 100 * (1 - estimate["accuracy"])
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--per-class", type=int, default=10)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument(
        "--contenders", nargs="+", choices=[*OPTIONS, PEER], default=["quick", PEER]
    )
    given = parser.parse_args()
    print("| Data | Contender | Test error, % | Cross-validated | Calibration error | Seconds |")
    print("|---|---|--:|--:|--:|--:|")
    for data in given.data:
        for contender in given.contenders:
            runs = [measure(contender, data, draw, given) for draw in range(given.draws)]
            means = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
            spread = f" ({statistics.stdev(run['error'] for run in runs):.1f})" if runs[1:] else ""
            forms = {"estimate": ".1f", "calibration": ".3f", "seconds": ".1f"}
            cells = (
                format(means[key], form) if key in means else "" for key, form in forms.items()
            )
            print(
                f"| {data.name}",
                contender,
                f"{means['error']:.1f}{spread}",
                *cells,
                sep=" | ",
                end=" |\n",
            )


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == [PEER] else main()
