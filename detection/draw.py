"""Boxes, mistakes and heat maps drawn over photos. Each function returns a new RGB picture."""

import colorsys
import math
import sys
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from detection.boxes import Boxes, intersection
from detection.metrics import mistakes

Colour = tuple[int, int, int]

# These three stay apart for a colour-blind reader.
HIT_COLOUR, MISS_COLOUR, FALSE_ALARM_COLOUR = (0, 170, 130), (255, 215, 0), (225, 30, 60)
HEAT_COLOUR = (255, 70, 0)
IGNORED_COLOUR = (160, 160, 160)
PAPER, INK = (250, 250, 250), (20, 20, 20)
CELL = 400  # pixels a picture on a sheet
MOST_TAGS = 300  # more would hide the picture, and each has to avoid all before it


def class_colour(label: int) -> Colour:
    """Steps of the golden ratio round the colour wheel keep hues far apart, however many classes there are."""
    hue = (0.58 + 0.618034 * label) % 1
    brightness = (1.0, 0.75)[label // 5 % 2]  # the hue comes nearly full circle every five steps
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, brightness))
    return red, green, blue


def draw_boxes(
    image: Image.Image, boxes: Boxes, classes: list[str], scores: bool = True, ids: np.ndarray | None = None
) -> Image.Image:
    """The boxes in the colours of their classes, each with its id, its name and, if `scores`, its confidence."""
    boxes = boxes[order := np.argsort(-boxes.scores, kind="stable")]
    texts = _names(boxes, classes, scores)
    if ids is not None:
        texts = [f"#{number} {text}" for number, text in zip(ids[order], texts)]
    return _annotate(image, boxes, texts, [class_colour(label) for label in boxes.labels.tolist()])


def draw_mistakes(image: Image.Image, found: Boxes, truth: Boxes, classes: list[str], threshold: float) -> Image.Image:
    """Misses in yellow, false positives in red, true positives in green, and difficult or crowd boxes in grey."""
    true_positives, false_positives, misses = mistakes(found, truth, threshold)
    groups = [  # kind, boxes, colour, whether they have scores
        ("missed", misses, MISS_COLOUR, False),
        ("false", false_positives, FALSE_ALARM_COLOUR, True),
        ("hit", true_positives, HIT_COLOUR, True),
        ("ignored", truth[truth.ignored], IGNORED_COLOUR, False),
    ]
    texts, colours = [], []
    for kind, boxes, colour, scores in groups:
        texts += [f"{kind}: {name}" for name in _names(boxes, classes, scores)]
        colours += [colour] * len(boxes)
    return _annotate(image, Boxes.concatenate([boxes for _, boxes, _, _ in groups]), texts, colours)


