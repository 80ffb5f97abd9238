"""What the search for near copies finds, what it joins unasked, and how its time grows.

    python benchmarks/near_copies.py [DATA ...]

For each data set, 40 samples are changed in one way at a time and added to it. It prints the share
that are joined to their originals, and how many samples are joined to another without any change.
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from twofold.data.loading import load
from twofold.data.near_copies import find_originals
from twofold.data.sources.any_source import read_table
from twofold.media.image.modality import ImageInput
from twofold.media.image.sketches import picture_sketches, thumbnail
from twofold.media.items import spread
from twofold.media.sound.decoding import resample
from twofold.media.sound.modality import SoundInput
from twofold.media.sound.sketches import sound_sketch

RATE = 16_000
GENERATOR = np.random.default_rng(1)


def as_jpeg(picture, quality):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def cropped(picture, share):
    width, height = picture.size
    box = share * width, share * height, (1 - share) * width, (1 - share) * height
    return picture.resize(picture.size, box=box)


def encoded(wave, form):
    soundfile.write(file := io.BytesIO(), wave, RATE, format=form)
    return soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")


CHANGES = {
    "image": {
        "JPEG at 50": lambda p: as_jpeg(p, 50),
        "3/4 size": lambda p: as_jpeg(p.resize((3 * p.width // 4, 3 * p.height // 4)), 70),
        "15% brighter": lambda p: p.point(lambda value: 1.15 * value),
        "2% off each edge": lambda p: cropped(p, 0.02),
        "5% off each edge": lambda p: cropped(p, 0.05),
    },
    "sound": {
        "MP3": lambda w: encoded(w, "MP3"),
        "Vorbis": lambda w: encoded(w, "OGG"),
        "8 kHz, quieter": lambda w: (resample(w, RATE, 8000) / 3, 8000),
        "padded": lambda w: (np.pad(w, (2000, 5000)), RATE),
        "noise at -30 dB": lambda w: (w + GENERATOR.normal(0, w.std() / 32, len(w)), RATE),
    },
}


def outline(item, kind, change):
    if kind == "sound":
        return sound_sketch(*change(SoundInput().decode(item)[:]))
    return thumbnail(change(ImageInput().read(item, 0).content))


def measure(source):
    table = read_table(source)
    modality = SoundInput() if table.kind == "sound" else ImageInput()
    loaded = load(table, modality, memory=0)
    samples, hashes = loaded.table.samples, loaded.fingerprints.tolist()
    rows, shares = spread(range(len(samples)), 40), []
    labels = [sample.label for sample in samples] + [samples[row].label for row in rows]
    for name, change in CHANGES[table.kind].items():
        copies = modality.sketcher.sketches(
            [outline(samples[row].item, table.kind, change) for row in rows]
        )
        sketches = np.concatenate([loaded.sketches, copies])
        found = find_originals([*hashes, *rows], sketches, labels, modality.sketcher)
        shares.append(f"{name} {np.mean(found[len(samples) :] == found[rows]):.0%}")
    joined = len(set(hashes)) - len(set(loaded.originals()))
    print(f"{Path(source).name} | {len(samples):,} | {joined} joined | {' | '.join(shares)}")


def time_the_search():
    cells = GENERATOR.integers(256, size=(200_000, 8, 8, 3), dtype=np.uint8)
    pictures = (Image.fromarray(each).resize((48, 48)) for each in cells)
    parts = (picture_sketches([thumbnail(next(pictures)) for _ in range(500)]) for _ in range(400))
    sketches = np.concatenate(list(parts))
    for count in (12_500, 25_000, 50_000, 100_000, 200_000):
        started = time.perf_counter()
        find_originals(range(count), sketches[:count], np.arange(count) % 100, ImageInput.sketcher)
        print(f"{count:,} pictures: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    for source in sys.argv[1:]:
        measure(source)
    time_the_search()
