"""Sound that libsndfile cannot read, such as M4A and WebM, converted by the FFmpeg program.

It is a program and not a Python package, because the wheels of those hold codecs under the GPL.
"""

import shutil
import subprocess
from pathlib import Path

_FORMATS = "mov,matroska,aac,asf,amr,ogg,flac,mp3,wav,aiff,caf"
"""FFmpeg also knows playlists, which would have it read other files."""


def convert(source: Path, target: Path, most_seconds: int) -> None:
    """Write the file's first sound as a WAV file, at its own rate and with all its channels."""
    if not (program := shutil.which("ffmpeg")):
        raise ValueError(
            "it needs FFmpeg, if it is a sound at all. Install that program, as with apt, brew, "
            "winget or conda, or save the sound as WAV"
        )
    reading = ["-protocol_whitelist", "file", "-format_whitelist", _FORMATS, "-i", f"file:{source}"]
    writing = ["-map", "0:a:0", "-t", str(most_seconds), "-c:a", "pcm_f32le", "-rf64", "auto"]
    command = [program, "-v", "error", "-nostdin", "-xerror", *reading, *writing, f"file:{target}"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].rpartition(": ")[2]
        raise ValueError(f"not a sound in a supported format, or a damaged one (FFmpeg: {cause})")
