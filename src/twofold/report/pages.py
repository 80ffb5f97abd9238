"""Filling the templates, with samples as addresses that hold their own data. All is escaped."""

import base64
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from twofold.output import percent
from twofold.storage import write_whole


def address(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


_PAGES = Environment(
    loader=PackageLoader("twofold.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters |= {
    "percent": percent,
    "count": "{:,}".format,
    "png": partial(address, kind="image/png"),
}


def write_page(path: Path, template: str, **content: Any) -> None:
    write_whole(
        path, _PAGES.get_template(template).render(content).encode(errors="backslashreplace")
    )
