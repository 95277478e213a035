"""Each task's check. It yields the name of each step that is right, and raises AssertionError at one that is not."""

from functools import partial

import numpy as np

import minigrad.functions as F
from detection import metrics
from detection.boxes import Boxes, iou, nms
from detection.data.scenes import draw_scene
from detection.models.matching import match
from minigrad import GradientError, Variable, as_variable, gradcheck, optimizers, pretrained


def same(what, yours, expected, tolerance=1e-6):
    """Names the first element that differs."""
    assert yours is not None, f"{what} gives None: is a `return` missing?"
    yours, expected = (np.asarray(x.data if isinstance(x, Variable) else x, float) for x in (yours, expected))
    assert yours.shape == expected.shape, f"{what} has the shape {yours.shape}, but should have {expected.shape}"
    for place in np.argwhere(~np.isclose(yours, expected, atol=tolerance))[:1].tolist():
        raise AssertionError(f"{what} has {yours[*place]:.6g} at {place}, but should have {expected[*place]:.6g}")


def slopes(what, f, order, **inputs):
    try:
        gradcheck(f, *[Variable(array, name=name) for name, array in inputs.items()], order=order)
    except GradientError as error:
        raise AssertionError(f"{what}: {error}") from None


def random_boxes(rng, count):
    low = rng.uniform(0, 60, (count, 2))
    return np.hstack([low, low + rng.uniform(10, 40, (count, 2))])


def check_op(yours):
    def op(a, b):
        return yours.SmoothMax()(a, b)

    a, b = np.random.default_rng(0).standard_normal((2, 3, 4))
    same("forward", op(a, b), np.logaddexp(a, b))
    yield "the values"
    with np.errstate(all="ignore"):
        same("forward, for a = [1000, -1000] and b = a,", op(*[np.array([1e3, -1e3])] * 2), np.log(2) + [1e3, -1e3])
    yield "large values"
    slopes("backward", op, 1, a=a, b=b)
    yield "the gradient"
    slopes("backward must use ops on Variables, not their `.data`", op, 2, a=a, b=b)
    yield "the gradient's gradient"


def check_im2col(yours):
    rng = np.random.default_rng(0)
    for shape, size, stride in [((1, 3, 3), 2, 1), ((2, 4, 5), 3, 1), ((3, 8, 7), 3, 2)]:
        case = f"of the numbers 0, 1, 2… as an image {shape}, with size {size} and stride {stride},"
        image = np.arange(np.prod(shape), dtype=float).reshape(shape)
        rows = F.im2col(image[None], size, stride).data
        same(f"im2col {case}", yours.im2col(image, size, stride), rows)
        rows = rng.integers(1, 9, rows.shape).astype(float)
        expected = F.col2im(rows, (1, *shape), size, stride).data[0]
        same(
            f"col2im to {shape}, with size {size} and stride {stride},",
            yours.col2im(rows, shape, size, stride),
            expected,
        )
        yield f"an image {shape}, with size {size} and stride {stride}"


def check_boxes(yours):
    rng, box = np.random.default_rng(0), np.array([[0.0, 0, 4, 2]])
    for other in [0.0, 0, 4, 2], [2.0, 0, 6, 2], [1.0, 0, 2, 1], [5.0, 0, 9, 2], [6.0, 4, 9, 9]:
        same(f"iou of {box[0]} and {np.array(other)}", yours.iou(box, np.array([other])), iou(box, np.array([other])))
    a, b = random_boxes(rng, 5), random_boxes(rng, 7)
    same("iou of 5 boxes and 7", yours.iou(a, b), iou(a, b))
    yield "iou"
    chain = np.array([[30.0, 0, 70, 40], [0, 0, 40, 40], [15, 0, 55, 40]]), np.array([0.7, 0.9, 0.8])
    cases = {"a chain of three boxes, in which a dropped one must drop no other": chain}
    cases |= {f"{count} random boxes": (random_boxes(rng, count), rng.random(count)) for count in (40, 1, 0)}
    for name, (xyxy, scores) in cases.items():
        kept, expected = list(map(int, yours.nms(xyxy, scores, 0.3))), nms(Boxes(xyxy, 0, scores), 0.3).tolist()
        assert kept == expected, f"nms of {name} keeps {kept}, but should keep {expected}"
    yield "nms"


