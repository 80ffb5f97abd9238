"""Data that nothing was tuned on: noisy stripes and tones in five classes, as files."""

from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

CLASSES = 5


def stripes(rng, label, height, width, channels):
    angle = np.pi / 2 * (label + rng.normal(0, 0.3)) / (CLASSES - 1)
    down, across = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j].astype(np.float32)
    waves = np.sin(30 * (down * np.sin(angle) + across * np.cos(angle)) + rng.uniform(0, 7))
    noise = rng.standard_normal((height, width, 1), np.float32)
    pixels = 128 + waves[..., None] * rng.uniform(20, 90, channels) + 12 * noise
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8).squeeze())


def tone(rng, label, seconds, rate):
    time = np.arange(round(seconds * rate)) / rate
    hertz = 300 * 1.5 ** (label + rng.normal(0, 0.3))
    wave = np.sin(2 * np.pi * hertz * time) * np.sin(rng.uniform(3, 9) * time) ** 2
    return wave / 3 + rng.normal(0, 0.02, len(time))


WRITERS = {
    "photos": lambda stem, *given: stripes(*given, 480, 640, 3).save(f"{stem}.jpg", quality=90),
    "thumbnails": lambda stem, *given: stripes(*given, 32, 32, 3).save(f"{stem}.png"),
    "glyphs": lambda stem, *given: stripes(*given, 28, 28, 1).save(f"{stem}.png"),
    "words": lambda stem, *given: soundfile.write(f"{stem}.wav", tone(*given, 1, 16_000), 16_000),
    "sounds": lambda stem, *given: soundfile.write(f"{stem}.wav", tone(*given, 4, 44_100), 44_100),
}


def generate(root, kind, **counts):
    """A folder with so many files in each named split. One that is there already is kept."""
    folder = Path(root, "-".join([kind, *(f"{split}{n}" for split, n in counts.items())]))
    for split, count in () if folder.exists() else counts.items():
        for number in range(count):
            label, rng = number % CLASSES, np.random.default_rng([number, len(split)])
            (within := folder / split / f"class{label}").mkdir(parents=True, exist_ok=True)
            WRITERS[kind](within / str(number), rng, label)
    return folder
