"""Ids stay with their objects."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment

from detection import Boxes
from detection.boxes import area, cxcywh_to_xyxy, iou
from detection.inference.tracking import PATIENCE, Tracker
from tests.detection.painted import FindsColours, painted, write_video
from tests.detection.running import minidet

pytestmark = pytest.mark.usefixtures("tiny_backbones")
SIZE = np.array([640, 360])


def traffic(seed):
    """For each of 300 frames, what a poor detector sees of 12 objects of one class: its Boxes, and the truth (12, 4).

    They enter in pairs from opposite sides, pass through one point at the same time, hide for 5 frames, and leave.
    Each side of a box is jittered by 3% of its size, and a tenth of the boxes is dropped.
    """
    rng, frames, paths = np.random.default_rng(seed), np.arange(300)[:, None], []
    for meeting in np.linspace(95, 205, 6).round():
        place = rng.uniform(0.4, 0.6, 2) * SIZE
        for way in 1, -1:
            speed = way * rng.uniform(4.5, 7), rng.uniform(-1.5, 1.5)
            paths.append(np.hstack([place + (frames - meeting) * speed, np.tile(rng.uniform(30, 60, 2), (300, 1))]))
    hides = np.repeat(np.linspace(95, 205, 6).round(), 2) + rng.integers(-25, 25, 12)
    for frame, cxcywh in enumerate(np.stack(paths, axis=1)):
        xyxy = cxcywh_to_xyxy(cxcywh) + rng.normal(0, 0.03, (12, 4)) * np.tile(cxcywh[:, 2:], 2)
        boxes = Boxes(xyxy, scores=rng.uniform(0.6, 1, 12)).clipped(*SIZE)
        is_seen = (area(boxes.xyxy) > 0.3 * area(xyxy)) & (rng.random(12) > 0.1) & ~np.isin(frame - hides, range(5))
        yield boxes[rng.permutation(np.flatnonzero(is_seen))], Boxes(cxcywh_to_xyxy(cxcywh)).clipped(*SIZE).xyxy


def ids_and_switches(scene, results):
    """`results` has each frame's corners and ids. They are counted as in CLEAR MOT (Bernardin and Stiefelhagen, 2008).

    An object keeps its id while that box is on it, at an IoU of 0.5. Any other box goes to the object that it is on.
    """
    latest, ids, switches = np.zeros(12, int), [], 0
    for (_, truth), (xyxy, numbers) in zip(scene, results, strict=True):
        overlap = iou(truth, np.reshape(xyxy, (-1, 4)))
        kept = (overlap >= 0.5) & (latest[:, None] == numbers)
        overlap[kept.any(axis=1)] = overlap[:, kept.any(axis=0)] = 0
        for one, box in zip(*linear_sum_assignment(overlap, maximize=True)):
            if overlap[one, box] >= 0.5:
                switches, latest[one] = switches + bool(latest[one]), numbers[box]
        ids += list(numbers)
    assert len(ids) > 0.97 * sum(len(boxes) for boxes, _ in scene)
    return len(set(ids)), switches


def tracked(seed):
    scene, tracker = list(traffic(seed)), Tracker(0.5)
    ids = [tracker.update(boxes) for boxes, _ in scene]
    return ids_and_switches(scene, [(boxes.xyxy[own > 0], own[own > 0]) for (boxes, _), own in zip(scene, ids)])


@pytest.mark.parametrize("seed", range(5))
def test_twelve_objects_that_cross_and_hide_get_twelve_ids(seed):
    ids, switches = tracked(seed)
    assert ids == 12 and switches <= 1


@pytest.mark.slow
def test_the_command_counts_them_in_a_drawn_video(tmp_path, monkeypatch):
    pytest.importorskip("av", reason="needs the video extra")
    scene, detector = list(traffic(7)), FindsColours(["car"])

    def picture(index, boxes):
        picture = painted(*[(0, box) for box in boxes.xyxy.round().astype(int).tolist()], size=tuple(SIZE))
        picture.putpixel((0, 0), (0, *divmod(index, 256)))  # boxes that overlap cannot be read back from the picture
        return picture

    def detect(images, conf):
        return [scene[256 * high + low][0] for _, high, low in (image.getpixel((0, 0)) for image in images)]

    video = write_video(tmp_path / "a.mov", (picture(i, boxes) for i, (boxes, _) in enumerate(scene)), SIZE.tolist())
    detector.detect = detect
    monkeypatch.setattr("detection.load", lambda *_: detector)
    status, out, err = minidet("predict", "best.h5", video, "--track", "--json")
    assert (status, err) == (0, f"{video}: 12 distinct objects: 12 car\n")
    results = [(line["boxes"], line["ids"]) for line in map(json.loads, out.splitlines())]
    assert ids_and_switches(scene, results) in [(12, 0), (12, 1)]


def follow(*frames):
    """Each frame is a list of (x, score, label) for squares of 20 pixels."""
    tracker = Tracker(0.5)
    columns = [np.reshape(frame, (-1, 3)).T for frame in frames]
    boxes = [Boxes([[x, 0, x + 20, 20] for x in xs], labels, scores) for xs, scores, labels in columns]
    return [tracker.update(each).tolist() for each in boxes]


def test_a_weak_box_carries_a_track_on_but_starts_none():
    weak = [[(2 * step, 0.2, 0), (500, 0.2, 0)] for step in range(1, 2 * PATIENCE)]
    assert follow([(0, 0.9, 0)], *weak, [(4 * PATIENCE, 0.9, 0)]) == [[1], *[[1, 0]] * len(weak), [1]]


def test_a_box_of_one_frame_gets_no_id_and_a_track_does_not_wait_for_ever():
    box = [(0, 0.9, 0)]
    assert follow([], box, [], box, box) == [[], [0], [], [0], [1]]
    assert follow(box, *[[]] * PATIENCE, box)[-1] == [1]
    assert follow(box, *[[]] * (PATIENCE + 1), box, box)[-1] == [2]


def test_a_name_may_flicker_but_two_classes_in_one_place_keep_their_ids():
    assert follow([(0, 0.9, 0)], [(1, 0.9, 1)], [(2, 0.9, 0)]) == [[1]] * 3
    assert follow([(0, 0.9, 0), (3, 0.8, 1)], [(3, 0.9, 0), (0, 0.8, 1)]) == [[1, 2]] * 2


def test_what_moves_further_than_its_own_size_is_followed():
    assert follow([], *[[(30 * step, 0.9, 0)] for step in range(20)])[2:] == [[1]] * 19


def test_numbered_photos_are_a_sequence_and_weak_boxes_are_not_listed(tmp_path):
    for step in range(12):
        picture = painted((0, (8 * step, 10, 8 * step + 40, 50)))
        picture.point(lambda value: value // 5 if step == 5 else value).save(tmp_path / f"{step}.png")  # noqa: B023
    results = list(FindsColours().predict_each(tmp_path, track=True))
    assert [found.source for found in results] == [str(tmp_path / f"{step}.png") for step in range(12)]
    assert [found.ids.tolist() for found in results] == [[1]] * 5 + [[]] + [[1]] * 6
    assert results[0].of("red").rows()[0]["id"] == 1 and results[0].of("blue").ids.shape == (0,)
    assert results[0].draw() != FindsColours().predict(Image.open(tmp_path / "0.png")).draw()


def test_each_video_has_its_own_objects(tmp_path):
    pytest.importorskip("av", reason="needs the video extra")
    video = write_video(tmp_path / "a.mov", [painted((0, (10, 10, 50, 50)))] * 2)
    assert [found.ids.tolist() for found in FindsColours().predict_each([video] * 2, track=True)] == [
        [1],
        [1],
        [2],
        [2],
    ]
