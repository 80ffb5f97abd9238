"""Data from Python gives what its files would."""

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms

import twofold
from twofold.data.sources.any_source import read_table
from twofold.media.sound.modality import SoundInput

from helpers import assert_same_weights, pixels_of, refused, sample_digits, tone, train

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 10, 3), dtype=np.uint8)
PLANAR, LABELS = torch.tensor(PIXELS).permute(0, 3, 1, 2), [1, 0, 10, 1]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(map(Image.fromarray, PIXELS), LABELS, strict=True)


class Records(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return {"id": index, "image": PIXELS[index], "label": LABELS[index]}


FORMS = {
    "bytes": (PIXELS, LABELS),
    "fractions": (PIXELS / 255, np.array(LABELS, float)),
    "sixteen bits": (PIXELS.astype(np.uint16) * 257, np.array(LABELS)[:, None]),
    "integers": (PIXELS.astype(int), np.array(LABELS, str)),
    "planar tensors": (PLANAR / 255, torch.tensor(LABELS)),
    "opaque": (np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)], constant_values=255), LABELS),
    "pictures": (list(map(Image.fromarray, PIXELS)), LABELS),
    "pairs": list(zip(PIXELS, LABELS, strict=True)),
    "TensorDataset": TensorDataset(PLANAR, torch.tensor(LABELS)),
    "IterableDataset": Stream(),
    "mappings": Records(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_pixels_and_labels(form):
    table = read_table(FORMS[form])
    assert np.array_equal(pixels_of(table, (6, 10)), PIXELS)
    assert [sample.label for sample in table.samples] == ["1", "0", "10", "1"]


def test_a_mappings_split_and_speaker_are_kept():
    record = {"image": PIXELS[0], "label": "a", "speaker_id": torch.tensor(7), "split": "Val"}
    assert read_table([record]).samples[0][1:] == ("a", "validation", "7")


def test_arrays_and_image_folders_train_as_their_files_do(digits, tmp_path):
    def arrays(rows):
        return sample_digits()[:3, rows].reshape(-1, 28, 28), np.arange(3).repeat(len(rows))

    normalised = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1, 0.3)])
    folders = {s: datasets.ImageFolder(digits / s, normalised) for s in ("train", "test")}
    folders["train"] = Subset(folders["train"], range(60))
    expected = train(digits, tmp_path / "files")
    for data in ({"test": arrays(range(20, 30)), "train": arrays(range(20))}, folders):
        run = train(data, tmp_path / "run", overwrite=True)
        assert_same_weights(run.out, expected.out)
        assert run.test == expected.test == twofold.evaluate(run.out, data, device="cpu")
    assert folders["test"].transform is normalised


@pytest.mark.parametrize("form", ["arrays", "torchaudio", "hugging face"])
def test_waveforms_are_their_files(form, tmp_path):
    wave = tone(440, rate=22_050).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", wave, 22_050, "FLOAT")
    data = {
        "arrays": ([wave], 22_050, ["a"]),
        "torchaudio": [(torch.tensor(wave).expand(2, -1), 22_050, "a", "speaker", 0)],
        "hugging face": [{"audio": {"array": wave, "sampling_rate": 22_050}, "label": "a"}],
    }
    (sample,) = read_table(data[form]).samples
    assert np.array_equal(SoundInput().decode(sample.item), SoundInput().decode(tmp_path / "a.wav"))
    assert sample.label == "a"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((PIXELS, LABELS[:3]), "4 inputs and 3 labels"),
        ((PIXELS / 128 - 1, LABELS), "sample 0: its values run from -"),
        ((PIXELS.reshape(4, -1), LABELS), "for sound, give its rate too"),
        ((PIXELS, np.eye(4)), "one-hot"),
        ((PIXELS, [0.5] * 4), "a name or a whole number, not 0.5"),
        (PIXELS, "data must be a path, "),
        (list(PIXELS), "must give .image, label."),
        ({"trian": (PIXELS, LABELS)}, "unknown split 'trian'"),
        (([], []), "no labelled images"),
    ],
)
def test_what_cannot_be_understood_is_named(data, message):
    with refused(message):
        read_table(data)
