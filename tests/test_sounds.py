import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import twofold
from twofold.media.augment import Augmentation
from twofold.media.sound import decoding, modality
from twofold.media.sound.modality import SoundInput
from twofold.media.store import decode_each

from helpers import assert_same_weights, refused, tone, train, write_tones

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels", "error"),
    [
        ("a.wav", "PCM_16", 16_000, 1, 1e-4),
        ("a.wav", "PCM_U8", 8_000, 1, 1e-2),
        ("a.wav", "PCM_24", 48_000, 2, 1e-3),
        ("a.wav", "PCM_32", 96_000, 6, 1e-3),
        ("a.wav", "FLOAT", 44_100, 2, 1e-3),
        ("a.wav", "DOUBLE", 11_025, 1, 1e-3),
        ("a.wav", "ULAW", 8_000, 1, 1e-2),
        ("a.flac", "PCM_24", 22_050, 2, 1e-3),
        ("a.aiff", "PCM_16", 44_100, 1, 1e-3),
        ("a.ogg", "VORBIS", 44_100, 2, 1e-2),
        ("a.ogg", "OPUS", 48_000, 1, 1e-2),
        ("a.mp3", "MPEG_LAYER_III", 44_100, 2, 1e-2),
    ],
)
def test_a_file_decodes_to_its_tone_at_the_models_rate(
    name, subtype, rate, channels, error, tmp_path
):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    soundfile.write(tmp_path / name, np.outer(tone(440, rate=rate), gains), rate, subtype)
    wave, extent, _ = SoundInput().survey(tmp_path / name, decode=True)
    assert (wave.dtype, extent) == (np.float32, (rate, rate))
    assert np.std(wave - tone(440)) < error


def test_what_is_above_the_new_rates_range_does_not_fold_into_it(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(12_000, rate=44_100), 44_100)
    assert np.abs(SoundInput().decode(tmp_path / "a.wav")).max() < 2e-3


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.flac", "a.ogg", "a.mp3"])
def test_a_file_that_is_cut_short_is_damaged(name, tmp_path):
    soundfile.write(
        path := tmp_path / name, np.random.default_rng(0).normal(0, 0.1, 64_000), 16_000
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    (reason,) = decode_each([path], SoundInput())
    assert isinstance(reason, str)


@pytest.mark.parametrize("sizes", [(2**32 - 1, 2**32 - 1), (0, 0), (8, 0), (36, 0), (2084, 2048)])
def test_a_wav_whose_length_was_never_written_is_whole(sizes, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(440), 16_000)
    content = path.read_bytes()
    outer, inner = (size.to_bytes(4, "little") for size in sizes)
    path.write_bytes(content[:4] + outer + content[8:40] + inner + content[44:])
    assert np.std(SoundInput().decode(path) - tone(440)) < 1e-4


@needs_ffmpeg
@pytest.mark.parametrize("loud_first", [True, False])
def test_an_mp3_that_states_no_length_is_never_read_in_part(loud_first, tmp_path):
    parts = [np.random.default_rng(0).normal(0, 0.2, 44_100), np.zeros(3 * 44_100)]
    wave = np.concatenate(parts if loud_first else parts[::-1])
    soundfile.write(path := tmp_path / "a.mp3", np.pad(wave, (0, 44_100)), 44_100)
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 400) :])  # less the frame with the table
    (found,) = decode_each([path], SoundInput())
    assert len(found) >= 5 * 16_000


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.m4a", ["-c:a", "aac"]),
        ("a.m4a", ["-c:a", "alac"]),
        ("a.webm", ["-c:a", "libopus"]),
        ("misnamed.wav", ["-c:a", "libopus", "-f", "webm", "-live", "1"]),
    ],
)
def test_a_phones_and_a_browsers_recordings_are_read(name, options, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "source.flac", tone(440, rate=48_000), 48_000)
    command = ["ffmpeg", "-v", "error", "-i", tmp_path / "source.flac", *options, tmp_path / name]
    subprocess.run(command, check=True)
    wave = SoundInput().decode(tmp_path / name)
    assert np.std(wave[:16_000] - tone(440)) < 0.01
    monkeypatch.setattr(modality, "LONGEST_KEPT_SECONDS", 0)
    recording = SoundInput().decode(tmp_path / name)
    assert recording[3000:9000] == pytest.approx(wave[3000:9000], abs=1e-6)
    converted = recording.item
    del recording
    assert not converted.exists()
    monkeypatch.setenv("PATH", "")
    assert "needs FFmpeg" in next(decode_each([tmp_path / name], SoundInput()))


