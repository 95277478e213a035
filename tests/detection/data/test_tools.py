"""LabelMe, CVAT, Label Studio, Create ML and TensorFlow's CSV, as those tools write them. Photos are 40x30."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from detection.data import read_dataset, read_image, write_dataset
from detection.data.shapes import ellipse
from tests.detection.data.samples import BOX, assert_problems, exif, make, objects, read, splits

CAR, TURNED = ("car", BOX), ("car", [10, 4, 22, 20])  # the second is the first, turned by 90° about its centre


def shape(kind, *points, label="car", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None} | more


def labelme(*shapes, path="a.jpg"):
    return json.dumps({"shapes": shapes, "imagePath": path, "imageData": None, "imageWidth": 40, "imageHeight": 30})


def cvat(body, meta=""):
    labels = "".join(f"<label><name>{n}</name><type>{t}</type></label>" for n, t in [("car", "any"), ("day", "tag")])
    meta = f"<meta><job>{meta}<labels>{labels}</labels></job></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>{meta}{body}</annotations>'


def image(body, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" width="40" height="30" {more}>{body}</image>'


def box(more='label="car"'):
    return f'<box {more} xtl="8.00" ytl="6.00" xbr="24.00" ybr="18.00"><attribute name="a">b</attribute></box>'


def track(*frames):
    shapes = "".join(box(f'frame="{frame}" outside="{outside}"') for frame, outside in frames)
    return f'<track id="0" label="car">{shapes}</track>'


def region(**value):
    return {"original_width": 40, "original_height": 30, "value": value}


PLACE = {"x": 20, "y": 20, "width": 40, "height": 40, "rotation": 0}
REGION, BUS = region(**PLACE, rectanglelabels=["car"]), region(**PLACE, rectanglelabels=["bus"])
MINIMAL = REGION["value"] | {"original_width": 40, "original_height": 30}


def task(*results, photo="/data/upload/1/0a1b2c3d-a.jpg", **more):
    return {"id": 1, "data": {"img": photo}, "annotations": [{"result": result} for result in results]} | more


APPLE = {"label": "car", "coordinates": {"x": 16, "y": 12, "width": 16, "height": 12}}
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
SHAPES = {
    "labelme": [
        ([shape("rectangle", [24, 6], [8, 18])], CAR),
        ([shape(None, [8, 6], [24, 10], [12, 18])], CAR),
        ([shape("oriented_rectangle", [8, 10], [12, 6], [24, 14], [20, 18])], CAR),
        ([shape("mask", [8, 6], [24, 18], mask="")], CAR),
        ([shape("circle", [20, 15], [23, 19], label=7)], ("7", [15, 10, 25, 20])),
        ([shape("polygon", [x, 6], [x + 4, 6], [x, 18], group_id=0) for x in (8, 20)], CAR),
    ],
    "cvat": [
        (box() + '<tag label="day"/>', CAR),
        (box('label="car" rotation="90.00"'), TURNED),
        ('<polygon label="car" points="8.0,6.0;24.0,10.0;12.0,18.0"/>', CAR),
        ('<ellipse label="car" cx="16" cy="12" rx="8" ry="6" rotation="90"/>', TURNED),
        ('<mask label="car" rle="0, 192" left="8" top="6" width="16" height="12"/>', CAR),
        ("".join(f'<polygon label="car" group_id="1" points="{x},6;{x + 4},6;{x},18"/>' for x in (8, 20)), CAR),
    ],
    "label-studio": [
        ([REGION, {"type": "relation"}, region(choices=["day"])], CAR),
        ([region(**PLACE), region(**PLACE, labels=["car"]), region(**PLACE, choices=["red"])], CAR),
        ([region(**PLACE | {"x": 55, "y": 40 / 3, "rotation": 90}, rectanglelabels=["car"])], TURNED),
        ([region(points=[[20, 20], [60, 30], [30, 60]], polygonlabels=["car"])], CAR),
        ([region(x=40, y=40, radiusX=20, radiusY=20, rotation=90, ellipselabels=["car"])], TURNED),
    ],
}
EXPORTS = {  # each has a car in a.jpg or in the first frame. `tests.fuzz_labels` damages them too
    "a.json": labelme(shape("rectangle", [8, 6], [24, 18]), path="..\\photos\\a.jpg"),
    "annotations.xml": cvat(image(box(), "x/a.jpg")),
    "tracks.xml": cvat(track((0, 0))),
    "project-1.json": json.dumps([task([REGION], predictions=[12])]),
    "one-task.json": json.dumps({"data": {"image": "a.jpg"}, "completions": [{"result": [REGION]}]}),
    "minimal.json": json.dumps([{"image": "/data/upload/1/0a1b2c3d-a.jpg", "box": [MINIMAL], "annotation_id": 1}]),
    "roboflow.json": json.dumps([{"image": "a.jpg", "annotations": [APPLE]}]),
    "apple.json": json.dumps([{"imagefilename": "a.jpg", "annotation": [APPLE]}]),
    "labels.csv": f"{HEADER}\na.jpg,40,30,car,8,6,24,18\n",
    "excel.csv": "sep=;\r\n" + HEADER.replace(",", ";").title() + "a.jpg;40;30;car;8,0;6;24;18\r\n;;;;;;;\r\n",
    "pandas.csv": f",{HEADER}0,C:\\photos\\a.jpg,40.0,30.0,car,8,6,24,18",
    "tabs.csv": f"{HEADER}a.jpg,40,30,car,8,6,24,18".replace(",", "\t"),
    "vott.csv": '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",8,6,24,18,"car"',
}


def file_with(format, shapes):
    if format == "labelme":
        return {"a.json": labelme(*shapes)}
    return {"all.xml": cvat(image(shapes))} if format == "cvat" else {"all.json": json.dumps([task(shapes)])}


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_recognised(tmp_path, name, mark):
    photo = "frame_000000.PNG" if name == "tracks.xml" else "a.jpg"
    make(tmp_path, f"images/{photo}", files={name: mark + EXPORTS[name]})
    for dataset in (read_dataset(tmp_path), read_dataset(tmp_path / name)):
        assert_problems(dataset)
        assert objects(dataset) == [CAR] and dataset.classes == ["car"] and not dataset.model_labelled


@pytest.mark.parametrize("format, shapes, wanted", [(format, *case) for format in SHAPES for case in SHAPES[format]])
def test_a_shape_gives_its_bounds(tmp_path, format, shapes, wanted):
    assert_problems(dataset := read(tmp_path, "a.jpg", files=file_with(format, shapes)))
    assert objects(dataset) == [wanted]


@pytest.mark.parametrize("seed", range(5))
def test_a_turned_ellipse_has_the_bounds_of_its_outline(seed):
    a, b, degrees = np.random.default_rng(seed).uniform(1, 180, 3)
    t = np.linspace(0, 2 * np.pi, 20_000)
    outline = (a * np.cos(t) + 1j * b * np.sin(t)) * np.exp(1j * np.radians(degrees))
    wanted = [outline.real.min(), outline.imag.min(), outline.real.max(), outline.imag.max()]
    np.testing.assert_allclose(ellipse(np.zeros(2), np.array([a, b]), degrees), wanted, atol=1e-3)


@pytest.mark.parametrize(
    "format, shapes",
    [
        ("labelme", [shape("line", [8, 6], [24, 18])]),
        ("cvat", '<polyline label="car" points="8,6;24,18"/>'),
        ("label-studio", [region(x=1, y=2, width=0.3, keypointlabels=["car"])]),
        ("label-studio", [region(format="rle", rle=[0, 1], brushlabels=["car"])]),
    ],
)
def test_a_photo_with_only_lines_or_points_is_no_background(tmp_path, format, shapes):
    assert_problems(dataset := read(tmp_path, "a.jpg", files=file_with(format, shapes)), ("1", "gives no box"))
    assert not dataset.records


@pytest.mark.parametrize(
    "files",
    [
        *[file_with(format, "" if format == "cvat" else []) for format in SHAPES],
        {"all.json": json.dumps([{"image": "a.jpg", "annotation_id": 4}])},
        {"all.json": json.dumps([{"image": "a.jpg", "annotations": []}])},
        {"all.csv": HEADER + "a.jpg,40,30,,,,,"},
    ],
)
def test_a_background_photo(tmp_path, files):
    assert [len(record.boxes) for record in read(tmp_path, "a.jpg", files=files).records] == [0]


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.json", EXPORTS["a.json"][:-9], "not valid JSON"),
        ("all.xml", EXPORTS["annotations.xml"][:-9], "not valid XML"),
        ("all.xml", EXPORTS["tracks.xml"], "export it with its images"),
        ("all.csv", EXPORTS["labels.csv"].encode("utf-16"), "save it as UTF-8"),
        ("all.csv", EXPORTS["labels.csv"].replace("class", "kind"), "header has no `class`"),
        ("all.csv", EXPORTS["labels.csv"].replace(",18", ""), "line 3: `ymax` is missing"),
    ],
)
def test_a_bad_file_is_reported_with_its_cause(tmp_path, name, content, cause):
    dataset = read(tmp_path, "a.jpg", files={name: content})
    assert not dataset.records and name in str(dataset.problems[0]) and cause in str(dataset.problems[0])


def test_tracks_label_the_frames_of_their_stretch(tmp_path):
    frames = [f"images/frame_{frame:06}.PNG" for frame in range(6)]
    stretch = "<start_frame>0</start_frame><stop_frame>4</stop_frame>"
    dataset = read(tmp_path, *frames, files={"a.xml": cvat(track((0, 0), (1, 1), (3, 0), (4, 0)), stretch)})
    assert [len(record.boxes) for record in dataset.records] == [1, 0, 0, 1, 1]
    assert_problems(dataset, ("frame_000005", "no labels in CVAT"))
    assert "key frames alone" in str(read(tmp_path, files={"a.xml": cvat(track((0, 0), (4, 0)))}).problems[0])


def test_splits_come_from_subsets_and_from_the_names_of_files_for_many_photos(tmp_path):
    images = image(box(), more='subset="Train"') + image(box(), more='subset="Validation"')
    dataset = read(tmp_path / "1", "images/Train/a.jpg", "images/Validation/a.jpg", files={"all.xml": cvat(images)})
    assert [*splits(dataset).values()] == ["train", "val"]
    files = {"test_labels.csv": EXPORTS["labels.csv"], "train_labels.csv": f"{HEADER}b.jpg"}
    assert splits(read(tmp_path / "2", "a.jpg", "b.jpg", files=files)) == {"a.jpg": "test", "b.jpg": "train"}
    files = {"my_test.json": EXPORTS["roboflow.json"].replace("a.jpg", "my_test.jpg")}
    assert splits(read(tmp_path / "3", "my_test.jpg", files=files)) == {"my_test.jpg": "train"}


@pytest.mark.parametrize(
    "name, address",
    [
        ("é (1).jpg", "/data/upload/3/0a1b2c3d-%C3%A9_1.jpg"),
        ("a_b c.jpg", "/data/upload/3/0a1b2c3d-a_b_c.jpg"),
        ("a+b #1.jpg", "/data/local-files/?d=photos/a+b%20%231.jpg"),
        ("a.jpg", "http://localhost:8080/data/local-files/?d=Users%5Cme%5Ca.jpg"),
        ("a b.jpg", "https://example.com/bucket/a%20b.jpg?X-Amz-Signature=1"),
        ("a#1.jpg", "s3://bucket/a#1.jpg"),
    ],
)
def test_label_studio_s_addresses_find_the_photo(tmp_path, name, address):
    assert objects(read(tmp_path, name, files={"all.json": json.dumps([task([REGION], photo=address)])})) == [CAR]


def test_only_what_was_submitted_in_label_studio_counts(tmp_path):
    guess, skipped = [{"result": [BUS]}], {"result": [], "was_cancelled": True, "updated_at": "2026"}
    later, earlier = {"result": [REGION], "updated_at": "2025"}, {"result": [BUS], "updated_at": "2024"}
    tasks = [
        task(photo="a.jpg", annotations=[later, earlier, skipped], predictions=guess),
        task(photo="b.jpg", annotations=[{"result": [REGION], "ground_truth": True}, earlier]),
        task(photo="c.jpg", annotations=[skipped]),
        task(photo="d.jpg", predictions=guess),
    ]
    imported = json.dumps([task(photo=f"{stem}.jpg", predictions=guess) for stem in "abcd"])
    dataset = read(tmp_path, "a.jpg", "b.jpg", "c.jpg", "d.jpg", files={"tasks.json": imported})
    assert_problems(dataset, ("tasks.json", "predictions are read: model-labelled"))
    assert dataset.model_labelled and len(dataset.records) == 4
    dataset = read(tmp_path, files={"project-1.json": json.dumps(tasks)})
    assert_problems(dataset, ("c.jpg", "no labels in Label Studio"), ("d.jpg", "no labels in Label Studio"))
    assert objects(dataset) == [CAR, CAR] and not dataset.model_labelled


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "IMG_1.jpg"])
def test_a_heic_photo_is_turned_once_and_copied_as_a_jpeg(tmp_path, name):
    from pillow_heif import from_pillow

    upright = Image.new("RGB", (80, 64))
    upright.paste("white", BOX)
    stored = from_pillow(upright.transpose(Image.Transpose.ROTATE_90))
    stored.save(make(tmp_path / "in", files={"IMG_1.txt": "0 .2 .1875 .2 .1875"}) / name, exif=exif(6).tobytes())
    write_dataset(read_dataset(tmp_path / "in"), "labelme", tmp_path / "out")
    for picture in (read_image(tmp_path / "in" / name)[0], Image.open(tmp_path / "out/train/IMG_1.jpg")):
        assert picture.size == (80, 64) and list(picture.point(lambda grey: 255 * (grey > 127)).getbbox()) == BOX
    assert objects(read_dataset(tmp_path / "out")) == [("0", BOX)]


def test_a_cut_off_heic_photo_is_reported(tmp_path):
    from pillow_heif import from_pillow

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    from_pillow(noise).save(
        file := make(tmp_path, files={"a.txt": "", "classes.txt": "car"}) / "a.heic", thumbnails=[64]
    )
    whole = file.read_bytes()
    for part in (0.3, 0.9):
        file.write_bytes(whole[: int(len(whole) * part)])
        assert_problems(read_dataset(tmp_path), ("a.heic",))


def test_other_photos_do_not_wait_for_the_heic_library(tmp_path):
    code = "import sys, detection.data as d; d.read_image(sys.argv[1]); assert 'pillow_heif' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, make(tmp_path, "a.jpg") / "a.jpg"], check=True)
