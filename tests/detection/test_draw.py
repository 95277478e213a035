import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from detection import draw, plots
from detection.boxes import Boxes


def blank(width=300, height=200, mode="RGB"):
    return Image.new(mode, (width, height))


def painted(picture, colour):
    """(H, W) True where the picture has this colour."""
    return (np.asarray(picture) == colour).all(axis=2)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA"])
def test_every_drawing_is_a_new_rgb_picture(mode):
    image, boxes = blank(mode=mode), Boxes([50, 50, 150, 150])
    for picture in (
        draw.draw_boxes(image, boxes, ["car"]),
        draw.draw_mistakes(image, boxes, Boxes(), ["car"], 0.5),
        draw.draw_heatmap(image, np.ones((7, 7))),
    ):
        assert (picture.mode, picture.size) == ("RGB", image.size)
        assert np.asarray(picture).any()
    assert not np.asarray(image).any()


def test_no_boxes_leave_the_picture_as_it_is():
    assert draw.draw_boxes(blank(), Boxes(), []) == blank()
    assert draw.draw_mistakes(blank(), Boxes(), Boxes(), [], 0.5) == blank()


def test_an_outline_lies_on_the_edges_of_its_box():
    picture = draw.draw_boxes(blank(), Boxes([50, 60, 150, 160], labels=1), ["a", "b"])
    line = painted(picture, draw.class_colour(1))
    assert np.flatnonzero(line[100]).tolist() == [50, 51, 148, 149]
    assert np.flatnonzero(line[:, 140]).tolist() == [60, 61, 158, 159]


