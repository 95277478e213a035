"""The `minidet` command's options. What each command does is in `commands.py`, which is slower to import."""

import argparse
import io
import sys
from collections.abc import Sequence
from dataclasses import fields
from importlib import metadata

from detection.errors import one_line_errors
from detection.registry import BACKBONES, COCO_WEIGHTS, WRITTEN_FORMATS
from detection.settings import DEVICES, Settings

DATA_HELP = "folders of labelled photos; each one's format is recognised"
GETTING_STARTED = """to get started:
  minidet predict coco photo.jpg                  find everyday objects, with no training
  minidet check photos/                           see that the labels are read as you meant them
  minidet train photos/ --minutes 5               train, and write runs/train
  minidet train --resume runs/train               go on after Ctrl-C or a crash
  minidet predict runs/train/best.h5 new.jpg      find objects, and draw them in runs/predict
  minidet label runs/train/best.h5 new/ --to yolo --out more/      label photos, for you to correct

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


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, such as 0.5, not {text}")
    return float(text)


def add_prediction(parser: argparse.ArgumentParser, sources: str) -> None:
    """The options that `predict` shares with `label`."""
    add_checkpoint(parser)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=sources)
    parser.add_argument("--conf", type=fraction, metavar="T", help="lowest score (default: the best F1's)")
    parser.add_argument("--classes", metavar="A,B", help="keep only these classes")
    parser.add_argument("--iou", type=fraction, metavar="T", help="drop a box that overlaps a better one by more")
    parser.add_argument("--size", type=int, metavar="PX", help="the network's input (default: as in training)")
    add_tile(parser)


def add_tile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tile", type=int, metavar="PX", help="a window's side; 0 for none (default: as in training)")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)


def add_destination(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", choices=WRITTEN_FORMATS, required=True)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder, for the photos and their labels")


def version() -> str:
    return next((package.version for package in metadata.distributions(name="minigrad")), "(not installed)")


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
    parser.add_argument("--version", action="version", version=f"minidet {version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, suggest_on_error=True)

    add_settings(command("train", "train a detector on labelled photos"))

    add_checkpoint(score := command("eval", "score a detector on labelled photos"))
    add_data(score)
    score.add_argument("--split", default="val", metavar="NAME", help="train, val (the default), test or all")
    add_tile(score)
    add_json(score)

    predict = command("predict", "find objects in photos, videos and a camera's view")
    add_prediction(predict, "photos, folders of them, videos, or a camera's number")
    predict.add_argument("--track", action="store_true", help="follow objects through a video, and count each once")
    predict.add_argument("--out", metavar="DIR", help="for drawn copies (default: runs/predict; with --json, none)")
    predict.add_argument("--crops", action="store_true", help="also cut out each object, into DIR/crops/CLASS")
    predict.add_argument("--csv", metavar="FILE", help="also write a table, with a row for each box")
    add_json(predict, "print a line of JSON for each photo or frame")

    add_prediction(label := command("label", "write what a detector finds as labels to correct"), "photos or folders")
    add_destination(label)

    add_data(check := command("check", "list a dataset's problems, count its labels and draw some"))
    check.add_argument("--out", metavar="DIR", help="for the sheet of labels (default: runs/check; with --json, none)")
    check.add_argument("--model", action="append", metavar="CHECKPOINT", help="also rank labels that may be wrong")
    check.add_argument("--device", choices=DEVICES, default="cpu", help="for that model (default: cpu)")
    add_json(check)

    add_data(convert := command("convert", "copy a dataset into another label format"))
    add_destination(convert)

    info = command("info", "say what a checkpoint is, what it finds and how it scored")
    info.add_argument("path", metavar="CHECKPOINT", help="a run's best.h5 or last.h5, or coco")
    add_json(info)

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
