"""A run's settings: the options of `minidet train`, the keywords of `detection.train`, and its `config.json`."""

import math
from argparse import BooleanOptionalAction
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from detection.errors import OptionError
from detection.registry import BACKBONES, MODELS

DEVICES = ("auto", "cpu", "gpu")
SMALLEST_TILE = 32  # pixels
type Data = str | Path | Sequence[str | Path]  # a dataset, or several to join


def option(meaning: str, default: Any = None, **for_argparse: Any) -> Any:
    return field(default=default, metadata={"help": meaning, **for_argparse})


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the detector, or to the run that is resumed."""

    data: Data | None = option("folders of labelled photos; the format is recognised", nargs="*", metavar="DATA")
    model: str | type | None = option(f"{', '.join(MODELS)}, or FILE.py:CLASS (default: dino or detr)", metavar="M")
    backbone: str | None = option("default: by model", choices=BACKBONES)
    epochs: int | None = option("passes over the training photos (default: by data and device)", type=int, metavar="N")
    minutes: float | None = option("fit the whole run into T minutes", type=float, metavar="T")
    batch: int | None = option("pictures a step", type=int, metavar="N")
    size: int | None = option("a photo's longer side (default: by model and objects)", type=int, metavar="PX")
    single_class: bool = option("treat all classes as one", False, action="store_true")
    device: str = option("default: auto", "auto", choices=DEVICES)
    seed: int | None = option("for new weights and augmentation (default: 0)", type=int, metavar="N")
    out: str | Path | None = option("a new run folder (default: runs/train, runs/train2, ...)", metavar="RUN")
    init: str | Path | None = option("start from these weights; classes carry over by name", metavar="CHECKPOINT")
    resume: str | Path | None = option("go on with a run; --epochs then counts from its start", metavar="RUN")
    mirror: bool | None = option("default: if the objects have no handedness", action=BooleanOptionalAction)
    recipe: str | None = option("dino and grid have two (default: by model and length)", metavar="NAME")
    tile: int | None = option("a window's side in the photo, or 0 for none (default: by data)", type=int, metavar="PX")
    lr: float | None = option("the peak learning rate (default: by model)", type=float, metavar="R")
    tf32: bool = option("on a GPU, round factors to 10 bits, for its tensor cores", False, action="store_true")

    def __post_init__(self) -> None:
        if not all(isinstance(path, str | Path) and path != "" for path in self.sources):
            raise OptionError(f"data must be a path or a list of paths, not {self.data!r}")
        object.__setattr__(self, "data", self.sources if len(self.sources) > 1 else next(iter(self.sources), None))
        for setting in fields(self)[1:]:
            is_number = setting.metadata.get("type") is float
            value, kind = getattr(self, setting.name), int | float | None if is_number else setting.type
            if hasattr(value, "item"):  # one of NumPy's numbers
                object.__setattr__(self, setting.name, value := value.item())
            if not isinstance(value, kind) or value == "" or (isinstance(value, bool) and "type" in setting.metadata):  # type: ignore[arg-type]
                raise OptionError(f"{setting.name} must be {kind}, not {value!r}")
        for name, least in ("epochs", 1), ("batch", 1), ("minutes", 0.001), ("seed", 0), ("lr", 1e-12):
            if (value := getattr(self, name)) is not None and not least <= value < math.inf:
                raise OptionError(f"{name} must be a finite number from {least}, not {value!r}")
        if self.tile and self.tile < SMALLEST_TILE:
            raise OptionError(f"tile must be 0, or a side of at least {SMALLEST_TILE} pixels, not {self.tile}")
        if self.epochs and self.minutes:
            raise OptionError("give epochs or minutes, not both")
        if self.resume and (self.init or self.out):
            raise OptionError("a resumed run keeps its weights and its folder, so it takes neither --init nor --out")

    @property
    def sources(self) -> list[str | Path]:
        """`data` as a list."""
        data: Any = [] if self.data is None else self.data
        return list(data) if isinstance(data, list | tuple) else [data]

    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
