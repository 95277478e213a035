"""Lesson 13: a feature pyramid, the focal loss and GIoU. Each mends one fault of lesson 9's detector."""

import numpy as np
from lesson import Lesson, inside, outline, show

import minigrad.functions as F
import minigrad.layers as L
from detection.data.scenes import draw_scene
from detection.models.center import Center
from detection.models.coding import iou_and_giou
from minigrad import Model, Parameter, no_grad, optimizers, test_mode

lesson = Lesson(__doc__)
rng, side = np.random.default_rng(0), 320
known, new = (2, 1) if lesson.quick else (24, 12)
pictures, truths = zip(*[draw_scene(rng, (side, side), cars=(3, 4)) for _ in range(known + new)])
on_cars = np.float32([inside(truth, side, side // 8) for truth in truths])[:, None]  # (N, 1, 40, 40)
center = Center(["car"], pretrained=not lesson.quick)
with no_grad(), test_mode():
    maps = [level.data for level in center.backbone(center.as_batch(pictures))]  # at strides 8, 16 and 32
maps = [level / level.std() for level in maps]


# 1. The smallest pyramid: a 1×1 convolution on each map, and their sum from coarse to fine.
class Pyramid(Model):
    def __init__(self, used):
        self.used, self.laterals = used, [L.Conv2d(1, 1, rng=rng) for _ in used]

    def forward(self, maps):
        fine, middle, coarse = (lateral(x) * used for lateral, x, used in zip(self.laterals, maps, self.used))
        return fine + F.upsample(middle + F.upsample(coarse))


panels, overlap = lesson.panels(3, 3, size=(2.4, 2.6)), {}
choices = {"stride 8": (1, 0, 0), "stride 32": (0, 0, 1), "the pyramid": (1, 1, 1)}
for axes, (name, used) in zip(panels[0], choices.items()):
    model = Pyramid(used)
    optimizer = optimizers.Adam(0.01).setup(model)
    for _ in range(5 if lesson.quick else 200):  # learn which cells are in a car's box
        model.cleargrads()
        F.sigmoid_cross_entropy(model([x[:known] for x in maps]), on_cars[:known]).backward()
        optimizer.update()
    logits, wanted = model([x[known:] for x in maps]).data, on_cars[known:]
    overlap[name] = ((logits > 0) * wanted).sum() / np.maximum(logits > 0, wanted).sum()
    print(f"{name}: its cells have an IoU of {overlap[name]:.2f} with the true ones")
    show(axes, F.sigmoid(logits).data[0, 0], name, cmap="magma", vmin=0, vmax=1, extent=(0, side, side, 0))
    outline(axes, truths[known].xyxy, "cyan")


# 2. The focal loss. With a gamma of 0 it is cross-entropy.
def focal_losses(targets, chances, gamma):
    errors = abs(targets - chances).clip(max=0.999)
    return -np.log(1 - errors) * errors**gamma


# Take 27 cells on cars that get 0.3, and 1,573 others that get 0.05.
targets, chances = np.repeat([1.0, 0.0], [27, 1573]), np.repeat([0.3, 0.05], [27, 1573])
show(panels[1, 0], pictures[known], "the scene")
for axes, name, gamma in zip(panels[1, 1:], ("cross-entropy", "focal loss"), (0, 2)):
    losses = focal_losses(targets, chances, gamma)
    print(f"{name}: cars {losses[:27].sum():.1f}, background {losses[27:].sum():.1f}")

    cells = focal_losses(wanted[0, 0], F.sigmoid(logits).data[0, 0], gamma)  # the same for the pyramid's answers
    show(axes, cells, f"each cell's {name}", cmap="magma", norm="log", vmin=1e-3, vmax=3)

# 3. GIoU. Walk a box downhill, from a place where it does not touch its car.
car, reached = truths[known].xyxy[:1], {}
start = np.array([[0, 0, 40, 40]]) + np.tile(np.where(car[0, :2] + car[0, 2:] > side, 20, side - 60), 2)
for axes, (which, name) in zip(panels[2], enumerate(["IoU", "GIoU"])):
    box, trail = Parameter(start.astype(float)), []
    for step in range(500):
        trail.append(box.data[0].copy())
        box.cleargrad()
        (1 - iou_and_giou(box, car)[which]).backward()
        box.data -= (5 - step / 100) * np.sign(box.grad.data)  # by up to 5 px a side
    reached[name] = float(iou_and_giou(box, car)[0])
    print(f"downhill on 1 - {name}: the box ends with an IoU of {reached[name]:.2f}")
    show(axes, pictures[known], f"downhill on 1 − {name}")
    outline(axes, trail[:200:20], "white", width=0.6)
    outline(axes, box.data, "red")

shifts = np.arange(121)
slid = iou_and_giou(Parameter(np.array([0.0, 0, 40, 40]) + np.outer(shifts, [1, 0, 1, 0])), np.array([0.0, 0, 40, 40]))
for name, curve in zip(("IoU", "GIoU"), slid):
    panels[2, 2].plot(shifts, curve.data, label=name)
panels[2, 2].set_xlabel("shift of a 40 px box")
panels[2, 2].legend()
print(f"80 px to the side: IoU {slid[0].data[80]:.2f}, GIoU {slid[1].data[80]:.2f}")
lesson.save()