@needs_ffmpeg
def test_a_playlist_under_a_sounds_name_reads_no_other_file(tmp_path):
    soundfile.write(tmp_path / "other.wav", tone(440), 16_000)
    (tmp_path / "a.m4a").write_text(f"ffconcat version 1.0\nfile {tmp_path / 'other.wav'}\n")
    assert "not a sound" in next(decode_each([tmp_path / "a.m4a"], SoundInput()))


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_whose_end_is_not_marked_is_read(subtype, tmp_path):
    wave = tone(440, 4) + np.random.default_rng(0).normal(0, 0.05, 64_000)
    soundfile.write(path := tmp_path / "a.ogg", wave, 16_000, subtype)
    whole, content = SoundInput().decode(path), path.read_bytes()
    path.write_bytes(content[: content.rindex(b"OggS")])  # the last page has the mark
    found = SoundInput().decode(path)
    assert len(found) > 40_000
    assert found == pytest.approx(whole[: len(found)], abs=1e-6)


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (-1, 1, 0), (1, 1, -1, -1)])
def test_channels_of_opposite_polarity_do_not_cancel(gains, tmp_path, monkeypatch):
    soundfile.write(path := tmp_path / "a.wav", np.outer(tone(440), gains), 16_000, "FLOAT")
    expected = pytest.approx(tone(440) * gains[0] * np.abs(gains).mean(), abs=1e-6)
    assert SoundInput().decode(path) == expected
    monkeypatch.setattr(modality, "LONGEST_KEPT_SECONDS", 0)
    assert SoundInput().decode(path)[:] == expected


@needs_ffmpeg
def test_each_bad_file_has_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_HOURS", 1 / 3600)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16_000)
    soundfile.write(tmp_path / "nan.wav", np.full(9, np.nan), 16_000, "FLOAT")
    soundfile.write(tmp_path / "slow.wav", np.zeros(9), 1)
    soundfile.write(tmp_path / "long.wav", np.zeros(16_001), 16_000)
    (tmp_path / "text.wav").write_text("no sound")
    (tmp_path / "memo.m4a").write_text("\0\0\0 ftypM4A ")
    reasons = {"empty.wav": "no sound", "nan.wav": "not finite", "slow.wav": "rate of 1 Hz"}
    reasons |= {"long.wav": "the limit is", "text.wav": "not a sound", "memo.m4a": "a damaged one"}
    found = decode_each([tmp_path / name for name in reasons], SoundInput())
    assert all(part in reason for part, reason in zip(reasons.values(), found, strict=True))


@given(
    st.sampled_from([8_000, 11_025, 16_000, 44_100, 48_000]),
    st.integers(0, 3999),
    st.integers(1, 5000),
)
def test_any_part_of_a_recording_is_that_part_of_the_whole(tmp_path_factory, rate, start, size):
    path = tmp_path_factory.mktemp("clip") / "a.wav"
    wave = np.random.default_rng(0).normal(0, 0.1, rate // 4 + 1).astype(np.float32)
    soundfile.write(path, wave, rate, "FLOAT")
    expected = signal.resample_poly(wave, 16_000, rate)
    recording = decoding.Recording(path, len(wave), rate, 16_000)
    assert len(recording) == len(expected)
    assert recording[start : start + size] == pytest.approx(
        expected[start : start + size], abs=1e-6
    )


@given(st.integers(1, 200_000))
def test_the_views_of_a_clip_cover_all_of_it_and_windows_reach_both_ends(length):
    sound, clip = SoundInput(seconds=0.1), np.arange(1, length + 1, dtype=np.float32)
    views = np.stack([view for view, _ in sound.views(clip)])
    assert views.shape[1] == 1600
    assert np.array_equal(np.unique(views[views > 0]), clip)
    assert 1 in sound.window(clip, 0, 0)
    assert length in sound.window(clip, 0, 1)


def reference_power(wave, window):
    frames = np.lib.stride_tricks.sliding_window_view(
        np.pad(wave, len(window) // 2, "reflect"), len(window)
    )
    return np.abs(np.fft.rfft(frames[::160] * window)).T ** 2


def standardised(values):
    return (values - values.mean()) / values.std(ddof=1)


WAVE = tone(440) + np.random.default_rng(0).normal(0, 0.01, 16_000)


def test_the_spectrogram_is_the_papers():
    sound = SoundInput(front_end="spectrogram")
    ours = sound.build_front_end()(torch.tensor(WAVE).float()[None])
    expected = np.log1p(np.sqrt(reference_power(WAVE, signal.get_window("hamming", 320))))
    assert ours.shape[1:] == sound.input_shape == (1, 161, 101)
    assert ours[0, 0].numpy() == pytest.approx(standardised(expected), abs=1e-4)


@pytest.mark.parametrize("gain", [1, 1e-3])
def test_log_mel_is_its_definition_at_any_loudness(gain):
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 42) / 2595) - 1)
    filters = [
        np.interp(np.fft.rfftfreq(512, 1 / 16_000), edges[n : n + 3], [0, 1, 0]) for n in range(40)
    ]
    bands = filters @ reference_power(WAVE, signal.get_window("hann", 512))
    expected = standardised(np.log(bands / bands.max() + 1e-6))
    with torch.autocast("cpu", torch.bfloat16):
        ours = SoundInput().build_front_end()(torch.tensor(gain * WAVE).float()[None])
    assert ours[0, 0].numpy() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("front_end", ["spectrogram", "log-mel"])
