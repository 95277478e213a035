"""Run what `minidet export` wrote, with nothing of minigrad: python run_onnx.py model.onnx photo.jpg"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
notes = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
photo = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")
sides = photo.size if notes["resize"] == "longer side" else (1, 1)
width, height = (max(1, round(side * notes["size"] / max(sides))) for side in sides)
pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3), np.float32)
(boxes,), (scores,) = session.run(["boxes", "scores"], {"images": pixels.transpose(2, 0, 1)[None] / 255})

# Non-maximum suppression: print the best box, let it silence those of its class that it overlaps, and repeat.
areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)
claimed = np.zeros(scores.shape, bool)  # by a better box of another class
while scores.max() >= notes["threshold"]:
    best, label = np.unravel_index(scores.argmax(), scores.shape)
    shared = (np.minimum(boxes[:, 2:], boxes[best, 2:]) - np.maximum(boxes[:, :2], boxes[best, :2])).clip(0).prod(1)
    iou = shared / np.maximum(areas + areas[best] - shared, 1e-12)
    low, high = np.sort(boxes[best].reshape(2, 2) / (width, height), axis=0).clip(0, 1) * photo.size
    if all(high > low) and not claimed[best, label]:
        print(notes["classes"][label], scores[best, label], *low.round(3), *high.round(3), sep="\t")
    if notes.get("overlapping") is not None and not claimed[best, label]:
        rivals = [sorted([label, other]) not in notes["overlapping"] for other in range(scores.shape[1])]
        claimed |= np.outer(iou >= notes["same_object"], rivals)
    scores[iou > notes["nms_iou"], label] = scores[best, label] = -1
