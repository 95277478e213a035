import numpy as np
import pytest

from detection.boxes import Boxes, cxcywh_to_xyxy
from detection.data import Record
from detection.models.grid import Grid, decode, encode
from minigrad import Variable, gradcheck

EXAMPLE = Boxes(cxcywh_to_xyxy(np.array([[42.7033, 65.0776, 84.0086, 39.7365], [130.8046, 45.4121, 82.2853, 41.7638]])))


def grid(classes=("car",)):
    return Grid(classes, pretrained=False)


def test_the_worked_example_lands_in_its_cells_and_decodes_to_itself():
    target = encode(EXAMPLE)
    assert target.shape == (5, 7, 7) and np.argwhere(target.any(axis=0)).tolist() == [[1, 4], [2, 1]]
    expected = [1, 42.7033 / 32 - 1, 65.0776 / 32 - 2, (84.0086 / 224) ** 0.5, (39.7365 / 224) ** 0.5]
    np.testing.assert_allclose(target[:, 2, 1], expected, rtol=1e-6)
    boxes, scores = decode(target[None])
    np.testing.assert_allclose(boxes.data[scores.data[..., 0] == 1], EXAMPLE.xyxy[::-1], atol=1e-4)


def test_a_centre_on_the_far_edge_belongs_to_the_last_cell():
    assert encode(Boxes([214, 220, 234, 228]))[:3, 6, 6].tolist() == [1, 1, 1]


@pytest.mark.parametrize("pair", [[[30, 30, 60, 60], [40, 40, 50, 50]], [[30, 40, 60, 50], [40, 30, 50, 60]]])
def test_a_shared_cell_has_one_winner_in_any_order_and_is_reported(pair):
    assert np.array_equal(encode(Boxes(pair)), encode(Boxes(pair[::-1])))
    assert "1 of 2 objects (50.0%)" in grid().warnings([Record("a.jpg", (224, 224), Boxes(pair))])[0]


def test_the_loss_of_a_map_of_halves():
    terms = grid().losses(Variable(np.zeros((2, 5, 7, 7), np.float32)), [EXAMPLE, Boxes()])
    target = encode(EXAMPLE)
    assert float(terms["objectness"]) == pytest.approx(0.1 * 33.9642, abs=1e-5)
    assert float(terms["box"]) == pytest.approx(((target[1:, target[0] == 1] - 0.5) ** 2).sum() / 2)


def test_a_difficult_object_is_neither_taught_nor_background():
    logits = Variable(np.zeros((1, 5, 7, 7)))
    sum(grid().losses(logits, [Boxes([0, 0, 60, 30], difficult=True)]).values()).backward()
    assert np.argwhere(logits.grad.data[0, 0] == 0).tolist() == [[0, 0], [0, 1]] and not logits.grad.data[0, 1:].any()


def test_several_classes(rng):
    truth, model = EXAMPLE.replace(labels=[2, 0]), grid("abc")
    assert np.argwhere(decode(encode(truth, n_classes=3)[None])[1].data[0]).tolist() == [[11, 0], [15, 2]]
    assert gradcheck(lambda x: sum(model.losses(x, [truth]).values()), rng.standard_normal((1, 8, 7, 7)))


def test_the_network_has_the_stated_shape():
    model = grid()
    assert model(np.zeros((1, 3, 224, 224), np.float32)).shape == (1, 5, 7, 7)
    assert sum(param.size for param in model.params()) == 14_714_688 + (9 * 512 + 1) * (512 + 5)
