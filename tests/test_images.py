"""Files as people really have them decode to the picture that a viewer shows."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from project.data import images
from project.data.images import Unreadable, decode

RAMP = np.linspace(0, 255, 48 * 64).reshape(48, 64).astype(np.uint8)
PICTURE = Image.fromarray(np.stack([RAMP, RAMP[::-1], np.tile(np.arange(0, 256, 4, dtype=np.uint8), (48, 1))], axis=2))


def difference(path, expected):
    return np.abs(np.asarray(decode(Path(path)), dtype=int) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("form", "mode", "tolerance"),
    [
        *[(form, "RGB", 0) for form in ("PNG", "BMP", "TIFF")],
        *[(form, "RGB", 3) for form in ("JPEG", "WEBP", "AVIF", "HEIF")],
        *[("GIF", "P", 0), ("PNG", "P", 0), ("PNG", "L", 0), ("PNG", "1", 0), ("PNG", "LA", 0)],
        *[("TIFF", "CMYK", 0), ("JPEG", "CMYK", 3)],
    ],
)
def test_formats_and_modes_under_a_wrong_extension(form, mode, tolerance):
    image = PICTURE.convert(mode)
    image.save("picture.dat", form)
    assert images.is_image(Path("picture.dat"))
    assert difference("picture.dat", image) <= tolerance


@pytest.mark.parametrize(("name", "kind"), [("a.png", "<u2"), ("a.tiff", "<u2"), ("a.tiff", ">u2")])
def test_sixteen_bit_grey(name, kind):
    Image.fromarray((RAMP.astype(int) * 257).astype(kind)).save(name)
    assert difference(name, Image.fromarray(RAMP)) == 0


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tiff", "a.webp", "a.avif", "a.heic"])
def test_exif_rotation(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(name, exif=exif.tobytes())
    assert difference(name, PICTURE) <= 3


def test_transparency_is_white():
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save("alpha.png")
    Image.new("P", (4, 4), 0).save("palette.gif", transparency=0)
    for name in ("alpha.png", "palette.gif"):
        assert difference(name, Image.new("RGB", (4, 4), "white")) == 0


def test_heic_without_its_extra_gives_the_install_command(monkeypatch):
    PICTURE.save("photo.heic")
    monkeypatch.setattr(images, "FORMATS", [name for name in images.FORMATS if name != "HEIF"])
    for path in (Path("photo.heic"), Path("no-extension")):
        path.write_bytes(Path("photo.heic").read_bytes())
        assert images.is_image(path)
        with pytest.raises(Unreadable, match=r"pip install .*\[heic\]"):
            decode(path)


def test_an_image_past_the_limit_is_refused_from_its_header():
    Image.new("1", (1, 1)).save("huge.png")
    data = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 16000, 16001) + data[24:29]
    Path("huge.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(Unreadable, match="larger than 256 megapixels"):
        decode(Path("huge.png"))


@pytest.mark.slow
def test_an_image_at_the_limit_loads():
    Image.new("1", (16000, 16000), 1).save("huge.png")
    assert images.resize(decode(Path("huge.png")), 8).min() == 255


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (900, 3)])
def test_any_aspect_resizes(size):
    assert (images.resize(Image.new("RGB", size, (1, 2, 3)), 16) == np.full((16, 16, 3), (1, 2, 3))).all()