@pytest.mark.parametrize("width", [300, 4000])
def test_lines_and_tags_follow_the_size_of_the_picture(width):
    box = Boxes([0.1, 0.1, 0.9, 0.2]).moved((width, width))
    ink = np.asarray(draw.draw_boxes(blank(width, width // 4), box, ["car"])).any(axis=2)
    assert 0.003 < ink[int(0.15 * width)].sum() / 2 / width < 0.01
    assert 0.03 < ink[: width // 10].any(axis=1).sum() / width < 0.06


@pytest.mark.parametrize("box", [[0, 0, 9, 9], [290, 0, 300, 9], [295, 195, 400, 400], [-50, -50, -9, -9], [5] * 4])
def test_a_tag_stays_whole_at_the_edge_of_the_picture(box):
    def letter_pixels(box):
        picture = draw.draw_boxes(blank(), Boxes(box), ["ambulance"])
        return (np.asarray(picture).any(axis=2) & ~painted(picture, draw.class_colour(0))).sum()

    assert letter_pixels(box) == letter_pixels([100, 100, 150, 150]) > 0


def test_a_name_wider_than_the_picture_keeps_its_score():
    low, high = (draw.draw_boxes(blank(), Boxes([9, 50, 99, 99], scores=s), ["long" * 50]) for s in (0.25, 0.75))
    assert low != high


def test_thousands_of_boxes_are_all_outlined_but_not_all_tagged():
    boxes = Boxes([[0, 20, 10, 30]] * 3000 + [[100, 100, 150, 150]])
    picture = draw.draw_boxes(Image.new("RGB", (200, 200)), boxes, ["car"])
    assert picture.crop((70, 70, 200, 200)).getbbox() == (30, 30, 80, 80)


def test_eighty_classes_have_eighty_colours():
    assert len({draw.class_colour(label) for label in range(80)}) == 80


def test_mistakes_are_told_apart_and_tags_do_not_hide_each_other():
    hit, confused, hard = [10, 50, 90, 150], [110, 50, 190, 150], [210, 50, 290, 150]
    truth = Boxes([hit, confused, hard], difficult=[False, False, True])
    picture = draw.draw_mistakes(blank(), Boxes([hit, confused], labels=[0, 1]), truth, ["a", "b"], 0.5)
    assert [picture.getpixel((x, 100)) for x in (10, 110, 210)] == [
        draw.HIT_COLOUR,
        draw.MISS_COLOUR,
        draw.IGNORED_COLOUR,
    ]
    assert painted(picture, draw.FALSE_ALARM_COLOUR).sum() > 300  # its outline lies under the miss; its tag shows


def test_names_are_drawn_as_different_text():
    names = ["=1+1", "$x_$", "<b>", "café", "cafè", "救急車", "消防車", "two\nlines", ""]
    pictures = {draw.draw_boxes(blank(), Boxes([50, 50, 99, 99]), [name], scores=False).tobytes() for name in names}
    assert len(pictures) == len(names)


def test_characters_are_spelled_out_only_when_no_font_has_them():
    assert draw.legible(r"$x_$\<b>") == (r"$x_$\<b>", None)
    text, file = draw.legible("café Ж")  # matplotlib brings a font with these
    assert text == "café Ж" and file
    assert draw.legible("a\u0378") == (r"a\u0378", None)  # Unicode has no such character


@pytest.fixture
def no_system_fonts(monkeypatch):
    """Only the font that matplotlib brings, in a program that has said nothing yet."""
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    monkeypatch.setattr(draw, "_font_with", draw._font_with.__wrapped__)
    draw._ask_for_a_font.cache_clear()


@pytest.mark.parametrize(
    "show",
    [
        lambda name, _: draw.draw_boxes(blank(), Boxes([50, 50, 99, 99]), [name]),
        lambda name, _: draw.draw_mistakes(blank(), Boxes(), Boxes([50, 50, 99, 99]), [name], 0.5),
        lambda name, _: draw.sheet([blank()], captions=[name]),
        lambda name, folder: plots.plot_confusion(np.eye(2, dtype=int), [name], folder / "plot.png"),
    ],
    ids=["boxes", "mistakes", "captions", "plots"],
)
def test_one_line_says_which_font_to_install(no_system_fonts, show, tmp_path, capsys):
    for name in "café Ж", "two\nlines":
        show(name, tmp_path)
    assert capsys.readouterr().err == ""
    for name in "車", "รถ":
        show(name, tmp_path)
    (line,) = capsys.readouterr().err.splitlines()
    assert "Noto Sans CJK" in line


def test_plain_names_do_not_load_matplotlib():
    program = (
        "import sys; from PIL import Image; from detection.boxes import Boxes; from detection.draw import draw_boxes;"
        "draw_boxes(Image.new('RGB', (99, 99)), Boxes([1, 1, 9, 9]), ['car']); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_heat_lands_on_its_own_cell():
    heat = np.array([[0, 0, 1], [0.5, 0, 0]])
    red = np.asarray(draw.draw_heatmap(blank(), heat))[..., 0]
    np.testing.assert_allclose(red[20::100, 20::100] / red[20, 220], heat, atol=0.01)
    assert red[150, 200] > 0  # the line between two cold cells


def test_a_sheet_keeps_order_and_shapes():
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    images = [Image.new("RGB", size, c) for size, c in zip([(400, 200), (30, 60), (100, 400)], colours)]
    page = draw.sheet(images, columns=2, captions=["a", "救急車", "long" * 50], cell=100)
    red, green, blue = (np.argwhere(painted(page, colour)) for colour in colours)
    assert [(np.ptp(where, axis=0) + 1).tolist() for where in (red, green, blue)] == [[50, 100], [60, 30], [100, 25]]
    assert red[:, 1].max() < green[:, 1].min() and red[:, 0].max() < blue[:, 0].min()
    assert page != draw.sheet(images, columns=2, captions=["b", "救急車", "long" * 50], cell=100)


def test_an_empty_sheet_is_blank_paper_of_one_cell_in_width():
    page = draw.sheet([], cell=100)
    assert 100 <= page.width < 200 and page.height > 0 and painted(page, draw.PAPER).all()
