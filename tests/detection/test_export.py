"""ONNX Runtime, given only the file, finds what `predict` finds."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minigrad
from detection import backbones, cli
from detection.export import Exported
from detection.models import MODELS, model_named
from detection.training import checkpoint
from tests.detection.running import minidet

onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")

EXAMPLE = Path(__file__).parents[2] / "examples/run_onnx.py"
ONE_STAGE = [name for name in MODELS if model_named(name).onnx_rules is not None]


def photo(width, height):
    coarse = np.random.default_rng(width).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def exported(folder, name, backbone=None, size=96):
    """A detector whose batch norms are not the identity, with its first stages frozen, and its file."""
    detector, rng = model_named(name)(["cat", "犬"], backbone, size, pretrained=False), np.random.default_rng(0)
    detector.predict(photo(size, size))
    for param in detector.params():
        if param.name in ("gamma", "avg_var", "beta", "avg_mean", "b"):
            param.data += rng.uniform(-0.1, 0.1, param.shape).astype(np.float32)
        if param.name == "gamma":
            param.data *= 0.8  # or a deep ResNet's random maps grow without bound
    detector.backbone.freeze_stages(2)
    checkpoint.save(folder / "best.h5", detector)
    assert cli.main(["export", str(folder / "best.h5"), "--out", str(folder / "model.onnx")]) == 0
    return detector, folder / "model.onnx"


def assert_same_candidates(detector, path, shapes):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for count, shape in enumerate(shapes, 1):
        fitted = [detector.resize(photo(*shape).rotate(40 * turn)) for turn in range(count)]
        boxes, scores = session.run(["boxes", "scores"], {"images": np.float32(fitted).transpose(0, 3, 1, 2) / 255})
        with minigrad.no_grad(), minigrad.test_mode():
            expected = [part.data for part in detector.candidates(detector(detector.as_batch(fitted)))]
        assert (boxes.shape, scores.shape) == tuple(part.shape for part in expected)
        assert abs(boxes - expected[0]).max() < 0.05 and abs(scores - expected[1]).max() < 1e-4


@pytest.mark.parametrize("name", ONE_STAGE)
def test_any_batch_of_any_shape_gives_the_same_candidates(tiny_backbones, tmp_path, name):
    assert_same_candidates(*exported(tmp_path, name), [(200, 200), (300, 170), (50, 400)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbone"),
    [(name, net) for name in ONE_STAGE for net in backbones.BACKBONES if name != "detr" or net == "resnet50"],
)
def test_each_backbone_exports(tmp_path, name, backbone):
    size = 75 if name == "ssd" else 64  # its odd maps are pooled in ceil mode
    assert_same_candidates(*exported(tmp_path, name, backbone, size), [(90, 90), (120, 50)])


@pytest.mark.parametrize(("name", "overlapping"), [("center", []), ("ssd", []), ("ssd", [[0, 1]]), ("center", None)])
def test_the_example_prints_what_predict_finds(tiny_backbones, tmp_path, monkeypatch, capsys, name, overlapping):
    detector, path = exported(tmp_path, name)
    detector.overlapping = overlapping
    photo(700, 410).save(picture := tmp_path / "photo.png")
    detector.threshold = float(detector.predict(picture, 0.002).scores[7:9].mean())
    checkpoint.save(tmp_path / "best.h5", detector)
    cli.main(["export", str(tmp_path / "best.h5"), "--out", str(path)])  # over the earlier one
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(path), str(picture)])
    runpy.run_path(str(EXAMPLE))
    lines, found = [line.split("\t") for line in capsys.readouterr().out.splitlines()], detector.predict(picture)
    assert [line[0] for line in lines] == [detector.classes[label] for label in found.labels] and len(found) == 8
    np.testing.assert_allclose([float(line[1]) for line in lines], found.scores, atol=1e-4)
    np.testing.assert_allclose([list(map(float, line[2:])) for line in lines], found.xyxy, atol=0.05)


def test_the_file_describes_itself(tiny_backbones, tmp_path):
    session = onnxruntime.InferenceSession(exported(tmp_path, "grid")[1])
    ends = {end.name: end.shape for end in [*session.get_inputs(), *session.get_outputs()]}
    assert ends == {"images": ["N", 3, 96, 96], "boxes": ["N", 9, 4], "scores": ["N", 9, 2]}
    notes = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert notes.items() >= {"resize": "stretch", "size": 96, "threshold": 0.25, "nms_iou": 0.3}.items()
    assert notes["classes"] == ["cat", "犬"]


def test_a_two_stage_detector_is_refused(tiny_backbones, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        exported(tmp_path, "faster-rcnn")
    assert "chooses its regions" in capsys.readouterr().err and not (tmp_path / "model.onnx").exists()


def test_no_other_file_is_replaced_and_a_missing_library_is_named(tiny_backbones, tmp_path, monkeypatch, capsys):
    exported(tmp_path, "box")
    before = (best := tmp_path / "best.h5").read_bytes()
    monkeypatch.setitem(sys.modules, "onnx", None)
    for out, message in (best, "left as it is"), (tmp_path / "x.tflite", "only ONNX"), (tmp_path / "b.onnx", ".[onnx]"):
        with pytest.raises(SystemExit, match="1"):
            cli.main(["export", str(best), "--out", str(out)])
        assert message in capsys.readouterr().err
    assert best.read_bytes() == before and not (tmp_path / "x.tflite").exists()


@pytest.mark.parametrize("name", ["center", "ssd"])
def test_predict_and_info_take_the_file(tiny_backbones, tmp_path, name):
    detector = model_named(name)(["cat", "犬"], size=64, pretrained=False)
    detector.tile, detector.overlapping = 200, []
    photo(300, 200).save(picture := tmp_path / "photo.png")
    found = detector.predict(picture, 0.002)
    detector.export(path := tmp_path / "model.onnx")
    line = json.loads(minidet("predict", path, picture, "--conf", 0.002, "--json")[1])
    np.testing.assert_allclose(line["scores"], found.scores, atol=1e-4)
    assert max(abs(found.xyxy - box).max(axis=1).min() for box in line["boxes"]) < 0.05
    assert json.loads(minidet("info", path, "--json")[1])["classes"] == ["cat", "犬"] == Exported(path).classes
    status, _, err = minidet("eval", path, tmp_path)
    assert status == 2 and "name its .h5" in err


def test_another_programs_file_is_refused(tiny_backbones, tmp_path):
    model = onnx.load(path := exported(tmp_path, "box")[1])
    del model.metadata_props[:]
    for content, cause in (model.SerializeToString(), "did not write it"), (b"text", "damaged"):
        path.write_bytes(content)
        status, _, err = minidet("predict", path, "a.jpg")
        assert status == 1 and cause in err
