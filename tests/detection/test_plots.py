import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from detection.boxes import Boxes
from detection.draw import legible
from detection.metrics import evaluate
from detection.plots import plot_confusion, plot_curves, plot_precision_recall

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a missing glyph, or a layout that does not fit

ODD_NAMES = ["=1+1", "$x_$", "_hidden", "<b>", "café", "救急車"]


@pytest.fixture
def plot(tmp_path, monkeypatch):
    """Call a plotting function, see that it writes a PNG, and return the figure that it saved."""
    figures, save = [], Figure.savefig

    def save_and_keep(figure, *args, **kwargs):
        figures.append(figure)
        save(figure, *args, **kwargs)

    def call(function, *args):
        function(*args, tmp_path / "plot.png")
        with Image.open(tmp_path / "plot.png") as picture:
            assert picture.format == "PNG"
        return figures[-1]

    monkeypatch.setattr(Figure, "savefig", save_and_keep)
    return call


def points(axes):
    return [line.get_xydata().tolist() for line in axes.lines]


def texts(labels):
    return [label.get_text() for label in labels]


def scores_with_last_class_missed(classes):
    truth = Boxes([[0, 0, 9, 9]] * len(classes), labels=range(len(classes)))
    return evaluate([truth[:-1]], [truth], classes)


def test_curves_skip_the_epochs_that_were_not_scored(plot):
    rows = [
        {"epoch": 1, "lr": 0.1, "train_loss": 900, "train_box": 800, "train_score": 100},
        {"epoch": 2, "train_loss": 3, "train_box": 2, "train_score": 1, "val_loss": 4, "ap50": 0.5, "ap": 0.25},
    ]
    loss, terms, ap = plot(plot_curves, rows).axes
    assert points(loss) == [[[1, 900], [2, 3]], [[2, 4]]]
    assert points(terms) == [[[1, 800], [2, 2]], [[1, 100], [2, 1]]]
    assert points(ap) == [[[2, 0.5]], [[2, 0.25]]]
    assert loss.get_yscale() == "log"


def test_a_single_row_shows_as_a_dot(plot):
    loss, ap = plot(plot_curves, [{"epoch": 1, "train_loss": 2}]).axes
    assert (points(loss), points(ap)) == ([[[1, 2]]], [])
    assert loss.lines[0].get_marker() == "."


def test_the_legend_shows_odd_names_as_text(plot):
    figure = plot(plot_precision_recall, scores_with_last_class_missed(ODD_NAMES))
    expected = {f"1.000  {name}" for name in ODD_NAMES[:-1]} | {f"0.000  {legible('救急車')[0]}"}
    assert expected < set(texts(figure.legends[0].get_texts()))


def test_of_eighty_curves_the_weakest_are_named(plot):
    figure = plot(plot_precision_recall, scores_with_last_class_missed([f"class {i}" for i in range(80)]))
    legend = texts(figure.legends[0].get_texts())
    assert len(figure.axes[0].lines) == 82  # with the mean and the best F1
    assert len(legend) == 12 and "0.000  class 79" in legend


def test_precision_recall_without_objects(plot):
    assert points(plot(plot_precision_recall, evaluate([], [], ["car"])).axes[0]) == [[[0, 0]]]


@pytest.mark.parametrize("classes", [["car"], ODD_NAMES])
def test_confusion_has_true_classes_as_rows(plot, classes):
    matrix = np.zeros((len(classes) + 1,) * 2, int)
    matrix[0, 0], matrix[0, -1] = 30, 10
    (axes,) = plot(plot_confusion, matrix, classes).axes
    assert {text.get_text(): text.get_position() for text in axes.texts} == {"30": (0, 0), "10": (len(classes), 0)}
    np.testing.assert_allclose(axes.images[0].get_array(), matrix / 40)
    names = [legible(name)[0] for name in classes] + ["(background)"]
    assert texts(axes.get_xticklabels()) == texts(axes.get_yticklabels()) == names
