"""Programs as a reader of the book writes them, for DeZero. Each gives numbers that it computed on the way."""

import dezero.functions as F
import dezero.layers as L
import numpy as np
from dezero import DataLoader, Dataset, Function, Model, SeqDataLoader, Variable, no_grad, optimizers, test_mode
from dezero.models import MLP, VGG16, Sequential


def newtons_method():
    x, path = Variable(np.array(2.0)), []
    for _ in range(6):
        y = x**4 - 2 * x**2
        x.cleargrad()
        y.backward(create_graph=True)
        gx = x.grad
        x.cleargrad()
        gx.backward()
        x.data -= gx.data / x.grad.data
        path.append(float(x.data))
    return path


class Sinh(Function):
    def forward(self, x):
        return np.sinh(x)

    def backward(self, gy):
        (x,) = self.inputs
        return gy * (F.exp(x) + F.exp(-x)) / 2


def higher_derivatives():
    x, derivatives = Variable(np.linspace(-2, 2, 9)), []
    y = F.sin(x) * F.tanh(x) + Sinh()(F.cos(x))
    for _ in range(4):
        x.cleargrad()
        y.backward(create_graph=True)
        y = x.grad
        derivatives.append(y.data)
    return derivatives


class Spiral(Dataset):
    def prepare(self):
        self.label = np.arange(90) % 3
        radius = np.random.rand(90)
        angle = 2.1 * self.label + 3 * radius
        self.data = np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1)


def spiral(optimizer_name="MomentumSGD"):
    loader = DataLoader(Spiral(transform=lambda x: (3 * x).astype(np.float32)), batch_size=30)
    model, log = MLP((16, 16, 3), activation=F.tanh), []
    optimizer = getattr(optimizers, optimizer_name)().setup(model)
    optimizer.add_hook(optimizers.WeightDecay(1e-3))
    for _ in range(40):
        for x, t in loader:
            loss = F.softmax_cross_entropy(model(x), t)
            model.cleargrads()
            loss.backward()
            optimizer.update()
        with no_grad():
            x, t = loader.next()
            loader.reset()
            log.append([float(loss.data), float(F.accuracy(model(x), t).data)])
    return log


class SineWave(Dataset):
    def prepare(self):
        wave = np.sin(np.linspace(0, 12, 63, dtype=np.float32))[:, None]
        self.data, self.label = wave[:-1], wave[1:]


class Forecaster(Model):
    def __init__(self, layer_name):
        super().__init__()
        self.rnn = getattr(L, layer_name)(8)
        self.fc = L.Linear(1)

    def forward(self, x):
        return self.fc(self.rnn(x))


def sine_wave(layer_name="LSTM"):
    loader, model, log = SeqDataLoader(SineWave(), batch_size=4), Forecaster(layer_name), []
    optimizer = optimizers.Adam(0.02).setup(model)
    for _ in range(4):
        model.rnn.reset_state()
        loss, count = 0, 0
        for x, t in loader:
            loss += F.mean_squared_error(model(x), t)
            count += 1
            if count % 5 == 0 or count == loader.max_iter:
                model.cleargrads()
                loss.backward()
                loss.unchain_backward()
                optimizer.update()
        log.append(float(loss.data) / count)
    return log


def autoencoder():
    """Of little pictures whose pixels are IDs."""
    ids, log = np.random.randint(0, 5, (2, 6, 6)), []
    model = Sequential(
        L.EmbedID(5, 3),
        lambda x: x.transpose(0, 3, 1, 2),
        L.Conv2d(4, kernel_size=4, stride=2, pad=1),
        L.BatchNorm(),
        F.leaky_relu,
        F.dropout,
        L.Deconv2d(1, kernel_size=4, stride=2, pad=1),
    )
    optimizer = optimizers.SGD(0.002).setup(model)
    for _ in range(5):
        loss = F.mean_squared_error(model(ids), F.expand_dims(ids / 5, 1))
        model.cleargrads()
        loss.backward()
        optimizer.update()
        log.append(float(loss.data))
    with test_mode():
        return [*log, *model(ids).data.ravel()]


def convolution_by_hand():
    x, W = Variable(np.random.randn(2, 3, 6, 5)), Variable(np.random.randn(3 * 3 * 2, 4))
    rows = F.im2col(x, (3, 2), stride=(2, 1), pad=1)
    y = F.matmul(rows, W)
    (y * y).backward()
    windows = F.im2col(x, 2, to_matrix=False)
    sums = F.col2im(rows, x.shape, (3, 2), (2, 1), 1), F.col2im(windows, x.shape, 2, to_matrix=False)
    return np.concatenate([part.data.ravel() for part in (y, x.grad, W.grad, windows, *sums)])


class Squares(Dataset):
    """Pictures of 2×2 cells, each with one bright square, and the cells' targets."""

    def prepare(self):
        self.data = 0.1 * np.random.randn(4, 3, 64, 64).astype(np.float32)
        self.label = np.zeros((4, 5, 2, 2), np.float32)
        for image, target in zip(self.data, self.label):
            (x, y), half = np.random.randint(12, 52, 2), np.random.randint(6, 12)
            image[:, y - half : y + half, x - half : x + half] += 2
            target[:, y // 32, x // 32] = 1, x % 32 / 32, y % 32 / 32, np.sqrt(half / 32), np.sqrt(half / 32)


class GridDetector(VGG16):
    def __init__(self, pretrained):
        super().__init__(pretrained=pretrained)
        self.conv6 = L.Conv2d(512, kernel_size=3, stride=1, pad=1)
        self.conv7 = L.Conv2d(5, kernel_size=3, stride=1, pad=1)

    def forward(self, x):
        for stage, depth in enumerate([2, 2, 3, 3, 3], 1):
            for number in range(1, depth + 1):
                x = F.relu(getattr(self, f"conv{stage}_{number}")(x))
            x = F.pooling(x, 2, 2)
        return F.sigmoid(self.conv7(F.relu(self.conv6(x))))


def grid_detector(epochs=1, pretrained=False):
    loader, model, log = DataLoader(Squares(), batch_size=2), GridDetector(pretrained), []
    optimizer = optimizers.AdaGrad(lr=1e-4).setup(model)
    for _ in range(epochs):
        for x, t in loader:
            y = model(x)
            objectness = F.binary_cross_entropy(y[:, 0], t[:, 0])
            loss = 0.1 * objectness + F.mean_squared_error(y[:, 1:] * t[:, :1], t[:, 1:])
            model.cleargrads()
            loss.backward()
            optimizer.update()
            log.append(float(loss.data))
    return log