def check_matcher(yours):
    cases = {
        "one object": ([[0.9, 0.6, 0.4, 0.1]], [0, 0, -2, -1]),
        "an anchor that fits two objects": ([[0.9, 0.6, 0], [0, 0.7, 0.8]], [0, 1, 1]),
        "an object that fits no anchor well": ([[0.9, 0.6, 0], [0, 0.2, 0.1]], [0, 1, -1]),
        "no objects": (np.zeros((0, 3)), [-1, -1, -1]),
    }
    for name, (overlaps, expected) in cases.items():
        overlaps = np.array(overlaps)
        same(f"match({overlaps.tolist()}, 0.5, 0.3)", yours.match(overlaps, 0.5, 0.3), expected)
        yield name
    rng = np.random.default_rng(0)
    anchors, objects = random_boxes(rng, 300), random_boxes(rng, 4)
    same("match of 300 anchors", yours.match(iou(objects, anchors), 0.5, 0.3), match(anchors, Boxes(objects), 0.5, 0.3))
    yield "300 anchors"


def check_attention(yours):
    rng, everywhere = np.random.default_rng(0), np.ones(5, bool)
    q, k, v = (rng.standard_normal((count, 6)) for count in (3, 5, 5))
    cases = {"one head": (1, everywhere), "three heads": (3, everywhere), "a mask": (2, np.arange(5) % 3 != 1)}
    for name, (heads, mask) in cases.items():
        each = zip(*[np.split(x, heads, axis=1) for x in (q, k, v)])
        expected = np.hstack([F.attention(*head, mask).data for head in each])
        same(f"attention with {name}", yours.attention(*map(as_variable, (q, k, v)), heads, mask), expected)
        yield name
    slopes("attention", partial(yours.attention, heads=heads, mask=mask), 1, q=q, k=k, v=v)
    yield "the gradient"


def check_detector(yours):
    rng = np.random.default_rng(0)
    pictures, truths = zip(*[draw_scene(rng, (64, 64), cars=(1, 3)) for _ in range(8)])
    images, truths = pretrained.normalize(np.stack(pictures)), [truth.replace(labels=0) for truth in truths]
    net = yours.Net(rng)
    same("the shape of Net's output", net(images).shape, (8, 5, 8, 8))
    yield "the network's shape"
    for box in np.array([[10.0, 30, 31, 41], [40, 2, 52, 27]]):
        boxes, scores = yours.decode(yours.encode(box[None]))
        same("the shapes of decode's boxes and scores", [*boxes.shape, *scores.shape], [64, 4, 64])
        same(f"the best box of decode(encode([{box}]))", boxes[scores.argmax()], box, tolerance=0.01)
    yield "decode undoes encode"
    targets, optimizer = np.stack([yours.encode(truth.xyxy) for truth in truths]), optimizers.Adam(0.005).setup(net)
    losses = []
    for step in range(300):
        loss = yours.loss(net(images), targets)
        losses.append(float(loss))
        assert np.isfinite(losses[-1]), f"the loss is {losses[-1]} at step {step}"
        loss.backward()
        optimizer.update()
        net.cleargrads()
    found = [Boxes(xyxy, 0, scores) for xyxy, scores in map(yours.decode, net(images).data)]
    ap50 = metrics.evaluate([boxes[nms(boxes, 0.3)] for boxes in found], truths, ["car"]).ap50
    assert ap50 > 0.9, (
        f"AP50 is {ap50:.2f} on the scenes that it trained on, and should be over 0.9. The loss went from "
        f"{losses[0]:.3g} to {losses[-1]:.3g}. Does it teach every cell's score, and the box of each cell with a car?"
    )
    yield f"it learns: AP50 {ap50:.2f}"


TASKS = {
    "1_op": check_op,
    "2_im2col": check_im2col,
    "3_boxes": check_boxes,
    "4_matcher": check_matcher,
    "5_attention": check_attention,
    "6_detector": check_detector,
}
