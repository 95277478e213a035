"""YOLO rows of more than five values: boxes with something after them, poses, or polygons."""

import numpy as np
import pytest

from detection.data.formats.poses import are_boxes
from tests.detection.data.samples import BOX, ROW, assert_problems, objects, read


def read_rows(root, rows, settings=""):
    if not isinstance(rows, str):
        rows = "\n".join("0 " + " ".join(f"{value:.6f}" for value in row) for row in rows)
    return read(root, "a.jpg", files={"a.txt": rows, "data.yaml": f"names: [car]\n{settings}"})


def poses(rng, count, points, sides):
    sizes = rng.uniform(*sides, (count, 1, 2))
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    keypoints = centres + sizes * rng.uniform(-0.5, 0.5, (count, points, 2))
    return list(np.hstack([centres, sizes, keypoints]).reshape(count, -1))


def polygons(rng, count, points, dents=0.0, centred=False):
    radii = rng.uniform(0.05, 0.15 if centred else 0.4, (count, 1, 2))
    angles = rng.uniform(0, 7, (count, 1)) + (np.arange(points) + rng.uniform(0, 0.5, (count, points))) * 6.28 / points
    circle = np.stack([np.cos(angles), np.sin(angles)], -1) * rng.uniform(1 - dents, 1, (count, points, 1))
    return list(((0.45 if centred else rng.uniform(radii, 1 - radii)) + radii * circle).reshape(count, -1))


@pytest.mark.parametrize("extra", ["0.91", "1", "12", "-1", "0.91 1", "0.5 12", "0.3 0.3 2", "0.3 0.3 1 0 0 0"])
def test_what_follows_a_box_is_passed_over(tmp_path, extra):
    dataset = read_rows(tmp_path, f"0 0.5 0.5 0.2 0.2\n{ROW} {extra}")
    assert_problems(dataset)
    assert objects(dataset) == [("car", [16, 12, 24, 18]), ("car", BOX)]


@pytest.mark.parametrize(
    "settings, box", [("kpt_shape: [1, 2]", BOX), ("task: segment", [12, 9, 20, 12]), ("task: detect", None)]
)
def test_data_yaml_settles_a_doubt(tmp_path, settings, box):
    dataset = read_rows(tmp_path, "0 0.4 0.4 0.4 0.4 0.3 0.3 0.5 0.3", settings)
    assert objects(dataset) == ([("car", box)] if box else [])
    assert box or all(word in str(dataset.problems[0]) for word in ("poses or polygons", "kpt_shape", "task: segment"))


@pytest.mark.parametrize(
    "row, box",
    [
        ("0.2 0.4 0.6 0.2 0.5 0.6", BOX),
        ("0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6", [16, 12, 24, 18]),
        ("0.5 0.4 0.6 0.5 0.5 0.6 0.4 0.5", [16, 12, 24, 18]),
        ("0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6 0.4 0.4", [16, 12, 24, 18]),
        ("0 0 1 0 1 1 0 1 0 0", [0, 0, 40, 30]),
        ("0.1 0.5 0.9 0.5 0.5 1", [4, 15, 36, 30]),
    ],
)
def test_a_lone_polygon_gives_its_bounds(tmp_path, row, box):
    assert objects(read_rows(tmp_path, f"0 {row}")) == [("car", box)]


@pytest.mark.parametrize("sides", [(0.1, 0.6), (0.85, 1)])
@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize("points", [1, 2, 4, 17])
def test_poses_are_never_taken_for_polygons(rng, points, count, sides):
    for _ in range(20):
        with pytest.raises(ValueError, match="kpt_shape"):
            are_boxes(poses(rng, count, points, sides))


def test_nor_are_poses_with_a_confidence_for_each_keypoint():
    with pytest.raises(ValueError, match="kpt_shape"):
        are_boxes([np.array([0.5, 0.5, 0.4, 0.4, 0.4, 0.4, 0.98, 0.6, 0.6, 0.91])])


@pytest.mark.parametrize(
    "count, points, options",
    [
        (200, 3, {}),
        (30, 4, {"centred": True}),
        (1, 5, {"centred": True}),
        (2, 8, {}),
        (30, 7, {"dents": 0.5, "centred": True}),
        (1, 40, {"dents": 0.5, "centred": True}),
        (1, 5000, {"centred": True}),
    ],
)
def test_polygons_are_not_taken_for_poses(rng, count, points, options):
    assert not any(are_boxes(polygons(rng, count, points, **options)) for _ in range(20))


def test_polygons_of_many_lengths_give_their_bounds(tmp_path, rng):
    rows = [polygons(rng, 1, points, dents=0.5, centred=True)[0] for points in range(3, 9)]
    dataset = read_rows(tmp_path, rows)
    assert_problems(dataset)
    bounds = [[*row.reshape(-1, 2).min(0), *row.reshape(-1, 2).max(0)] for row in rows]
    np.testing.assert_allclose(dataset.records[0].boxes.xyxy / [40, 30, 40, 30], bounds, atol=1e-6)
