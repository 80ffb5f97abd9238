"""Both methods in your own PyTorch loop. The three numbered lines are all that differs.

python examples/plain_loop.py FOLDER   # with train/CLASS/... and test/CLASS/...
"""

import argparse

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import twofold

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--size", type=int, default=128)
parser.add_argument("--no-pretrained", action="store_true")
options = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

transform = timm.data.create_transform(options.size)
train, test = (ImageFolder(f"{options.folder}/{split}", transform) for split in ("train", "test"))
model = timm.create_model(
    "resnet18.a1_in1k", not options.no_pretrained, num_classes=len(train.classes)
)
model.to(device)

example = train[0][0][None].to(device)
objective = twofold.attach_(model, example, dpl=True, dpm=True)  # 1: before the optimizer
print(objective)
sampler = twofold.LoadShuffleSplit(train.targets, 32, classes_per_batch=25)  # 2: for many classes
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)

for epoch in range(options.epochs):
    for images, labels in DataLoader(train, batch_sampler=sampler):
        outcome = objective(images.to(device), labels.to(device))  # 3: in place of your loss
        optimizer.zero_grad()
        outcome.loss.backward()
        optimizer.step()
    schedule.step()
    print(
        f"epoch {epoch + 1}", {name: round(term.item(), 3) for name, term in outcome.terms.items()}
    )

model.eval()
with torch.no_grad():
    right = sum((model(x.to(device)).argmax(1).cpu() == y).sum() for x, y in DataLoader(test, 64))
print(f"test accuracy {right / len(test):.3f}")
