"""Files that are too large, or that grow when parsed, are refused by name."""

import os

import pytest

from detection.data import read_dataset
from detection.data.formats import coco as coco_reader
from tests.detection.data.samples import CAR, ROW, annotation, assert_problems, coco, make, read, voc, voc_object

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 61))
NAMESPACE = CAR.replace("<annotation", f'<annotation xmlns="{"x" * 300}"')
CASES = {
    "lines": ("a.txt", lambda: "0\n" * 500_001, "limit of 500,000 lines"),
    "lines of a list": ("val.txt", lambda: "a\r" * 500_001, "limit of 500,000 lines"),
    "bytes of XML": ("a.xml", lambda: CAR + " " * 16_000_000, "limit of 16 MB"),
    "bytes of names": ("classes.txt", lambda: "car" + " " * 1_000_000, "limit of 1 MB"),
    "bytes of YAML": ("data.yaml", lambda: "#" * 1_000_001, "limit of 1 MB"),
    "tags": ("a.xml", lambda: voc("<a/>" * 500_000), "limit of 500,000 tags"),
    "VOC boxes": ("a.xml", lambda: voc("<object/>" * 20_001), "limit is 20,000"),
    "COCO boxes": ("a.json", lambda: coco("a.jpg", annotations=[{"image_id": 0}] * 20_001), "limit is 20,000"),
    "VOC name": ("a.xml", lambda: voc(voc_object("x" * 257)), "limit of 256 characters"),
    "COCO name": ("a.json", lambda: coco("a.jpg").replace("car", "x" * 257), "limit of 256 characters"),
    "YAML name": ("data.yaml", lambda: f"names: [{'x' * 257}]", "limit of 256 characters"),
    "aliases": ("data.yaml", lambda: ALIASES + "train: *a60\nnames: *a60", "must be a list"),
    "a loop of aliases": ("data.yaml", lambda: "names: &a [*a]", "recursive"),
    "deep YAML": ("data.yaml", lambda: "- " * 5000, "nested too deeply"),
    "deep JSON": ("a.json", lambda: "[" * 1_000_000, "nested too deeply"),
    "default attributes": ("a.xml", lambda: '<!DOCTYPE a [<!ATTLIST a b CDATA "x">]>' + CAR, "every tag"),
    "a long namespace": ("a.xml", lambda: NAMESPACE.encode("utf-16"), "every tag"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_past_a_limit_is_refused_by_name(tmp_path, case):
    name, content, cause = CASES[case]
    others = {} if name.endswith((".xml", ".json")) else {"a.txt": ROW}
    problems = read(tmp_path, "a.jpg", files=others | {name: content()}).problems
    assert [problem.file.name for problem in problems if cause in problem.message] == [name]


def test_a_file_that_does_not_fit_in_memory(tmp_path, monkeypatch):
    def exhaust(*_):
        raise MemoryError

    monkeypatch.setattr(coco_reader, "read_bytes", exhaust)
    dataset = read(tmp_path, "a.jpg", files={"a.json": coco("a.jpg")})
    assert_problems(dataset, ("a.json", "not enough memory"), ("a.jpg", "no labels"))


@pytest.mark.filterwarnings("error")
def test_numbers_that_would_overflow(tmp_path):
    dataset = read(tmp_path, "a.jpg", files={"a.json": coco("a.jpg", annotations=[annotation(bbox=[1e308] * 4)])})
    assert_problems(dataset, ("a.json", "in a.jpg", "1e+308"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(make(tmp_path, "a.jpg", files={"a.xml": CAR}) / "b.xml")
    assert_problems(read_dataset(tmp_path))
