"""Damage label files and photos at random, and see that reading them gives no traceback and no hang.

    python -m tests.fuzz_labels [CASES] [FIRST_SEED]

A case depends on its seed alone, so `python -m tests.fuzz_labels 1 SEED` repeats a finding.
"""

import faulthandler
import json
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from detection import report
from detection.boxes import area
from detection.data import read_dataset, write_dataset
from detection.errors import InputError
from detection.registry import WRITTEN_FORMATS
from tests.detection.data.samples import CAR, ROW, coco, make, photo, voc, voc_object
from tests.detection.data.test_tools import EXPORTS

SLOW = 2  # seconds of CPU time
XML = '<?xml version="1.0" encoding="UTF-8"?>\n' + voc(
    voc_object("救急車", extra="<difficult>1</difficult>"), voc_object(), extra="<filename>a.jpg</filename>"
)
YOLO = {"a.txt": f"{ROW}\n1 0.2 0.4 0.6 0.2 0.5 0.6\n", "b.txt": ROW}
YAML = "path: .\ntrain: [one.txt]\nval: &v two.txt\ntest: *v\nkpt_shape: [1, 2]\nnames:\n  0: car\n  1: 'bus'\n"
SETS = {  # the file to damage, and its dataset
    "a.xml": {"a.xml": XML, "b.xml": CAR},
    "a.txt": YOLO | {"classes.txt": "car\nbus\n"},
    "classes.txt": YOLO | {"classes.txt": "car\nbus\n"},
    "data.yaml": YOLO | {"data.yaml": YAML, "one.txt": "./a.jpg", "two.txt": "b.jpg"},
    "all.json": {"all.json": coco("a.jpg", "x/b.jpg").replace('"file_name"', '"width": 40, "height": 30, "file_name"')},
    "train.txt": {"a.xml": CAR, "b.xml": CAR, "train.txt": "C:\\data\\a.jpg\na -1\n", "val.txt": "b"},
    "a.jpg": {"a.xml": CAR, "b.xml": CAR},
} | {name: {name: text} for name, text in EXPORTS.items()}
WORDS = [
    *["", "0", "-1", "-0", "1e308", "1e-320", "9" * 5000, "nan", "NaN", "-Infinity", "1_0", "0x10", "٣", "²", "1,5"],
    *["null", "true", "[]", "{}", "[[1]]", '{"a": 1}', '""', "*v", "&v", "!!set", "? ", "<<", "---", "[" * 300],
    *["..", "/", "C:", "\\", "x" * 5000, "a/" * 3000, "\0", "\r", "\ufeff", "\uffff", "\\ud800", "\\u0000", "{0}"],
    *["&#0;", "&a;", "<object/>", "<!DOCTYPE a>", "utf-16", "utf-7", "idna", "hex", "a.jpg", "b", "train", "names"],
]


def damage(content, rng):
    """Change a word, a byte or a stretch."""
    start, end = sorted(rng.choices(range(len(content) + 1), k=2))
    if (words := list(re.finditer(rb'"[^"]*"|[\w.]+|\[[^][]*]', content))) and rng.random() < 0.6:
        (start, end), word = rng.choice(words).span(), rng.choice(WORDS).encode()
        return content[:start] + (b'"%s"' % word if rng.random() < 0.3 else word) + content[end:]
    changes = [
        content[:start] + rng.randbytes(1) + content[start + 1 :],
        content[:start] + rng.choice(WORDS).encode() + content[start:],
        content[:start] + content[end:],
        content[:end] + content[start:],
        content[:start],
    ]
    return rng.choice(changes)


def run(seed, scratch):
    """One case. Returns the name of the damaged file, and how it was taken."""
    rng = random.Random(seed)
    name, root = rng.choice(list(SETS)), scratch / "data"
    make(root, files=SETS[name])
    photo(root / "a.jpg", seed=0, orientation=1, format=rng.choice(["JPEG", "PNG", "WEBP"]))
    photo(root / "b.jpg", seed=1)
    if name == "tracks.xml":
        for frame in range(3):
            photo(root / f"frame_{frame:06}.png", seed=frame)
    content = (root / name).read_bytes()
    for _ in range(rng.choice([1, 1, 2, 4])):
        content = damage(content, rng)
    (root / name).write_bytes(content)
    try:
        dataset = read_dataset(root / name if name.endswith(("yaml", "json")) and rng.random() < 0.3 else root)
    except InputError:
        return name, "refused"
    for record in dataset.records:
        xyxy = record.boxes.xyxy
        assert (area(xyxy) > 0).all() and (xyxy >= 0).all() and (xyxy <= record.size * 2).all()
    assert report.as_text(dataset) and json.dumps(report.as_dict(dataset))
    if dataset.records and rng.random() < 0.1:
        report.labels_sheet(dataset)
        write_dataset(dataset, rng.choice(WRITTEN_FORMATS), scratch / "copy")
        assert report.as_dict(read_dataset(scratch / "copy"))["boxes"] == report.as_dict(dataset)["boxes"]
    return name, "reported" if dataset.problems else "read"


def main(cases=12_000, first=0):
    warnings.simplefilter("error", RuntimeWarning)
    outcomes, findings = Counter(), 0
    for seed in range(first, first + cases):
        scratch, start = Path(tempfile.mkdtemp()), time.process_time()
        faulthandler.dump_traceback_later(300, exit=True)
        try:
            outcomes[run(seed, scratch)] += 1
            assert time.process_time() - start < SLOW, "slow"
        except Exception:
            findings += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-2)[-1000:]}")
        shutil.rmtree(scratch)
    for (name, outcome), count in sorted(outcomes.items()):
        print(f"{count:6} {name} {outcome}")
    print(f"{findings} findings in {cases} cases")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
