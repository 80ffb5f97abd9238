"""What each rank does in `test_ranks.py`. torchrun starts it."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import twofold
from twofold.methods.shard import Shard
from twofold.runs import checkpoint
from twofold.training.loop import Trainer

from kills import SETTINGS

RANK = int(os.environ.get("RANK", 0))


def gradients():
    """On parts of 3 and 5 samples, against one process on all 8."""
    distributed.init_process_group("gloo")
    for dpl, dpm, told in [(0, 0, 1), (1, 0, 1), (0, 1, 1), (1, 1, 1), (1, 1, 0)]:
        torch.manual_seed(0)
        model = twofold.create_model("cifar-resnet20", 5).double()
        images, labels = torch.randn(8, 3, 8, 8).double(), torch.tensor([0, 1, 2, 0, 1, 1, 4, 0])
        settings = {"dpl": bool(dpl), "dpm": bool(dpm) and twofold.DPM(min_hidden=4, weight=1)}
        objective = twofold.attach_(model, images, init="paper", **settings)
        for layer in model.modules():
            layer.training = not isinstance(layer, torch.nn.BatchNorm2d)
        pairing, shard = torch.tensor([1, 2, 0, 5, 7, 6, 3, 4]), Shard((3, 5), RANK)

        whole = objective(images, labels, twofold.Mix(0.3, pairing) if dpl else None).loss
        expected = torch.autograd.grad(whole, list(model.parameters()))
        rows, wrapped = shard.rows, DistributedDataParallel(objective)
        mix = twofold.Mix(0.3, pairing[rows] - rows.start) if dpl else None
        loss = wrapped(images[rows], labels[rows], mix, shard if told else None).loss
        loss.backward()
        distributed.all_reduce(total := loss.detach())
        assert_close(total / 2, whole.detach(), rtol=0, atol=1e-12)
        assert_close(tuple(w.grad for w in model.parameters()), expected, rtol=0, atol=1e-12)
    distributed.destroy_process_group()


def train(data, out, fatal_step="0"):
    """Rank 1 is killed in that step of the first attempt. Each rank has a disk of its own."""
    steps, step, mark = [], Trainer.step, Path(out, "killed")

    def mortal(*arguments):
        steps.append(None)
        if RANK == 1 and len(steps) == int(fatal_step) and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*arguments)

    Trainer.step, checkpoint.SECONDS_BETWEEN_SAVES, checkpoint.SHARE_OF_THE_TIME = mortal, 0, 1
    options = {"method": "dpl+dpm", "epochs": 12, "device": "cpu"}
    # Each rank's BatchNorm needs enough samples, and the average must not reach back to the start.
    options["settings"] = SETTINGS | {"batch_size": 16, "average": 0.05}
    result = twofold.train(data, Path(out, f"rank{RANK}"), report=False, **options)
    Path(out, f"score{RANK}").write_text(str(result.test))


def all_in_turn(data, out):
    gradients()
    train(data, out)
    options = {"methods": "dpl", "seeds": 2, "recipe": "dpl-mnist", "epochs": 2, "device": "cpu"}
    twofold.compare(data, Path(out, f"study{RANK}"), **options)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
