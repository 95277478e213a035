"""Pictures of plain rectangles, and a detector with no network that finds them by their colour."""

import numpy as np
from PIL import Image
from scipy import ndimage

from detection import Boxes
from detection.models.center import Center

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


class FindsColours(Center):
    """Class i is whatever is bright in channel i, and its score is that brightness."""

    def __init__(self, classes=("red", "green", "blue")):
        super().__init__(classes, size=64, pretrained=False)
        self.batches = []

    def detect(self, images, conf):
        self.batches.append(len(images))
        return [boxes[boxes.scores >= conf] for boxes in map(colours_in, images)]


def colours_in(image):
    parts = []
    for label, channel in enumerate(np.asarray(image).transpose(2, 0, 1)):
        for rows, columns in ndimage.find_objects(ndimage.label(channel > 40)[0]):
            box = [columns.start, rows.start, columns.stop, rows.stop]
            parts.append(Boxes(box, label, channel[rows, columns].max() / 255))
    boxes = Boxes.concatenate(parts)
    return boxes[np.argsort(-boxes.scores, kind="stable")]


def painted(*objects, size=(160, 120)):
    """Each object is a label and a box."""
    picture = Image.new("RGB", size)
    for label, box in objects:
        picture.paste(COLOURS[label], box)
    return picture


def write_video(path, pictures, size=(160, 120)):
    """Without loss, at 25 frames a second."""
    import av

    with av.open(path, "w") as file:
        stream = file.add_stream("png", 25)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = *size, "rgb24"
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())
    return path
