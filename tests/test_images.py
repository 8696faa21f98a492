"""Files as people really have them decode to the picture that a viewer shows."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, PngImagePlugin

from project.data.pictures import formats
from project.data.pictures.decoder import RESIZES, decode, resize
from project.data.pictures.formats import Unreadable
from project.data.pictures.prepare import prepare
from project.spec import Decoding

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
    assert formats.is_image(Path("picture.dat"))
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
    monkeypatch.setattr(formats, "FORMATS", [name for name in formats.FORMATS if name != "HEIF"])
    for path in (Path("photo.heic"), Path("no-extension")):
        path.write_bytes(Path("photo.heic").read_bytes())
        assert formats.is_image(path)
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
    assert resize(decode(Path("huge.png")), Decoding(8, "squash")).min() == 255


@pytest.mark.parametrize("rule", RESIZES)
@pytest.mark.parametrize("size", [(1, 1), (1, 500), (900, 3)])
def test_any_aspect_resizes(size, rule):
    pixels = resize(Image.new("RGB", size, (1, 2, 3)), Decoding(16, rule))
    assert pixels.shape == (16, 16, 3)
    assert {tuple(pixel) for pixel in pixels.reshape(-1, 3).tolist()} - {(128, 128, 128)} == {(1, 2, 3)}


def test_importing_and_decoding_leave_pillows_limit_alone():
    decode(PICTURE)
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 4 // 3


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("12-bit.png", lambda path, x: Path(path).write_bytes(imagecodecs.png_encode(x.astype("u2") * 16))),
        ("12-bit.tif", lambda path, x: tifffile.imwrite(path, x.astype("u2") * 16, compression="lzw")),
        ("planes.tif", lambda p, x: tifffile.imwrite(p, np.moveaxis(x, 2, 0).astype("u2"), photometric="rgb")),
        ("float.tif", lambda path, x: tifffile.imwrite(path, (x / 255).astype("f4"), photometric="rgb")),
        ("double.tif", lambda path, x: tifffile.imwrite(path, x / 255, photometric="rgb")),
    ],
)
def test_deep_colour_keeps_its_contrast(name, write):
    write(name, np.asarray(PICTURE))
    assert difference(name, PICTURE) == 0


@pytest.mark.parametrize("kind", ["u1", "u2"])
@pytest.mark.parametrize("form", ["imagej", "pages", "series"])
def test_three_planes_are_rgb_and_five_are_refused(kind, form):
    def write(planes):
        if form == "imagej":
            return tifffile.imwrite("a.tif", planes, imagej=True, metadata={"axes": "CYX"})
        with tifffile.TiffWriter("a.tif") as file:
            for plane in planes:
                file.write(plane, metadata={} if form == "series" else None)

    planes = np.moveaxis(np.asarray(PICTURE), 2, 0).astype(kind) * (np.iinfo(kind).max // 255)
    write(planes)
    assert difference("a.tif", PICTURE) == 0
    write(planes[[0, 1, 2, 0, 1]])
    with pytest.raises(Unreadable, match="has 5 pages"):
        decode(Path("a.tif"))


def test_a_channel_that_is_not_alpha_is_refused():
    bands = np.dstack([np.asarray(PICTURE), RAMP])
    tifffile.imwrite("a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    with pytest.raises(Unreadable, match="has 4 channels"):
        decode(Path("a.tif"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_preview_page_and_later_frames_are_left_out_with_a_word(order):
    first, second = [PICTURE, PICTURE.reduce(4)][::order]
    first.save("a.tif", save_all=True, append_images=[second])
    PICTURE.save("a.gif", save_all=True, append_images=[PICTURE.rotate(180)])
    assert difference("a.tif", PICTURE) == 0
    remarks = [prepare(Path(name), Decoding(16, "squash")).remark for name in ("a.tif", "a.gif")]
    assert ("preview" in remarks[0], "one frame" in remarks[1]) == (True, True)


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_min_is_white(kind):
    tifffile.imwrite("a.tif", ~(RAMP.astype(kind) * (np.iinfo(kind).max // 255)), photometric="miniswhite")
    assert difference("a.tif", Image.fromarray(RAMP)) == 0


def test_a_heic_thumbnail_never_stands_for_the_picture():
    photo = Image.effect_noise((1024, 768), 60).convert("RGB")
    photo.save("plain.heic", quality=50), photo.save("phone.heic", quality=50, thumbnails=[512])
    plain, phone = (prepare(Path(name), Decoding(64, "squash")).pixels for name in ("plain.heic", "phone.heic"))
    assert np.array_equal(plain, phone)


def odd_exif(tag, kind):
    turned = struct.pack("<HHIHH", 274, 3, 1, 6, 0)
    return b"Exif\0\0II*\0\x08\0\0\0\2\0" + turned + struct.pack("<HHI4s", tag, kind, 3, b"72") + bytes(4)


@pytest.mark.parametrize(("tag", "kind"), [(282, 2), (34853, 2), (34665, 7)])
def test_odd_exif_tags_spare_the_picture_and_its_rotation(tag, kind):
    PICTURE.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=odd_exif(tag, kind))
    assert difference("a.jpg", PICTURE) <= 3


def test_long_or_damaged_notes_spare_a_png():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edit " * 500_000, zip=True)
    PICTURE.save("long.png", pnginfo=notes)
    Path("damaged.png").write_bytes(Path("long.png").read_bytes().replace(b"history", b"hiatory"))
    assert difference("long.png", PICTURE) == difference("damaged.png", PICTURE) == 0


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_not_rows(progressive):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype="u1")).save(
        "a.jpg", progressive=progressive
    )
    data = Path("a.jpg").read_bytes()
    assert decode(data[:-2]).tobytes() == decode(data).tobytes()
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(Unreadable, match="truncated"):
            decode(data[: int(len(data) * share)])


@pytest.mark.parametrize(("colour", "background"), [("white", 0), ("black", 255), ("red", 255)])
def test_transparency_never_hides_a_shape(colour, background):
    icon = Image.new("RGBA", (20, 20), (255, 255, 255, 0))
    ImageDraw.Draw(icon).ellipse((4, 4, 15, 15), colour)
    shown = decode(icon)
    assert shown.getpixel((0, 0)) == (background,) * 3 != shown.getpixel((10, 10))


def test_a_large_jpegs_identity_does_not_depend_on_the_training_size():
    PICTURE.resize((2400, 2100)).save("large.jpg")
    results = [prepare(Path("large.jpg"), Decoding(size, "squash"), identify=True) for size in (16, 224, 300, 1100)]
    assert len({(result.digest, result.thumbnail) for result in results}) == 1
    assert np.abs(results[3].pixels - np.asarray(PICTURE.resize((1100, 1100)), int)).mean() < 2
