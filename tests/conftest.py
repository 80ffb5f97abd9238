import signal
import sys

import hypothesis
import pytest
import timm
import torch

from twofold import cli
from twofold.device.processes import can_fork

from helpers import train, write_digits, write_tones

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TWOFOLD_CACHE", str(folder))
    return folder


@pytest.fixture
def random_weights(monkeypatch):
    """They stand in for timm's published ones."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, _=False, **more: create(name, **more))
    monkeypatch.setattr("twofold.models.libraries._reach_hub", lambda *_: None)


@pytest.fixture
def two_threads():
    """`make test` runs two tests at once, with a thread each."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def forking():
    """Whether a fork can train depends on what this process has done so far."""
    if not can_fork():
        pytest.skip("needs fork")


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """Real digits 0, 1 and 2 as PNG class folders: 20 a class in train and 10 in test."""
    root = tmp_path_factory.mktemp("digits")
    write_digits(root / "train", range(20))
    write_digits(root / "test", range(20, 30))
    return root


@pytest.fixture(scope="session")
def trained(digits, tmp_path_factory):
    """A finished run on `digits`, with both methods. Tests must not change it."""
    out = tmp_path_factory.mktemp("run")
    return train(digits, out, method="dpl+dpm", epochs=60, report=True)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line here. Gives the exit status or message, output and messages."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["twofold", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def sound_run(tmp_path_factory):
    """A finished run of `auto` with DPMs on tones, of which two for the test are mislabelled."""
    root = tmp_path_factory.mktemp("tones")
    write_tones(root / "train", range(40))
    write_tones(root / "test", range(40, 45))
    for old, new in (("low", "high"), ("high", "low")):
        (root / "test" / old / "040.wav").rename(root / "test" / new / "wrong.wav")
    options = {"recipe": "auto", "method": "dpm", "epochs": 8, "report": True}
    return train(root, tmp_path_factory.mktemp("run"), **options)
