"""What the pages of `report`, `audit` and `serve` share. Each is one file that needs no network."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from ..storage.files import write_text


def write(template: Path, output: Path, values: Mapping[str, object]) -> None:
    write_text(output, render(template, values))


def render(template: Path, values: Mapping[str, object]) -> str:
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": "{:.2%}".format, "counted": "{:,}".format}
    return environment.get_template(template.name).render(values)


def thumbnail(pixels: np.ndarray | Image.Image) -> str:
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(buffer, "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
