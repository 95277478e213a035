import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from detection.data import find_images, read_image
from detection.errors import InputError
from tests.detection.data.samples import exif, make, photo


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(tmp_path, orientation, suffix):
    path = photo(tmp_path / f"a{suffix}", orientation=orientation)
    picture, size = read_image(path)
    assert size == picture.size == ((30, 40) if orientation > 4 else (40, 30))
    with Image.open(path) as image:
        assert np.array_equal(picture, ImageOps.exif_transpose(image))
    assert np.array_equal(read_image(picture)[0], picture)  # it is not turned twice


def test_a_path_an_image_and_an_array_give_the_same_and_are_left_alone(tmp_path):
    path = photo(tmp_path / "a.jpg", size=(400, 300), orientation=6)
    expected = np.array(read_image(str(path))[0])
    with Image.open(path) as image:
        assert np.array_equal(read_image(image, at_least=20)[0], expected)
        assert image.size == (400, 300) and 6 in image.getexif().values()
    array = expected[:, ::-1].copy()[:, ::-1]  # not contiguous
    picture, size = read_image(array)
    assert np.array_equal(picture, expected) and size == (300, 400)
    picture.paste("red", (0, 0, 9, 9))
    assert np.array_equal(array, expected)


def test_a_large_jpeg_is_decoded_small_and_tells_its_full_size(tmp_path):
    Image.new("RGB", (1600, 1200)).save(tmp_path / "a.jpg", exif=exif(6))
    picture, size = read_image(tmp_path / "a.jpg", at_least=200)
    assert (picture.size, size) == ((300, 400), (1200, 1600))


@pytest.mark.parametrize(
    "mode, colour, name, shown",
    [
        ("L", 90, "a.png", (90, 90, 90)),
        ("1", 1, "a.png", (255, 255, 255)),
        ("P", (200, 30, 60), "a.png", (200, 30, 60)),
        ("RGBA", (200, 30, 60, 255), "a.png", (200, 30, 60)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("LA", (0, 128), "a.png", (127, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "a.jpg", (255, 0, 0)),
        ("I;16", 90 * 257, "a.png", (90, 90, 90)),
        ("I;16", 90 * 257, "a.tif", (90, 90, 90)),
        ("F", 90 / 255, "a.tif", (90, 90, 90)),
    ],
)
def test_every_mode_looks_as_in_a_viewer(tmp_path, mode, colour, name, shown):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    picture, _ = read_image(tmp_path / name, at_least=4)
    assert picture.mode == "RGB"
    np.testing.assert_allclose(picture.getpixel((1, 1)), shown, atol=1)


@pytest.mark.parametrize(
    "name, dtype, cold, warm",
    [
        ("a.png", np.uint16, 7000, 8500),
        ("a.tif", ">u2", 29000, 29600),
        ("a.pgm", np.uint16, 100, 4000),
        ("a.tif", np.int32, -400, 90000),
        ("a.tif", np.float32, 18, 36),
        ("a.tif", np.float32, -20, -5),
        ("a.tif", np.float32, 0.01, 0.02),
    ],
)
@pytest.mark.parametrize("dead_pixels", [False, True])
def test_a_narrow_range_of_greys_is_stretched(tmp_path, name, dtype, cold, warm, dead_pixels):
    grey = np.full((30, 40), cold, dtype)
    grey[6:9, 8:11], grey[20:, :] = warm, cold + (warm - cold) / 5
    if dead_pixels:
        grey[0, 0], grey[0, 20] = (np.nan, np.inf) if dtype == np.float32 else (0, 65535)
    Image.fromarray(grey).save(tmp_path / name)
    assert np.asarray(read_image(tmp_path / name)[0])[[15, 25, 7], 9, 0].tolist() == [0, 51, 255]


def test_a_16_bit_photo_that_uses_its_range_is_not_stretched(tmp_path):
    grey = np.tile(np.arange(60, 180, dtype=np.uint16), (4, 1))
    Image.fromarray(grey * 257).save(tmp_path / "a.png")
    assert np.array_equal(np.asarray(read_image(tmp_path / "a.png")[0])[..., 0], grey)


@pytest.mark.parametrize("suffix", ["avif", "jpe", "jp2", "j2k", "mpo", "tga", "pcx", "qoi", "pnm", "sgi", "dng"])
def test_what_pillow_reads_as_a_photo_is_found_and_read(tmp_path, suffix):
    Image.new("RGB", (40, 30), (200, 30, 60)).save(path := tmp_path / f"a.{suffix}", {"dng": "TIFF"}.get(suffix))
    assert find_images(tmp_path) == [path]
    picture, size = read_image(path, at_least=8)
    assert size == (40, 30)
    np.testing.assert_allclose(picture.getpixel((1, 1)), (200, 30, 60), atol=3)


def test_the_thumbnail_of_a_raw_photo_is_not_taken_for_the_photo(tmp_path):
    photo(tmp_path / "a.dng", format="TIFF", tiffinfo={254: 1})
    with pytest.raises(InputError, match="a.dng.*preview of 40x30"):
        read_image(tmp_path / "a.dng")


def test_postscript_is_not_opened_under_any_name(tmp_path):
    make(tmp_path, "a.eps", files=dict.fromkeys(["best.h5", "clip.mpg", "paper.pdf"], ""))
    assert find_images(tmp_path) == []
    with pytest.raises(InputError, match="not a picture"):
        read_image(photo(tmp_path / "a.jpg", format="EPS"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_a_photo_with_damaged_exif_is_read(tmp_path, name):
    assert read_image(photo(tmp_path / name, exif=b"Exif\0\0nonsense"))[1] == (40, 30)


def test_png_bytes_named_jpg(tmp_path):
    assert read_image(photo(tmp_path / "a.jpg", format="PNG"), at_least=4)[1] == (40, 30)


@pytest.mark.parametrize("at_least", [None, 8])
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_cut_off_file_is_refused(tmp_path, name, at_least):
    path = photo(tmp_path / name, size=(200, 200))
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_image(path, at_least)


@pytest.mark.parametrize(
    "name, cause", [("gone.jpg", "no such file"), ("text.jpg", "not a picture"), ("empty.jpg", "not a"), ("sub", "")]
)
def test_what_is_no_picture_is_refused(tmp_path, name, cause):
    make(tmp_path, "sub/a.jpg", files={"text.jpg": "hello", "empty.jpg": ""})
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_picture_past_the_limit_is_refused_before_it_is_decoded(tmp_path, side):
    png = bytearray(photo(tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(InputError, match="a.png.*120,000,000 pixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    "shape, dtype", [((4, 4, 3), float), ((4, 4), np.uint8), ((3, 8, 8), np.uint8), ((0, 4, 3), np.uint8)]
)
def test_a_wrong_array_is_refused(shape, dtype):
    with pytest.raises(InputError):
        read_image(np.zeros(shape, dtype))


def test_find_images_passes_over_litter(tmp_path):
    litter = dict.fromkeys([".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".cache/a.jpg", "a.txt"], "")
    make(tmp_path, "b/c.jpeg", "a.JPG", "a.v2.png", files=litter)
    assert find_images(tmp_path) == [tmp_path / name for name in ("a.JPG", "a.v2.png", "b/c.jpeg")]


def test_find_images_follows_a_link_once(tmp_path):
    make(tmp_path, "elsewhere/a.jpg", "data/b.jpg")
    try:
        (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
        (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    except OSError:
        pytest.skip("this system does not allow links")
    assert [path.name for path in find_images(tmp_path / "data")] == ["b.jpg", "a.jpg"]


def test_the_import_is_light():
    code = "import sys, detection.data; assert not {'yaml', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
