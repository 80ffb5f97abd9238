"""Cards that torch cannot use, narrow code pages, slim containers, MPS and no network."""

import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import pytest
import torch
from torch.nn.functional import affine_grid, grid_sample
from torch.testing import assert_close

import twofold
from twofold.device import compilation, hardware
from twofold.device.hardware import Hardware
from twofold.media import augment
from twofold.media.image.defaults import ImageDefaults
from twofold.models.catalogue import ARCHITECTURES
from twofold.recipes.auto import AutoRecipe
from twofold.recipes.duration import Counts
from twofold.training.feed import StoredFeed

from helpers import refused, train, weights, write_digits


def pretend_card(monkeypatch, has_driver, capability):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_driver)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_120"])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    hardware._say_once.cache_clear()


@pytest.mark.parametrize(
    ("has_driver", "capability", "cause"),
    [(False, (8, 0), "driver is missing or too old"), (True, (6, 1), "no kernels for .* 6.1")],
)
def test_a_card_that_torch_cannot_use_gives_way_to_the_cpu(
    has_driver, capability, cause, trained, monkeypatch, capsys
):
    pretend_card(monkeypatch, has_driver, capability)
    assert twofold.load(trained).hardware.device.type == "cpu"
    assert cause.split(" .*")[0] in capsys.readouterr().err
    with refused(f"cuda cannot be used: .*{cause}"):
        Hardware.choose("cuda")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_a_card_with_kernels_of_its_generation_or_with_ptx_is_used(capability, monkeypatch):
    pretend_card(monkeypatch, True, capability)
    assert Hardware.choose().device.type == "cuda"


def test_cuda_runs_are_not_compiled_without_a_c_compiler(monkeypatch):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
    monkeypatch.setattr(compilation.Path, "exists", lambda _: True)
    monkeypatch.delenv("CC", raising=False)
    for programs in ({"gcc": "gcc"}, {}):
        monkeypatch.setattr(shutil, "which", programs.get)
        assert compilation._can_compile(torch.device("cuda")) == bool(programs)


def test_redirected_output_keeps_every_name_under_a_narrow_code_page(tmp_path):
    write_digits(tmp_path, range(2), ["猫", "café"])
    command = [sys.executable, "-m", "twofold", "inspect", tmp_path]
    settings = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.run(command, env=settings, capture_output=True, check=True).stdout
    assert {"猫", "café"} <= set(output.decode().split())


def test_border_padding_is_made_without_asking_for_it(monkeypatch):
    maps, matrix, offset = torch.rand(4, 1, 9, 14), 2 * torch.randn(4, 2, 2), torch.randn(4, 2)
    grid = affine_grid(torch.cat([matrix, offset[:, :, None]], 2), [4, 1, 9, 14], False)
    expected = grid_sample(maps, grid, padding_mode="border", align_corners=False)

    def as_on_mps(*arguments, padding_mode, **options):
        assert padding_mode != "border"
        return grid_sample(*arguments, padding_mode=padding_mode, **options)

    monkeypatch.setattr(augment, "grid_sample", as_on_mps)
    assert_close(augment.warp(maps, matrix, offset, 0, "border"), expected)


def test_stored_features_reach_mps_in_the_plain_layout():
    feed, stored = StoredFeed.__new__(StoredFeed), torch.rand(2, 3, 3, 8)
    feed.hardware = Hardware(torch.device("mps"), torch.float32)
    assert (maps := feed.inputs(stored, None)).is_contiguous()
    assert torch.equal(maps, stored.permute(0, 3, 1, 2))


def test_auto_measures_a_model_that_cannot_be_built_on_the_meta_device():
    photos = ImageDefaults(height=300, width=300)
    choice = AutoRecipe(
        photos, Counts(100, 0, 20), "normal", "torchvision/regnet_y_400mf", None, True, False, 2**31
    )
    assert choice.backbone.cost((3, 224, 224)).macs == pytest.approx(
        0.402e9, rel=0.02
    )  # torchvision's
    assert replace(choice, pretrained=False).recipe().model == choice.model


def test_without_the_hub_the_error_comes_after_one_try_and_before_any_reading(
    digits, tmp_path, monkeypatch
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address, tries = f"http://127.0.0.1:{closed.getsockname()[1]}/weights", []
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_: tries.append(1) or address)
        monkeypatch.setattr("time.sleep", pytest.fail)
        monkeypatch.setattr("twofold.recipes.resolve.load", pytest.fail)
        with refused("cannot get the weights of timm/resnet18.*--no-pretrained"):
            train(digits, tmp_path / "run", model="timm/resnet18")
    assert tries == [1]


def test_a_model_that_takes_only_some_sizes_gets_its_own():
    photos = ImageDefaults(height=300, width=400)
    choice = AutoRecipe(
        photos, Counts(100, 0, 20), "quick", "timm/haloregnetz_b", None, True, False, 2**31
    )
    assert choice.recipe().input.size == (224, 224)


def test_tied_weights_and_an_infinite_constant_are_saved(digits, tmp_path, monkeypatch):
    def build(channels, classes, plain=ARCHITECTURES["lenet5"].build):
        model = plain(channels, classes)
        model.stage2.conv.register_parameter("twin", model.stage1.conv.weight)
        model.register_buffer("bound", torch.tensor(torch.inf))
        return model

    monkeypatch.setitem(ARCHITECTURES, "lenet5", replace(ARCHITECTURES["lenet5"], build=build))
    saved = weights(train(digits, tmp_path).out)
    assert torch.equal(saved["stage2.conv.twin"], saved["stage1.conv.weight"])