def draw_heatmap(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """A map (rows, columns) of values from 0 to 1 over the photo: the higher a cell, the more orange."""
    heat = np.clip(np.nan_to_num(heat), 0, 1)
    grey = image.convert("L").point(lambda value: value * 0.7).convert("RGB")  # so that all colour is the map's
    opacity = Image.fromarray((heat * 200).astype(np.uint8)).resize(image.size, Image.Resampling.NEAREST)
    picture = Image.composite(Image.new("RGB", image.size, HEAT_COLOUR), grey, opacity)

    pen = ImageDraw.Draw(picture, "RGBA")
    width, height = image.width / heat.shape[1], image.height / heat.shape[0]
    size = _text_size(image)
    font = ImageFont.load_default(size)
    for (row, column), value in np.ndenumerate(heat):
        x, y = column * width, row * height
        pen.rectangle((x, y, x + width, y + height), outline=(*PAPER, 70), width=max(1, size // 20))
        if value >= 0.05 and width > 2.3 * size and height > size:  # the number is worth reading, and fits
            pen.text((x + width / 2, y + height / 2), f"{value:.2f}", PAPER, font, anchor="mm")
    return picture


def thumbnail(image: Image.Image, boxes: Boxes, size: tuple[int, int]) -> tuple[Image.Image, Boxes]:
    """The picture at the size of a sheet's cell, with boxes that were in the pixels of `size`."""
    width, height = (max(1, round(side * CELL / max(size))) for side in size)
    return image.resize((width, height)), boxes.moved((width / size[0], height / size[1]))


def sheet(
    images: list[Image.Image], columns: int = 4, captions: list[str] | None = None, cell: int = CELL
) -> Image.Image:
    """A contact sheet. Pictures keep their shapes, and those larger than `cell` pixels are shrunk to it."""
    images = [ImageOps.contain(image, (cell, cell)) if max(image.size) > cell else image for image in images]
    gap, text_size = 8, max(11, cell // 28)
    width = max((image.width for image in images), default=cell)
    height = max((image.height for image in images), default=cell)
    step_x, step_y = width + gap, height + gap + (2 * text_size if captions else 0)
    columns = max(1, min(columns, len(images)))
    page = Image.new("RGB", (gap + columns * step_x, gap + math.ceil(len(images) / columns) * step_y), PAPER)
    for index, image in enumerate(images):
        x, y = gap + index % columns * step_x, gap + index // columns * step_y
        y += (height - image.height) // 2
        page.paste(image, (x + (width - image.width) // 2, y))
        if captions:
            caption = _tag(captions[index], text_size, PAPER, width)
            page.paste(caption, (x + (width - caption.width) // 2, y + image.height + gap // 2))
    return page


def _names(boxes: Boxes, classes: list[str], scores: bool) -> list[str]:
    return [classes[label] + (f"  {score:.2f}" if scores else "") for label, score in zip(boxes.labels, boxes.scores)]


def _text_size(image: Image.Image) -> int:
    """A fixed share of the picture, since a viewer shrinks a large picture to fit the screen."""
    return max(11, max(image.size) // 40)


def _annotate(image: Image.Image, boxes: Boxes, texts: list[str], colours: list[Colour]) -> Image.Image:
    """Outline and tag each box. Earlier boxes get the better places for their tags, and are drawn on top."""
    picture = image.convert("RGB")
    pen, size = ImageDraw.Draw(picture), _text_size(picture)
    corners = boxes.clipped(*picture.size).xyxy.round().astype(int).tolist()
    for (x0, y0, x1, y1), colour in zip(corners[::-1], colours[::-1]):
        # Pillow names the last pixel inside a rectangle, and a box names the edge beyond it.
        pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=round(size / 6))

    tags = [_tag(text, size, colour, picture.width) for text, colour in zip(texts[:MOST_TAGS], colours)]
    places = np.zeros((len(tags), 4), int)
    for index, (tag, box) in enumerate(zip(tags, corners)):
        places[index] = _place(tag.size, box, picture.size, taken=places[:index])
    for tag, place in zip(tags[::-1], places[::-1]):
        picture.paste(tag, tuple(place[:2]))
    return picture


def _place(size: tuple[int, int], box: list[int], bounds: tuple[int, int], taken: np.ndarray) -> np.ndarray:
    """Corners (4,) for a tag: above its box, or along another edge if that hides less of the `taken` (N, 4) places."""
    (x0, y0, _, y1), height = box, size[1]
    starts = np.array([(x0, y) for y in (y0 - height, y0, y1 - height, y1)])
    starts = np.maximum(np.minimum(starts, np.subtract(bounds, size)), 0)
    choices = np.hstack([starts, starts + size])
    return choices[intersection(choices, taken).sum(axis=1).argmin()]


def _tag(text: str, size: int, colour: Colour, max_width: int) -> Image.Image:
    """One line of text on a patch of colour. Text that is too wide loses its middle, so a score at its end stays."""
    text, file = legible(text)
    font = ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
    margin = size // 4
    shown, keep = text, len(text) // 2
    while keep > 1 and font.getlength(shown) + 2 * margin > max_width:
        keep -= 1
        shown = f"{text[:keep]}...{text[-keep:]}"
    tag = Image.new("RGB", (math.ceil(font.getlength(shown)) + 2 * margin, size + 2 * margin), colour)
    is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 135  # the eye is most sensitive to green
    ImageDraw.Draw(tag).text((margin, tag.height / 2), shown, INK if is_light else PAPER, font, anchor="lm")
    return tag


def legible(text: str) -> tuple[str, str | None]:
    r"""The text to show, and a font file that has its glyphs, or None where any font will do.

    Without such a font, characters are spelled out as `\u8eca`: empty rectangles would make all names look alike.
    """
    unusual = frozenset(character for character in text if not " " <= character <= "~")
    file = _font_with(unusual) if unusual else None
    if file is None:
        if any(character.isprintable() for character in unusual):  # no font helps with a line break
            _ask_for_a_font()
        text = "".join(ascii(character)[1:-1] if character in unusual else character for character in text)
    return text, file


@cache  # so it is said once
def _ask_for_a_font() -> None:
    print(
        r"warning: no font has all the characters of a name, so it is drawn as codes like \u8eca. Install Noto Sans CJK"
        " (apt: fonts-noto-cjk) for Chinese, Japanese or Korean, or GNU Unifont (fonts-unifont) for other scripts",
        file=sys.stderr,
    )


@lru_cache(maxsize=1024)
def _font_with(characters: frozenset[str]) -> str | None:
    from matplotlib import font_manager, ft2font  # slow to import, and most class names do not need it

    # The regular style of a family has the shortest name: Arial, Arial Bold, Arial Bold Italic.
    installed = sorted(font_manager.findSystemFonts(), key=lambda file: (len(Path(file).stem), file))
    for file in [font_manager.findfont("DejaVu Sans"), *installed]:
        with suppress(OSError, RuntimeError):  # one broken font on the machine is no reason to stop
            font = ft2font.FT2Font(file)
            is_placeholder = "lastresort" in font.family_name.lower().replace(" ", "")  # a rectangle for everything
            if font.scalable and not is_placeholder and all(font.get_char_index(ord(c)) for c in {*characters, *"a0"}):
                return str(file)
    return None
