"""In a notebook, what `predict` gives shows as a picture."""

import gc
import io
import pickle
import weakref

import numpy as np
from PIL import Image

from detection import draw
from detection.boxes import Boxes
from detection.models.grid import Grid


def test_detections_show_on_their_photo_without_keeping_it(tiny_backbones):
    detector = Grid(["car"], size=64, pretrained=False)
    detector.select = lambda outputs, conf: [Boxes([[16, 32, 48, 56], [0, 0, 8, 8]], scores=[0.9, 0.1])]
    photo = Image.new("RGB", (2000, 1000), (200, 0, 0))
    found, alive = detector.predict(photo), weakref.ref(photo)
    del photo
    gc.collect()
    assert alive() is None and len(pickle.dumps(found)) < 5000
    assert vars(found).keys() == vars(Boxes()).keys() and len(Boxes.concatenate([found, found])) == 4

    picture = Image.open(io.BytesIO(pickle.loads(pickle.dumps(found))[found.scores > 0.5]._repr_png_()))
    assert picture.size == (400, 200)
    assert picture.getpixel((100, 150)) == picture.getpixel((299, 150)) == draw.class_colour(0)
    assert np.allclose([picture.getpixel((200, 150)), picture.getpixel((0, 0))], (200, 0, 0), atol=4)
