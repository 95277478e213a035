"""The checkpoint `coco`: DETR as its authors trained it, with the published arrays under our names."""

from pathlib import Path

import numpy as np

from detection.backbones.resnet import ResNet50
from detection.registry import COCO_WEIGHTS
from minigrad import pretrained

REPOSITORY = "facebook/detr-resnet-50"

CLASSES = [
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant",
    "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli",
    "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", "dining table", "toilet",
    "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink",
    "refrigerator", "book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
]  # fmt: skip

# The published class layer has a row for each of COCO's numbers 0 to 90, of which 11 are unused, and then one for
# "no object". Ours has that one first.
ROWS = [91] + [row for row in range(91) if row not in (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

ATTENTION = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
ATTENTIONS = {
    "encoder": {"self_attention": "self_attn"},
    "decoder": {"self_attention": "self_attn", "cross_attention": "encoder_attn"},
}


def weights_file() -> Path:
    """It is fetched if need be. Its notes make it a checkpoint like any other."""
    notes = {"model": "detr", "backbone": "resnet50", "classes": CLASSES, "size": 640, "threshold": 0.9, "nms_iou": 1.0}
    return pretrained.fetch(COCO_WEIGHTS, REPOSITORY, convert, **notes)


def convert(source: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of Hugging Face's file under the names that they have in `DETR`."""
    linears = {"class_head": "class_labels_classifier"}
    linears |= {f"box_head/{number}": f"bbox_predictor.layers.{number}" for number in range(3)}
    norms = {"norm": "model.decoder.layernorm"}
    for stack, attentions in ATTENTIONS.items():
        for number in range(6):
            ours, theirs = f"{stack}/{number}", f"model.{stack}.layers.{number}"
            for index, (our, their) in enumerate(attentions.items()):
                linears |= {f"{ours}/{our}/{part}": f"{theirs}.{their}.{name}" for part, name in ATTENTION.items()}
                norms[f"{ours}/norms/{index}"] = f"{theirs}.{their}_layer_norm"
            linears |= {f"{ours}/widen": f"{theirs}.fc1", f"{ours}/narrow": f"{theirs}.fc2"}
            norms[f"{ours}/norms/{len(attentions)}"] = f"{theirs}.final_layer_norm"

    resnet = {name.removeprefix("model.backbone.conv_encoder.model."): array for name, array in source.items()}
    arrays = {f"backbone/{name}": array for name, array in ResNet50.convert(resnet, classifier=False).items()}
    arrays["projection/W"] = source["model.input_projection.weight"]
    arrays["projection/b"] = source["model.input_projection.bias"]
    arrays["queries"] = source["model.query_position_embeddings.weight"]
    for ours, theirs in linears.items():
        arrays |= {f"{ours}/W": source[f"{theirs}.weight"].T, f"{ours}/b": source[f"{theirs}.bias"]}
    for ours, theirs in norms.items():
        arrays |= {f"{ours}/gamma": source[f"{theirs}.weight"], f"{ours}/beta": source[f"{theirs}.bias"]}
    return arrays | {name: arrays[name][..., ROWS] for name in ("class_head/W", "class_head/b")}
