"""Two processes under torchrun, with gloo."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import twofold
from twofold.device.ranks import Ranks

from helpers import assert_same_weights

SCRIPT = Path(__file__).with_name("rank.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
HERE = [*TORCHRUN, "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]


def torchrun(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(
        [*HERE, *arguments], capture_output=True, text=True, timeout=300, env=environment
    )


@given(st.integers(1, 300), st.integers(1, 9))
def test_the_ranks_parts_hold_each_sample_once_and_none_trains_on_fewer_than_two(size, count):
    everyone = [Ranks(rank, count) for rank in range(count)]
    assert [row for ranks in everyone for row in ranks.part(size)] == list(range(size))
    parts = [range(size)[ranks.shard(size).rows] for ranks in everyone]
    assert min(map(len, parts)) >= min(size, 2)
    assert sum(map(len, parts)) == size * (count if size < 2 * count else 1)


@pytest.fixture(scope="module")
def unbroken(digits, tmp_path_factory):
    """This also checks two ranks' gradients against one process's."""
    out = tmp_path_factory.mktemp("ranks")
    done = torchrun(SCRIPT, "all_in_turn", digits, out)
    assert done.returncode == 0, done.stderr
    return out


def test_two_ranks_learn_one_writes_and_each_sample_is_scored_once(unbroken, digits):
    score = twofold.evaluate(unbroken / "rank0", digits, device="cpu")
    assert {(unbroken / f"score{rank}").read_text() for rank in "01"} == {str(score)}
    assert score.accuracy >= 0.8
    assert not (unbroken / "rank1").exists()


def test_a_study_spreads_its_runs_and_one_rank_writes_the_results(unbroken):
    assert [len(list(unbroken.glob(f"study{rank}/runs/*"))) for rank in "01"] == [2, 2]
    (results,) = unbroken.glob("study*/results.json")
    assert [len(row["accuracies"]) for row in json.loads(results.read_text())["rows"]] == [2, 2]


def test_a_restart_after_a_rank_is_killed_ends_with_the_same_bits(unbroken, digits, tmp_path):
    done = torchrun("--max-restarts=1", SCRIPT, "train", digits, tmp_path, "16")
    assert done.returncode == 0, done.stderr
    assert "Resuming after" in done.stderr
    assert_same_weights(unbroken / "rank0", tmp_path / "rank0")


def test_a_mistake_reaches_the_user_as_a_message(unbroken, digits):
    done = torchrun("-m", "twofold", "train", digits, "--out", unbroken / "rank0")
    assert done.returncode
    assert "already holds a run" in done.stderr


@pytest.fixture
def two_hosts():
    """Network namespaces with a wire between them. Gives each one's name, which its end shares."""
    names = [f"twofold{os.getpid() % 10**6}{side}" for side in "ab"]

    def ip(text):
        return subprocess.run(["ip", *text.split()], capture_output=True).returncode

    if not shutil.which("ip") or ip(f"netns add {names[0]}"):
        pytest.skip("needs root and iproute2")
    try:
        ip(f"netns add {names[1]}")
        assert not ip("link add {0} netns {0} type veth peer name {1} netns {1}".format(*names))
        for number, name in enumerate(names, 1):
            for text in (
                f"addr add 10.77.0.{number}/24 dev {name}",
                f"link set {name} up",
                "link set lo up",
            ):
                assert not ip(f"-n {name} {text}")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}")


def test_two_machines_train_to_the_end_after_a_rank_is_killed(
    two_hosts, unbroken, digits, tmp_path
):
    options = [
        "--nnodes=2",
        "--max-restarts=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=10.77.0.1:29400",
    ]
    agents = [
        subprocess.Popen(
            [
                *("ip", "netns", "exec", name, *TORCHRUN, *options),
                *(f"--local-addr=10.77.0.{number}", f"--rdzv-conf=is_host={int(number == 1)}"),
                *(SCRIPT, "train", digits, tmp_path, "16"),
            ],
            env={**os.environ, "GLOO_SOCKET_IFNAME": name, "OMP_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for number, name in enumerate(two_hosts, 1)
    ]
    try:
        messages = "".join(agent.communicate(timeout=200)[1] for agent in agents)
    finally:
        for agent in agents:
            agent.terminate()
    assert [agent.returncode for agent in agents] == [0, 0], messages
    assert "lost contact with another" in messages
    assert "Resuming after" in messages
    assert_same_weights(unbroken / "rank0", tmp_path / "rank0")
