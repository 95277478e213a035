import numpy as np
import pytest

from detection.boxes import Boxes, iou
from detection.data import Record
from detection.models.cells import cell_centres
from detection.models.center import Center, assign
from detection.models.coding import iou_and_giou
from minigrad import Layer, Parameter, Variable, gradcheck, optimizers

CENTRES = cell_centres((16, 16), 8)
# Large; inside the large one; smaller than a cell; thinner than a cell; in a corner.
AWKWARD = Boxes(
    [[10, 10, 110, 100], [70, 60, 95, 85], [30.5, 110, 33, 113], [119, 5, 121, 90], [0, 0, 6, 6]], [0, 1, 2, 1, 0]
)


def center():
    return Center("abc", pretrained=False)


def test_every_object_gets_cells_near_its_centre_and_an_equal_share():
    positives = assign(AWKWARD, CENTRES)
    assert len(set(positives.cell.tolist())) == len(positives.cell)
    for box in AWKWARD.xyxy:
        own = (positives.box == box).all(axis=1)
        assert positives.share[own].sum() == pytest.approx(1)
        assert np.abs(CENTRES[positives.cell[own]] - (box[:2] + box[2:]) / 2).max() <= 40


def test_two_objects_with_one_centre_both_get_cells():
    positives = assign(Boxes([[10, 10, 110, 110], [45, 45, 75, 75]], [0, 1]), CENTRES)
    assert set(positives.label.tolist()) == {0, 1}


def test_a_core_adds_cells_to_large_objects_only_and_their_targets_fade():
    few, many = assign(AWKWARD, CENTRES), assign(AWKWARD, CENTRES, core=0.5)
    assert (few.fade == 1).all() and set(few.cell) < set(many.cell)
    added = ~np.isin(many.cell, few.cell)
    assert (many.box[added] == AWKWARD.xyxy[0]).all() and (many.fade[added] < 1).all()
    assert np.hypot(*((CENTRES[many.cell[added]] - [60, 55]) / [50, 45]).T).max() <= 0.5
    assert many.share.sum() == pytest.approx(len(AWKWARD))


def test_iou_and_giou(rng):
    a, b = (np.sort(rng.uniform(0, 50, (20, 2, 2)), axis=1).reshape(-1, 4) for _ in range(2))
    np.testing.assert_allclose(iou_and_giou(Variable(a), b)[0].data, np.diag(iou(a, b)), atol=1e-6)
    apart = iou_and_giou(Variable(np.array([[0.0, 0, 1, 1]])), np.array([[3.0, 0, 4, 1]]))[1]
    assert float(apart) == pytest.approx(-0.5, abs=1e-5)


def test_the_box_loss_has_the_right_gradient(rng):
    model = center()
    outputs = rng.standard_normal((1, model.head.W.shape[0], 16, 16))
    assert gradcheck(lambda x: model.losses(x, [AWKWARD])["box"], outputs)


@pytest.mark.parametrize("truth", [Boxes(), Boxes([0, 0, 64, 64], crowd=True)])
def test_a_batch_without_objects_has_a_finite_loss(truth):
    model = center()
    outputs = Variable(np.zeros((2, model.head.W.shape[0], 8, 8), np.float32))
    loss = sum(model.losses(outputs, [truth, truth]).values())
    loss.backward()
    assert np.isfinite(float(loss)) and loss.dtype == np.float32
    assert outputs.grad.data.any() == (len(truth) == 0)  # a crowd is not background


def test_the_least_loss_is_at_the_true_boxes():
    """Descend on the outputs themselves: whatever a network can learn, the loss and the decoding must agree on."""
    model, free = center(), Layer()
    free.outputs = Parameter(np.zeros((1, 1, 16, 16), np.float32) + model.head.b.data[:, None, None])
    optimizer = optimizers.Adam().setup(free)
    for step in range(300):
        optimizer.lr = 0.2 * optimizers.cosine_decay(step / 300)
        sum(model.losses(free.outputs, [AWKWARD]).values()).backward()
        optimizer.update()
        free.cleargrads()
    (found,) = model.select(free.outputs, 0.3)
    overlaps = iou(AWKWARD.xyxy, found.xyxy)
    assert len(found) == len(AWKWARD) and overlaps.max(axis=1).min() > 0.9
    assert found.labels[overlaps.argmax(axis=1)].tolist() == AWKWARD.labels.tolist()


@pytest.mark.parametrize(("photo", "side", "size"), [(1280, 200, 320), (1280, 64, 384), (1280, 8, 640), (416, 4, 416)])
def test_the_size_grows_for_a_small_class_but_not_beyond_the_photo(photo, side, size):
    boxes = Boxes([[0, 0, 200, 200]] * 9 + [[0, 0, side, side]], [0] * 9 + [1])
    assert Center.size_for([Record("a.jpg", (photo, photo // 2), boxes)]) == size
