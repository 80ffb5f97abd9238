"""Both methods in a Lightning module.

python examples/lightning_module.py FOLDER   # with train/CLASS/... and test/CLASS/...
"""

import argparse

import lightning
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import twofold


class Classifier(lightning.LightningModule):
    def __init__(self, classes, size, pretrained):
        super().__init__()
        self.save_hyperparameters()
        model = timm.create_model("resnet18.a1_in1k", pretrained, num_classes=classes)
        # The objective holds the model, so Lightning moves, wraps and saves the two together.
        self.objective = twofold.attach_(model, torch.zeros(2, 3, size, size), dpl=True, dpm=True)

    def forward(self, images):
        return self.objective.model(images)

    def training_step(self, batch):
        outcome = self.objective(*batch)
        self.log_dict(outcome.terms)
        return outcome.loss

    def test_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=1e-3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)
        return [optimizer], [schedule]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--no-pretrained", action="store_true")
    options = parser.parse_args()
    lightning.seed_everything(0)

    transform = timm.data.create_transform(options.size)
    train, test = (ImageFolder(f"{options.folder}/{name}", transform) for name in ("train", "test"))
    classifier = Classifier(len(train.classes), options.size, not options.no_pretrained)
    trainer = lightning.Trainer(max_epochs=options.epochs, logger=False)
    trainer.fit(classifier, DataLoader(train, 32, shuffle=True, drop_last=True))

    saved = Classifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    (scores,) = trainer.test(saved, DataLoader(test, 64), verbose=False)
    print(f"test accuracy {scores['accuracy']:.3f}")
