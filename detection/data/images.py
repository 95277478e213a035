"""Photos as a viewer shows them: upright and in RGB, however they are stored."""

import os
import struct
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from detection.data.files import cannot_read, list_files
from detection.errors import InputError

type ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray

MAX_PIXELS = 120_000_000  # room for a phone's 108 megapixels
# Pillow runs an outside program to decode EPS, which IPTC can wrap. It knows the others only by their headers.
NOT_READ = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
MORE_SUFFIXES = {".mpo", ".dng", ".heic", ".heif", ".hif"}  # a JPEG, a TIFF, and those of pillow-heif
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS stands in for it
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about damaged EXIF, and with no file name


@cache
def readable() -> dict[str, str]:
    """The format of each suffix that Pillow decodes. To ask loads all its plugins, so that waits until it is needed."""
    known = Image.registered_extensions()
    return {suffix: name for suffix, name in known.items() if name in Image.OPEN and name not in NOT_READ}


def open_image(file: Path) -> Image.Image:
    """`Image.open` for the formats that we read. pillow-heif is loaded only for a file that may need it."""
    formats = sorted(set(readable().values()))
    with file.open("rb") as stream:
        may_be_heif = stream.read(8).endswith(b"ftyp")  # by its content, since many are named `.jpg`
    if may_be_heif:
        from pillow_heif import register_heif_opener

        register_heif_opener()  # its pictures come upright, and with their EXIF orientation set to 1
        formats.append("HEIF")
    return Image.open(file, formats=formats)


def is_image(file: Path) -> bool:
    return file.suffix.lower() in readable() or file.suffix.lower() in MORE_SUFFIXES


def find_images(folder: str | Path) -> list[Path]:
    """The photos in a folder and below it, sorted."""
    return [file for file in list_files(Path(folder)) if is_image(file)]


def read_image(source: ImageSource, at_least: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB picture in a file, a PIL image or a uint8 array (H, W, 3), and its full (width, height).

    With `at_least`, a JPEG file may be decoded at a half, a quarter or an eighth of its size, which is much quicker,
    as long as both sides keep that many pixels.
    """
    try:
        picture, size, _ = decode(source, at_least)
    except ValueError as error:
        name = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", "") or "image"
        raise InputError(f"{name}: {error}") from error
    return picture, size


def decode(source: ImageSource, at_least: int | None) -> tuple[Image.Image, tuple[int, int], int]:
    """As `read_image`, with the EXIF orientation that was applied. A bad source is a ValueError."""
    try:
        if isinstance(source, np.ndarray):
            if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
                raise ValueError(f"an array must be uint8 (height, width, 3), not {source.dtype} {source.shape}")
            source = Image.fromarray(source)
        if isinstance(source, Image.Image):
            return set_upright(source, at_least=None)  # a reduced decoding would change the caller's image
        with open_image(Path(source)) as image:
            return set_upright(image, at_least)
    except FileNotFoundError as error:
        raise ValueError("no such file") from error
    except UnidentifiedImageError as error:
        raise ValueError("not a picture in a known format, such as JPEG, PNG, TIFF, WebP, AVIF or HEIC") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"cannot be read: it is past the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # on a damaged file, Pillow's decoders raise errors of many kinds
        raise ValueError(cannot_read(error)) from error


def set_upright(image: Image.Image, at_least: int | None) -> tuple[Image.Image, tuple[int, int], int]:
    """A camera stores pixels as its sensor saw them, and notes in the EXIF orientation how to set them upright."""
    width, height = image.size
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it is {width}x{height}, and the limit is 1 to {MAX_PIXELS:,} pixels")
    if image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType) == 1 and width * height < 1e6:
        raise ValueError(f"only its preview of {width}x{height} can be decoded; save it as a JPEG")  # a raw photo
    reduced = at_least and image.draft(None, (at_least, at_least))
    picture = to_rgb(image)
    orientation = orientation_of(image)
    picture.info = {}  # only the orientation is passed on, and turning the picture removes it
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(picture, in_place=True)
    full_size = (height, width) if orientation in SIDEWAYS else (width, height)
    return picture, full_size if reduced else picture.size, orientation


def orientation_of(image: Image.Image) -> int:
    with suppress(SyntaxError, struct.error):  # a viewer shows a photo with damaged EXIF as it is stored
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def to_rgb(image: Image.Image) -> Image.Image:
    """A new RGB image. What is transparent shows white."""
    if image.mode[0] in "IF":  # grey in 16 bits or in floats, which `convert` would clip and not scale
        image = Image.fromarray(to_bytes(np.asarray(image, np.float32), white=1 if image.mode == "F" else 65535))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def to_bytes(grey: np.ndarray, white: float) -> np.ndarray:
    """Greys (H, W) from 0 to `white` as uint8. A narrow or other range, such as a thermal camera's, is stretched."""
    known = np.isfinite(grey)
    grey = np.where(known, grey, grey[known].min() if known.any() else 0)
    beside = np.roll(grey, 1, axis=(0, 1))  # it takes two neighbours to set an end, so a dead pixel cannot
    low, high = np.maximum(grey, beside).min(), np.minimum(grey, beside).max()
    if low >= high or (low >= 0 and low + white / 4 < high <= white):
        low, high = 0, white
    return ((grey.clip(low, high) - low) / (high - low) * 255).round().astype(np.uint8)
