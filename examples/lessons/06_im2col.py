"""Lesson 6: convolution as im2col. Copy each window into a row, and one matrix product does the rest."""

import numpy as np
from lesson import Lesson, show

import minigrad.functions as F
from detection.data.scenes import draw_scene
from minigrad import Variable

lesson = Lesson(__doc__)

# One image of one channel, (N, C, H, W), and one filter, (K, C, kh, kw), which takes the left from the right.
x = np.array([[[[1.0, 2, 0, 1], [0, 1, 3, 1], [2, 1, 0, 0], [1, 0, 1, 4]]]])
W = np.array([[[[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]]])

# 1. The definition: lay the filter on each window, multiply and add.
by_loops = np.zeros((2, 2))
for row in range(2):
    for column in range(2):
        by_loops[row, column] = (x[0, 0, row : row + 3, column : column + 3] * W[0, 0]).sum()

# 2. The same as a matrix product: (4 windows, 9 pixels) @ (9 weights).
windows = F.im2col(x, kernel_size=3).data
by_product = (windows @ W.ravel()).reshape(2, 2)

# 3. The op.
image, filters = Variable(x), Variable(W)
y = F.conv2d(image, filters)
print(windows)
print(f"loops {by_loops.tolist()}\nproduct {by_product.tolist()}\nconv2d {y.data[0, 0].tolist()}")

# 4. Its gradients are those of a matrix product. col2im adds each row back where it was copied from.
gy = np.ones(4)
gW = (gy @ windows).reshape(W.shape)
gx = F.col2im(np.outer(gy, W), x.shape, kernel_size=3).data
y.sum().backward()
print("gradients agree with backward():", np.allclose(gW, filters.grad.data) and np.allclose(gx, image.grad.data))

# 5. The same filter on a picture, and a second one, turned on its side. Each gives one channel of the output.
scene, _ = draw_scene(np.random.default_rng(3), (224, 224), cars=(3, 3))
grey = np.asarray(scene.convert("L")) / 255
edges = F.conv2d(grey[None, None], np.concatenate([W, W.swapaxes(2, 3)])).data
print(f"{grey[None, None].shape} through two filters is {edges.shape}")

panels = lesson.panels(3, size=(2.5, 2.7))
show(panels[0], grey, "input", cmap="gray")
show(panels[1], edges[0, 0], "channel 0: right less left", cmap="seismic", vmin=-3, vmax=3)
show(panels[2], edges[0, 1], "channel 1: below less above", cmap="seismic", vmin=-3, vmax=3)
lesson.save()
