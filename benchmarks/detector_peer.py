"""PyTorch twins of the networks in `detector_steps`. Each takes that step's `x`, and gives its list of outputs."""

import numpy as np
import torch
import torch.nn.functional as T
import transformer_peer
from torch_peer import Peer, neck, rectified


def cells(maps, values):
    return maps.permute(0, 2, 3, 1).reshape(len(maps), -1, values)


def ssd(net, x):
    maps = net.backbone(x)
    for extra in net.extras:
        maps.append(rectified([extra.narrow, extra.conv], maps[-1]))
    return [torch.cat([cells(head(x), 5 + len(net.classes)) for head, x in zip(net.heads, maps)], 1)]


def yolov1(net, x):
    x = net.backbone(x)[-1]
    for block in net.blocks:
        x = T.leaky_relu_(block.norm(block.conv(x)), 0.1)
    return [transformer_peer.dense(net.head, x.permute(0, 2, 3, 1))]


def roi_pooling(maps, regions, stride):
    """The winners' places first, so that the gradient is one scatter and not a whole map for each region."""
    (_, channels, height, width), places = maps.shape, []
    with torch.no_grad():
        for picture, *corners in regions.tolist():
            x0, y0, x1, y1 = (int(np.floor(corner / stride + 0.5)) for corner in corners)
            part = maps[int(picture), :, y0:y1, x0:x1]
            inside = T.adaptive_max_pool2d(part, 7, return_indices=True)[1]
            corner = (int(picture) * height + y0) * width + x0
            places.append(inside + inside // part.shape[2] * (width - part.shape[2]) + corner)
    flat = torch.stack(places) * channels + torch.arange(channels)[:, None, None]
    return maps.permute(0, 2, 3, 1).take(flat)


def faster_rcnn(net, x, regions):
    maps = neck(net.neck, net.backbone(x))
    hidden, pooled = net.rpn.hidden(maps).relu_(), roi_pooling(maps, regions, net.stride)
    rpn = torch.cat([cells(net.rpn.offsets(hidden), 4), cells(net.rpn.scores(hidden), 2)], 2)
    return [net.head.last(rectified([net.head.fc6, net.head.fc7], pooled.flatten(1))), rpn]


def dino_head(net, deep, fine):
    deep, fine = (x * torch.ones(*x.shape[:2], 1, 1) for x in (deep, fine))
    x = T.interpolate(net.narrow(rectified(net.deep[1:], net.deep[0](deep))), scale_factor=2) + net.fine[0](fine)
    return [net.head(rectified(net.fine[1:], x))]


NETWORKS = {
    "SSD": ssd,
    "YOLOv1": yolov1,
    "FasterRCNN": faster_rcnn,
    "Dino": dino_head,
    "DETR": transformer_peer.decode,
}


class Borrower(Peer):
    """The twin of a `detector_steps.Step`. Where its memory is measured it has no loss, and takes ones as gradients."""

    def __init__(self, step, **options):
        super().__init__(step, **options)
        self.loss = step.lend_loss

    def __getstate__(self):
        return vars(self) | {"loss": None}

    def backpropagate(self):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            outputs = [y.float() for y in NETWORKS[self.model.kind](self.model, *self.x)]
        arrays = [y.detach().numpy() for y in outputs]
        loss, gradients = self.loss(arrays) if self.loss else (0, map(np.ones_like, arrays))
        torch.autograd.backward(outputs, list(map(torch.from_numpy, gradients)))
        return loss
