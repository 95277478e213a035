"""The `minidet` command's options. What each command does is in `commands.py`, which is slower to import."""

import argparse
import io
import sys
from collections.abc import Sequence
from dataclasses import fields

from detection.errors import one_line_errors
from detection.registry import BACKBONES, COCO_WEIGHTS
from detection.settings import DEVICES, Settings

DATA_HELP = "a folder of photos with Pascal VOC, YOLO or COCO labels; the format is recognised"
GETTING_STARTED = """to get started:
  minidet predict coco photo.jpg                  find everyday objects, with no training
  minidet check photos/                           see that the labels are read as you meant them
  minidet train photos/ --minutes 5               train, and write runs/train
  minidet train --resume runs/train               go on after Ctrl-C or a crash
  minidet predict runs/train/best.h5 new.jpg      find objects, and draw them in runs/predict

`minidet COMMAND --help` lists a command's options. Exit status: 0, 1 for a bad input, 2 for a bad call."""


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    """An option for each of these `Settings`, or for all."""
    for setting in fields(Settings):
        if setting.name in names or not names:
            flag = setting.name if "nargs" in setting.metadata else "--" + setting.name.replace("_", "-")
            parser.add_argument(flag, default=setting.default, **setting.metadata)


def add_run_options(parser: argparse.ArgumentParser, default_length: str) -> None:
    """The options that `minidet train` shares with the example."""
    add_settings(parser, "epochs", "minutes", "device", "seed", "out")
    parser.set_defaults(seed=0)
    parser.epilog = f"The run's length, by {default_length}."


def add_checkpoint(parser: argparse.ArgumentParser, device: bool = True) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a run's best.h5 or last.h5, or coco (80 classes)")
    parser.add_argument("--model", metavar="FILE.py:CLASS", help="the detector's code, if it is your own")
    parser.set_defaults(device="cpu")
    if device:
        parser.add_argument("--device", choices=DEVICES, help="default: cpu")


def confidence(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, such as 0.5, not {text}")
    return float(text)


def add_json(parser: argparse.ArgumentParser, what: str = "print the result as JSON") -> None:
    parser.add_argument("--json", action="store_true", dest="as_json", help=what)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "minidet",
        description="Train and use object detectors.",
        epilog=GETTING_STARTED,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, suggest_on_error=True)

    add_settings(command("train", "train a detector on labelled photos"))

    add_checkpoint(score := command("eval", "score a detector on labelled photos"))
    score.add_argument("data", metavar="DATA", help=DATA_HELP)
    score.add_argument("--split", default="val", metavar="NAME", help="train, val (the default), test or all")
    add_json(score)

    add_checkpoint(predict := command("predict", "find objects in photos and videos"))
    predict.add_argument("sources", nargs="+", metavar="SOURCE", help="photos, folders of them, or videos")
    predict.add_argument("--conf", type=confidence, metavar="T", help="lowest score (default: the best F1's)")
    predict.add_argument("--out", metavar="DIR", help="for drawn copies (default: runs/predict; with --json, none)")
    add_json(predict, "print a line of JSON for each photo or frame")

    check = command("check", "list a dataset's problems, count its labels and draw some")
    check.add_argument("data", metavar="DATA", help=DATA_HELP)
    check.add_argument("--out", metavar="DIR", help="for the sheet of labels (default: runs/check; with --json, none)")
    add_json(check)

    convert = command("convert", "copy a dataset into another label format")
    convert.add_argument("data", metavar="DATA", help=DATA_HELP)
    convert.add_argument("--to", choices=("voc", "yolo", "coco"), required=True)
    convert.add_argument("--out", metavar="DIR", required=True, help="a new folder")

    export = command("export", "write a one-stage detector as ONNX, for other programs")
    add_checkpoint(export, device=False)
    export.add_argument("--out", metavar="FILE", required=True, help="such as model.onnx")

    weights = command("weights", "download and convert pretrained weights, and print the file's path")
    weights.add_argument("name", choices=[*BACKBONES, COCO_WEIGHTS])
    weights.add_argument("--from", dest="source", metavar="FILE", help="vgg16: convert Keras' .h5 or DeZero's .npz")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
    with one_line_errors():
        from detection.cli.commands import run

        return run(**options)
