"""The `minidet` command's options. What each command does is in `commands.py`, which is slower to import."""

import argparse
import io
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from detection.errors import one_line_errors

MODELS = ("center", "grid", "box", "yolov1", "ssd", "rcnn", "fast-rcnn", "faster-rcnn")
PRETRAINED = ("resnet18", "resnet50", "vgg16")
BACKBONES = (*PRETRAINED, "darknet")
DATA_HELP = "a folder of photos with Pascal VOC, YOLO or COCO labels; the format is recognised"
CHECKPOINT_HELP = "a run's best.h5 or last.h5"
GETTING_STARTED = """to get started:
  minidet check photos/                           see that the labels are read as you meant them
  minidet train photos/ --minutes 5               train, and write runs/train
  minidet train --resume runs/train               go on after Ctrl-C or a crash
  minidet predict runs/train/best.h5 new.jpg      find objects, and draw them in runs/predict

`minidet COMMAND --help` lists a command's options. Exit status: 0, 1 for a bad input, 2 for a bad call."""


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """An option's type: an int or a float within these bounds."""

    def convert(text: str) -> Any:
        if not low <= (value := kind(text)) <= high or value == math.inf:
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {bounds}, not {text}")
        return value

    convert.__name__ = kind.__name__  # argparse names it in its own message
    return convert


def add_run_options(parser: argparse.ArgumentParser, default_length: str) -> None:
    """The options that `minidet train` shares with the example."""
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=number(int, 1), metavar="N", help="passes over the training photos")
    length.add_argument(
        "--minutes", type=number(float, 0.01), metavar="T", help=f"fit the whole run into T minutes ({default_length})"
    )
    add_device(parser, "auto")
    parser.add_argument("--seed", type=number(int, 0), default=0, metavar="N", help="for new weights and augmentation")
    parser.add_argument("--out", metavar="RUN", help="a new run folder (default: runs/train, runs/train2, ...)")


def add_device(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "gpu"), default=default, help=f"default: {default}")


def add_json(parser: argparse.ArgumentParser, what: str = "print the result as JSON") -> None:
    parser.add_argument("--json", action="store_true", dest="as_json", help=what)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "minidet",
        description="Train and use object detectors.",
        epilog=GETTING_STARTED,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, **positionals: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        for positional, meaning in positionals.items():
            added.add_argument(positional, metavar=positional.upper(), help=meaning)
        return added

    train = command("train", "train a detector on labelled photos")
    train.add_argument("data", nargs="?", metavar="DATA", help=DATA_HELP)
    train.add_argument("--model", choices=MODELS, help="default: center; grid is for learning from")
    train.add_argument("--backbone", choices=BACKBONES, help="default: by model; resnet18 for center")
    train.add_argument("--batch", type=number(int, 1), metavar="N", help="pictures a step")
    train.add_argument("--size", type=int, metavar="PX", help="a photo's longer side (default: by model and objects)")
    train.add_argument("--single-class", action="store_true", help="treat all classes as one")
    add_run_options(train, "default: a length that suits the data and the device")
    train.add_argument("--init", metavar="CHECKPOINT", help="start from these weights; the classes may be others")
    train.add_argument("--resume", metavar="RUN", help="go on with a run; --epochs then counts from its start")
    train.set_defaults(seed=None)  # 0, but a resumed run has its own

    score = command("eval", "score a detector on labelled photos", checkpoint=CHECKPOINT_HELP, data=DATA_HELP)
    score.add_argument("--split", default="val", metavar="NAME", help="train, val (the default), test or all")
    add_device(score, "cpu")
    add_json(score)

    predict = command("predict", "find objects in photos and videos", checkpoint=CHECKPOINT_HELP)
    predict.add_argument("sources", nargs="+", metavar="SOURCE", help="photos, folders of them, or videos")
    predict.add_argument("--conf", type=number(float, 0, 1), metavar="T", help="lowest score (default: the best F1's)")
    predict.add_argument("--out", metavar="DIR", help="for drawn copies (default: runs/predict; with --json, none)")
    add_device(predict, "cpu")
    add_json(predict, "print a line of JSON for each photo or frame")

    check = command("check", "list a dataset's problems, count its labels and draw some", data=DATA_HELP)
    check.add_argument("--out", metavar="DIR", help="for the sheet of labels (default: runs/check; with --json, none)")
    add_json(check)

    convert = command("convert", "copy a dataset into another label format", data=DATA_HELP)
    convert.add_argument("--to", choices=("voc", "yolo", "coco"), required=True)
    convert.add_argument("--out", metavar="DIR", required=True, help="a new folder")

    export = command("export", "write a one-stage detector as ONNX, for other programs", checkpoint=CHECKPOINT_HELP)
    export.add_argument("--out", metavar="FILE", required=True, help="such as model.onnx")

    weights = command("weights", "download and convert a backbone's pretrained weights, and print the file's path")
    weights.add_argument("name", choices=PRETRAINED)
    weights.add_argument("--from", dest="source", metavar="FILE", help="vgg16: convert Keras' .h5 or DeZero's .npz")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
    with one_line_errors():
        from detection.cli.commands import COMMANDS

        return COMMANDS[options.pop("command")](**options)