@pytest.mark.parametrize(("rate", "seconds"), [(16_000, 1), (22_050, 0.37), (1_000, 0.1)])
def test_silence_gives_zeros_of_the_stated_shape(front_end, rate, seconds):
    sound = SoundInput(front_end=front_end, rate=rate, seconds=seconds, channels=3)
    maps = sound.build_front_end()(torch.zeros(2, sound.length))
    assert torch.equal(maps, torch.zeros(2, *sound.input_shape))


def test_augmented_sound_is_the_same_under_autocast():
    preprocessor, waves = (
        SoundInput().fit_preprocessor(None, None),
        torch.tensor(WAVE).float()[None],
    )
    augmentation, found = Augmentation(speed=0.3, gain=5, noise=20, erase=0.1), []
    for enabled in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.float16, enabled):
            found.append(preprocessor.augment(waves, augmentation, torch.rand(1, 5)))
    assert torch.equal(*found)


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    return write_tones(tmp_path_factory.mktemp("tones"), range(15))


def test_the_papers_speech_recipe_trains_and_predicts_over_a_whole_clip(tones, tmp_path):
    settings = {"batch_size": 8, "optimizer.learning_rate": 0.003}
    run = train(tones, tmp_path / "run", recipe="dpl-speech", epochs=4, settings=settings)
    assert (run.test.accuracy, run.test.count) == (1, 6)
    classifier = twofold.load(run.out, device="cpu")
    assert classifier.model(torch.zeros(3, 16_000)).shape == (3, 2)
    for hertz, label in {300: "low", 1500: "high"}.items():
        for before, after in [(0, 0), (8, 0), (0, 8), (35, 35)]:
            wave = np.pad(tone(hertz), (before * 16_000, after * 16_000))
            soundfile.write(tmp_path / "new.flac", wave, 16_000)
            assert classifier.predict(tmp_path / "new.flac")[0].label == label


def test_streamed_and_long_sounds_train_to_the_same_bits(tones, tmp_path, monkeypatch):
    options = {"model": "cifar-resnet20", "recipe": "dpl-cifar", "epochs": 1}
    options["settings"] = {"sound.seconds": 0.5, "sound.bands": 16}
    held = train(tones, tmp_path / "held", **options)
    assert_same_weights(held.out, train(tones, tmp_path / "streamed", memory=0, **options).out)
    monkeypatch.setattr(modality, "LONGEST_KEPT_SECONDS", 0)
    assert_same_weights(held.out, train(tones, tmp_path / "long", **options).out)


def test_an_image_run_refuses_sound(trained, tones):
    with refused("takes images, and the data is sounds"):
        twofold.evaluate(trained.out, tones)


@pytest.mark.parametrize("rate", [1_000, 11_025, 16_000])
def test_a_bass_band_answers_to_its_own_frequency(rate):
    sound, centres = SoundInput(rate=rate, seconds=2, bass=(10, 120)), np.geomspace(10, 120, 32)
    waves = torch.tensor(np.stack([tone(centres[n], 2, rate) for n in (3, 12, 25)])).float()
    maps = sound.build_front_end()(waves)
    assert maps.shape[1:] == sound.input_shape
    assert maps[:, 0, :32, 100].argmax(1).tolist() == [3, 12, 25]
