"""The ONNX file against `predict`, on inputs that `export` did not check."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import twofold
from twofold.classifier.export import EndToEnd
from twofold.media.image.modality import ImageInput
from twofold.media.items import Member
from twofold.media.sound.modality import SoundInput

from helpers import refused, sample_digits, tone, train


@given(
    st.integers(3, 120),
    st.integers(3, 120),
    st.sampled_from(["bilinear", "bicubic", "lanczos"]),
    st.sampled_from([1, 3]),
    st.sampled_from([{}, {"mirror": True, "nudge": 1}, {"short_side": 21, "ten_crop": True}]),
)
def test_the_graphs_views_are_pillows(height, width, interpolation, channels, more):
    modality = ImageInput(size=(16, 18), channels=channels, interpolation=interpolation, **more)
    pixels = np.random.default_rng(height).integers(
        60, 196, size=(height, width, 3), dtype=np.uint8
    )
    expected = np.stack([v for v, _ in modality.views(modality.decode(Member("", 0, pixels)))])
    found = modality.exported_views(torch.from_numpy(pixels)[None])[0][0]
    assert np.abs(found.numpy() - expected).max() <= 2


@given(st.integers(1, 900), st.sampled_from(["log-mel", "spectrogram"]))
def test_the_graphs_windows_are_the_decoders(length, front_end):
    sound, wave = SoundInput(front_end=front_end, rate=1000, seconds=0.101), torch.randn(length)
    expected = np.stack([window for window, _ in sound.views(wave.numpy())])
    assert np.array_equal(sound.exported_views(wave[None])[0][0], expected)


def answers(predictions):
    return np.array([list(each.probabilities.values()) for each in predictions])


def test_an_image_model_with_both_methods_views_and_a_temperature(digits, tmp_path, monkeypatch):
    settings = {"calibration.share": 0.2, "input.short_side": 34, "input.ten_crop": True}
    options = {"recipe": "auto", "method": "dpl+dpm", "epochs": 10, "settings": settings}
    run, file = train(digits, tmp_path / "run", **options), tmp_path / "model.onnx"
    assert twofold.export(run.out, file).difference < 0.005
    session = onnxruntime.InferenceSession(file)
    assert [(i.name, i.type, i.shape) for i in session.get_inputs()] == [
        ("pixels", "tensor(uint8)", ["batch", "height", "width", 3])
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == list("012")
    for count, size in ((1, (300, 211)), (5, (13, 40))):
        pictures = [
            Image.fromarray(d).resize(size).convert("RGB") for d in sample_digits()[:count, 99]
        ]
        (found,) = session.run(["probabilities"], {"pixels": np.array(pictures)})
        assert found == pytest.approx(answers(twofold.predict(run.out, pictures)), abs=0.02)
    assert not {node.op_type for node in onnx.load(file).graph.node} & {"TopK", "RandomUniform"}
    assert str(Path(twofold.__file__).parent).encode() not in file.read_bytes()

    monkeypatch.chdir(tmp_path)
    Image.fromarray(sample_digits()[1, 0]).save("new.jpg")
    page = (Path(__file__).parents[1] / "docs" / "deploying.md").read_text()
    exec(
        next(b for b in re.findall(r"```python\n(.*?)```", page, re.S) if "onnx" in b), names := {}
    )
    assert names["label"] == "1"


def test_a_sound_model_at_any_length(sound_run, tmp_path):
    twofold.export(sound_run.out, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rate = int(session.get_modelmeta().custom_metadata_map["sample_rate"])
    for seconds in (0.01, 0.5, 9):
        wave = np.float32(tone(700, seconds, rate))
        soundfile.write(tmp_path / "a.wav", wave, rate, "FLOAT")
        (found,) = session.run(["probabilities"], {"waveform": wave[None]})
        assert found == pytest.approx(
            answers(twofold.predict(sound_run.out, tmp_path / "a.wav")), abs=0.02
        )


def test_a_file_that_disagrees_is_not_saved(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(EndToEnd, "forward", lambda _, x: x[:, 0, 0].float().softmax(1))
    (file := tmp_path / "model.onnx").write_text("the one before")
    with refused("differs from predict"):
        twofold.export(trained.out, file, overwrite=True)
    assert file.read_text() == "the one before"
    with refused("ends in .onnx"):
        twofold.export(trained.out, trained.out / "model.safetensors")
