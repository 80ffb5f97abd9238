"""The processes that torchrun started, or else this one alone."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from hashlib import sha256
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from twofold.console import silenced
from twofold.errors import InputError, TwofoldError
from twofold.methods.shard import Shard
from twofold.private_torch import prefixed_store

Value = TypeVar("Value")

PATIENCE = timedelta(minutes=10)
"""For a rank that falls silent in a step. One that dies is missed at once."""
_PATIENCE_BETWEEN_STEPS = timedelta(days=365)  # reading the data, or a study's runs, may take long


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    messages: Any = None
    """The process group for Python objects. Tensors use the default one."""
    launches: tuple[str, ...] = ()
    """A name for the torchrun command of each machine."""

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def first(self, work: Callable[[], Value]) -> Value:
        """Do the work on the first rank alone, and give all its result or its error."""
        if self.count == 1:
            return work()
        box: list[Any] = [None]
        if self.is_first:
            try:
                box = [work()]
            except (TwofoldError, OSError) as error:
                box = [error]
        distributed.broadcast_object_list(box, 0, self.messages)
        if isinstance(box[0], Exception):
            raise box[0]
        return box[0]

    def gather(self, value: Value, *, soon: bool = False) -> list[Value]:
        """Every rank's value, in order. With `soon`, a rank that is long away counts as lost."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, None if soon else self.messages)
        return values

    def part(self, count: int) -> range:
        """This rank's share of so many things. Each belongs to one rank."""
        return range(count * self.rank // self.count, count * (self.rank + 1) // self.count)

    def shard(self, size: int) -> Shard:
        """A batch too small to give each rank two samples goes to all of them whole."""
        if size < 2 * self.count:
            return Shard((size,))
        sizes = (len(Ranks(rank, self.count).part(size)) for rank in range(self.count))
        return Shard(tuple(sizes), self.rank)

    def average_(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor.div_(self.count))
        return tensor

    def copy_first_(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(tensor, 0)

    def wrap(self, objective: nn.Module) -> nn.Module:
        """BatchNorm sees each rank's own part, and the first rank's statistics are kept."""
        if self.count == 1:
            return objective
        self.gather(None)  # wait here, where there is patience
        return nn.parallel.DistributedDataParallel(objective)


ALONE = Ranks()


def _launch_name() -> str:
    """What a torchrun command keeps through its restarts, and another command does not share: its
    process, and the log folder that it made up."""
    logs = os.environ.get("TORCHELASTIC_ERROR_FILE", "").partition("attempt_")[0]
    return sha256(
        f"{os.environ['TORCHELASTIC_RUN_ID']} {os.getppid()} {logs}".encode()
    ).hexdigest()[:12]


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the others, if torchrun started several. Only the first then reports progress."""
    is_launched = "TORCHELASTIC_RUN_ID" in os.environ
    if not is_launched or int(os.environ["WORLD_SIZE"]) == 1:
        yield Ranks(launches=(_launch_name(),)) if is_launched else ALONE
        return
    if device.type == "cuda":
        _take_own_gpu(device)
    is_ours = not distributed.is_initialized()
    try:
        if is_ours:
            _start("nccl" if device.type == "cuda" else "gloo")
        messages: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE_BETWEEN_STEPS)
        ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), messages)
        with silenced(not ranks.is_first):
            yield replace(ranks, launches=tuple(sorted(set(ranks.gather(_launch_name())))))
        # gloo's threads free the last message after it is read, and abort if Python has ended.
        distributed.barrier(messages)
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        raise TwofoldError(
            f"rank {os.environ['RANK']} lost contact with another, so the job ends. torchrun's "
            "restart, or the same command with --resume, goes on from the last checkpoint"
        ) from error
    finally:
        if is_ours and distributed.is_initialized():
            distributed.destroy_process_group()


def _start(backend: str) -> None:
    """torchrun's store outlives a restart, and would hand out the dead ranks' addresses. So each
    start takes a part of the store that is its own."""
    from torch.distributed.rendezvous import rendezvous

    store, rank, count = next(rendezvous("env://"))
    part = prefixed_store(f"twofold/{_number_this_start(store, rank, count)}", store)
    distributed.init_process_group(
        backend, store=part, rank=rank, world_size=count, timeout=PATIENCE
    )


def _number_this_start(store: Any, rank: int, count: int) -> int:
    """torchrun's own count differs between machines. The first rank deals one out, in answer to
    a fresh ticket from each of the others, which no earlier start can have answered."""
    ticket = store.add(f"twofold/tickets/{rank}", 1)
    if rank:
        number = int(store.get(f"twofold/answers/{rank}/{ticket}"))
        store.add(f"twofold/arrived/{number}", 1)
        return number
    given_up = time.monotonic() + PATIENCE.total_seconds()
    while store.add(f"twofold/arrived/{ticket}", 0) < count - 1:
        if time.monotonic() > given_up:
            raise distributed.DistError("not every rank started")
        for other in range(1, count):
            latest = store.add(f"twofold/tickets/{other}", 0)
            store.set(f"twofold/answers/{other}/{latest}", str(ticket))
        time.sleep(0.05)
    return ticket


def _take_own_gpu(device: torch.device) -> None:
    local, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if device.index is not None or local >= gpus:
        raise InputError(
            f"under torchrun each process takes one GPU, of {gpus} here: give --device cuda, "
            f"and --nproc-per-node {gpus} or fewer"
        )
    torch.cuda.set_device(local)
