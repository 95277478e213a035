"""Which photo a label means, and which split a folder stands for.

Paths written inside label files are mostly those of another machine. So no layout is spelled out here: a label
belongs to the nearest photo of its name, whatever the folders are called.
"""

import os
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from detection.data.files import fold
from detection.data.images import is_image
from detection.data.records import SPLIT_SPELLINGS, SPLITS, Entry

FILLER_WORDS = {"images", "image", "imgs", "img", "labels", "label", "annotations", "data", "set", "obj"}
SPLIT_WORDS = (*SPLITS, "trainval")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # which Label Studio puts before a photo's name


class Folder:
    """The files of a dataset, with its photos indexed by name."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.root = root
        self.files = files
        self.photos = [file for file in files if is_image(file)]
        # Indexing by folder name too keeps a search short where a thousand folders each hold a `frame_1.jpg`.
        self.index: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for photo in self.photos:
            for name in folder_names(photo.parent):
                self.index[fold(photo.stem)][name].append(photo)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def has_photo(self, name: str) -> bool:
        return bool(self.stem_of(name))

    def stem_of(self, name: str) -> str:
        """The index's key for a photo's name, which may come with or without its suffix; "" if there is none."""
        bare = UPLOAD_PREFIX.sub("", name)
        names = [name] if bare == name else [name, bare, unquote(bare)]
        stems = (stem for name in names for stem in ([name, Path(name).stem] if is_image(Path(name)) else [name]))
        keys = [fold(stem) for stem in stems]
        if bare != name:
            keys += [self.uploaded[key] for key in keys if key in self.uploaded]
        return next((key for key in keys if key in self.index), "")

    @cached_property
    def uploaded(self) -> dict[str, str]:
        """The index's keys as Label Studio renames an upload, `a (1)` to `a_1`; "" for a name that two would get."""
        keys: dict[str, str] = {}
        for key in self.index:
            name = re.sub(r"[^-\w.]", "", key.replace(" ", "_"))
            keys[name] = "" if name in keys else key
        return keys

    def find_photo(self, name: str, near: Path, hint: str = "") -> Path:
        """The photo of this name nearest to a folder. A file name in `hint` decides between `a.jpg` and `a.png`."""
        if not self.has_photo(name):
            raise ValueError(f"there is no photo named {name!r}")
        by_folder = self.index[self.stem_of(name)]
        candidates = min((by_folder[shared] for shared in sorted(folder_names(near)) if shared in by_folder), key=len)

        def rank(photo: Path) -> tuple[int, ...]:
            return (
                distance(photo.parent, near),
                name not in (photo.stem, photo.name),
                fold(photo.name) != fold(hint or name),
                "image" not in fold(photo.parent.name),  # `images/a.png` before `masks/a.png`
                photo.parent.parts[-2:] != near.parts[-2:],  # `1/2/a.jpg` is not `2/1/a.jpg`
                photo.suffix.lower() not in (".jpg", ".jpeg", ".png"),  # `a.jpg` before the `a.dng` it was made from
            )

        best, *others = sorted(candidates, key=rank)
        if others and rank(others[0]) == rank(best):
            raise ValueError(f"{name!r} could be {best} or {others[0]}")
        return best

    def photo_of(self, label_file: Path, hint: str = "") -> Path:
        """The photo named as the label file is or, failing that, as `hint` is."""
        name = hint if self.has_photo(hint) and not self.has_photo(label_file.stem) else label_file.stem
        photo = self.find_photo(name, label_file.parent, hint)
        if len({self.split_of(photo), self.split_of(label_file)} - {""}) > 1:
            raise ValueError(f"there is no photo named {name!r} in its split")
        return photo

    def entry_for(self, file: Path, written: str, split: str = "") -> Entry:
        """An empty entry for a photo whose path is written in a file that labels many."""
        path = written_path(written)
        named_for_it = fold(file.stem) == fold(path.stem)  # `toy_train.json` beside `toy_train.jpg` names no split
        split = split or ("" if named_for_it else split_of_file(file)) or self.split_of(file)
        photo = self.find_photo(path.name, near=file.parent / file.stem / split / path.parent)
        return Entry(file, photo, path.name, split=split)

    def locate(self, text: str, near: Path) -> Path | None:
        """The file or folder that a path from elsewhere means: the longest ending of it that exists here."""
        parts = written_path(text).parts
        shortest = 2 if any(map(split_of_folder, parts[-2:-1])) else 1  # `val/images` does not mean all of `images`
        endings = [Path(*parts[start:]) for start in range(len(parts) - shortest + 1)]
        places = [base / ending for ending in endings for base in (near, self.root)]
        return next(filter(os.path.exists, (self.spellings.get(fold(str(place)), place) for place in places)), None)

    @cached_property
    def spellings(self) -> dict[str, Path]:
        """Each file and folder as this disk spells it, by its folded path."""
        return {fold(str(path)): path for path in {path for file in self.files for path in (file, *file.parents)}}

    def split_of(self, file: Path) -> str:
        """The split of the innermost folder around a file that is named for one, or ""."""
        return next(filter(None, map(split_of_folder, reversed(file.parent.relative_to(self.root).parts))), "")


def written_path(text: str) -> Path:
    """The end of a path as any system wrote it, without quotes, drive or root."""
    parts = re.split(r"[/\\]", text.strip().strip('"')[-1000:])
    return Path(*[part for part in parts if part.strip(".") and not part.endswith(":")][-12:])


@lru_cache(maxsize=4096)
def folder_names(folder: Path) -> frozenset[str]:
    """The names along a path, with one spelling for each split. Every path has the name ""."""
    return frozenset(split_of_folder(name) or fold(name) for name in ("", *folder.parts))


def distance(a: Path, b: Path) -> int:
    """How many names two folders' paths do not share: `labels/train` is 2 from `images/train`, 4 from `images/val`."""
    return len(folder_names(a) ^ folder_names(b))


def words_of(name: str) -> list[str]:
    return [SPLIT_SPELLINGS.get(word, word) for word in re.findall(r"[^\W\d_]+", fold(name))]


def split_of_folder(name: str) -> str:
    """The split of `valid`, `train2017` or `test_images`; "" for `photos` or `toy train`."""
    words = " ".join(word for word in words_of(name) if word not in FILLER_WORDS)
    return words if words in SPLIT_WORDS else ""


def split_of_file(file: Path) -> str:
    """The split of `car_train.txt` or `instances_val2017.json`; "" where the name has none."""
    return next((word for word in reversed(words_of(file.stem)) if word in SPLIT_WORDS), "")
