"""The charts of a run, each saved as a PNG. Figures are made without pyplot, so they need no display or clean-up."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from detection.draw import legible
from detection.metrics import COCO_RECALLS, Scores

DPI = 120
NAMED_CURVES = 10  # more colours than this cannot be told apart
LONGEST_NAME = 32


def plot_curves(rows: list[dict[str, float]], path: str | Path) -> None:
    """Loss and AP by epoch, from the rows of results.csv. A row lacks the keys of what was not measured in it."""
    terms = {key: key.removeprefix("train_") for row in rows for key in row if key.startswith("train_")}
    terms.pop("train_loss", None)
    panels = {"Loss": {"train_loss": "train", "val_loss": "validation"}}
    if len(terms) > 1:
        panels["Terms of the training loss"] = terms
    panels["Validation AP"] = {"ap50": "AP50", "ap": "AP (IoU 0.50 to 0.95)"}

    figure = Figure((4.8 * len(panels), 3.8), layout="constrained")
    *loss_axes, ap_axes = figure.subplots(1, len(panels), sharex=True)
    for axes, (title, lines) in zip(figure.axes, panels.items()):
        _style(axes, title, "epoch")
        _plot_by_epoch(axes, rows, lines)
    for axes in loss_axes:
        # On a linear scale, a huge first loss would flatten all that follows.
        if 0 < 30 * axes.dataLim.ymin < axes.dataLim.ymax:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
        elif axes.dataLim.ymin > 0:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    ap_axes.set_ylim(0, 1.02)
    figure.savefig(path, format="png", dpi=DPI)


def plot_precision_recall(scores: Scores, path: str | Path) -> None:
    """A curve for each class that has objects, and their mean. Of many classes, only the weakest are named."""
    figure = Figure((8.5, 5), layout="constrained")
    axes = figure.subplots()
    _style(axes, "Precision and recall at IoU 0.5", "recall", "precision")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))

    weakest = sorted(scores.curves, key=lambda name: scores.curves[name].mean())[:NAMED_CURVES]
    for name in scores.curves.keys() - weakest:
        axes.plot(COCO_RECALLS, scores.curves[name], color="0.85", linewidth=0.7, zorder=1)
    handles, labels = [], []
    for name in reversed(weakest):
        handles += axes.plot(COCO_RECALLS, scores.curves[name])
        labels.append(f"{scores.per_class[name].ap50:.3f}  {_shown(name)}")
    if len(scores.curves) > 1:
        handles += axes.plot(COCO_RECALLS, np.mean(list(scores.curves.values()), axis=0), color="black", linewidth=2.5)
        labels.append(f"{scores.ap50:.3f}  mean of {len(scores.curves)} classes")
    handles += axes.plot(scores.recall, scores.precision, "o", color="black", markerfacecolor="white", clip_on=False)
    labels.append(f"best F1 {scores.f1:.2f}, at confidence {scores.threshold:.2f}")

    title = "AP50" if len(weakest) == len(scores.curves) else f"AP50 of the weakest {len(weakest)}"
    legend = figure.legend(handles, labels, title=title, loc="outside right center", frameon=False, alignment="left")
    _keep_as_text(legend.get_texts())
    figure.savefig(path, format="png", dpi=DPI)


def plot_confusion(matrix: np.ndarray, classes: list[str], path: str | Path) -> None:
    """The counts of `metrics.confusion_matrix`, each shaded by its share of its row."""
    names = [*map(_shown, classes), "(background)"]
    side = min(4.5 + 0.22 * len(names), 20)  # inches
    font_size = min(10, 28 * side / len(names))  # about half the height of a cell
    figure = Figure((side + 0.5, side))
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    for row, column in np.argwhere(matrix):
        count = str(matrix[row, column])
        colour = "white" if shares[row, column] > 0.55 else "black"
        size = min(font_size, 75 * side / len(names) / len(count))  # a long number shrinks to its cell
        axes.text(int(column), int(row), count, color=colour, size=size, ha="center", va="center", in_layout=False)

    axes.set(title="Confusion at IoU 0.5", xlabel="predicted (background: missed)")
    axes.set_ylabel("true (background: false positive)")
    ticks = range(len(names))
    axes.set_xticks(ticks, names, size=font_size, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, names, size=font_size)
    _keep_as_text(axes.get_xticklabels() + axes.get_yticklabels())
    figure.savefig(path, format="png", dpi=DPI, bbox_inches="tight")


def _plot_by_epoch(axes: Axes, rows: list[dict[str, float]], lines: dict[str, str]) -> None:
    """A line for each key of `lines`, with its name and last value in the legend."""
    for key, name in lines.items():
        points = [(row["epoch"], row[key]) for row in rows if key in row]
        if points:
            axes.plot(*zip(*points), marker="." if len(points) < 40 else "", label=f"{name}: {points[-1][1]:.3g}")
    axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if axes.lines:
        axes.legend(frameon=False)


def _style(axes: Axes, title: str, xlabel: str, ylabel: str = "") -> None:
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)


def _shown(name: str) -> str:
    """A class name in characters that can be drawn, and short enough to leave room for the chart."""
    name, half = legible(name)[0], LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 3]}...{name[-half:]}"


def _keep_as_text(texts: Iterable[Text]) -> None:
    """Show class names as they are written: `$x$` is no formula, and each gets a font that has its glyphs."""
    for text in texts:
        _, file = legible(text.get_text())
        text.set(parse_math=False, usetex=False)
        if file:
            text.set_fontproperties(FontProperties(fname=file, size=text.get_fontsize()))
