"""The files that list class names: `data.yaml`, `classes.txt` and Darknet's `*.names`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from detection.data.files import MEGABYTE, fold, read_bytes, read_lines, reporting
from detection.data.layout import Folder
from detection.data.records import Problem
from detection.data.validate import tidy

YAML_SUFFIXES = (".yaml", ".yml")


def read_yaml(file: Path) -> dict[str, Any]:
    return parse_yaml(read_bytes(file, MEGABYTE))


@lru_cache(maxsize=8)  # the parser is slow, and names, splits and poses all come from one file
def parse_yaml(content: bytes) -> dict[str, Any]:
    import yaml  # here and not above, because a prediction should not wait for it

    try:
        # This loader builds only text, lists and mappings, so classes named `no` and `007` do not become False and 7.
        settings = yaml.load(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML in UTF-8: {error}") from error
    return {fold(key): value for key, value in settings.items()} if isinstance(settings, dict) else {}


def read_names(file: Path) -> dict[int, str]:
    """Class names by id. Empty for a YAML file that is about something else."""
    if file.suffix.lower() not in YAML_SUFFIXES:
        return dict(enumerate(map(tidy, read_lines(file, MEGABYTE).values())))
    names = read_yaml(file).get("names", [])
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(key.isdecimal() and isinstance(names[key], str) for key in names):
        raise ValueError("`names` must be a list of class names, or a mapping from ids to names")
    return dict(sorted((int(number), tidy(name)) for number, name in names.items()))


def find_names(folder: Folder, problems: list[Problem]) -> dict[Path, dict[int, str]]:
    """The class names by id in each file that lists some, the most trusted kind of file first."""
    lists = [file for file in folder.with_suffix(".txt") if fold(file.stem) == "classes"]
    return read_lists(folder.with_suffix(*YAML_SUFFIXES) + lists + folder.with_suffix(".names", ".labels"), problems)


def read_lists(files: list[Path], problems: list[Problem]) -> dict[Path, dict[int, str]]:
    found = {}
    for file in files:
        with reporting(file, problems):
            if names := read_names(file):
                found[file] = names
    return found
