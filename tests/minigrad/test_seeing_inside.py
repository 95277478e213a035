"""Graph pictures, the table of layers, the search for NaNs, and gradcheck's message."""

import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Function, GradientError, NaNError, Variable, detect_nans, gradcheck, no_grad, summary
from minigrad.graph import GraphvizError, get_dot_graph, plot_dot_graph
from minigrad.models import MLP, Sequential

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


@pytest.fixture
def graphviz(missing):
    if not shutil.which("dot"):
        missing("Graphviz's dot program is not installed")
    return pytest.importorskip("graphviz")


def edges(dot):
    labels = dict(re.findall(r'(n\d+) \[label="(.*?)",', dot))
    return sorted((labels[start], labels[end]) for start, end in re.findall(r"(n\d+) -> (n\d+)", dot))


def test_the_graph_has_each_step_once_before_and_after_backward():
    x = Variable(np.ones(2), "x")
    square = x * x
    y = F.exp(square + 1) - square
    square.name, y.name = "square", "y"
    expected = [("x", "Mul"), ("x", "Mul"), ("Mul", "square"), ("square", "Add"), ("constant", "Add"), ("Add", "")]
    expected += [("", "Exp"), ("Exp", ""), ("", "Sub"), ("square", "Sub"), ("Sub", "y")]
    assert edges(get_dot_graph(y, verbose=False)) == sorted(expected)
    y.backward()
    assert edges(get_dot_graph(y, verbose=False)) == sorted(expected)
    assert ("Sub", r"y\n(2,) float64") in edges(get_dot_graph(y))


def test_any_variable_has_a_graph():
    class Halves(Function):
        def forward(self, x):
            return x[:1], x[1:]

    y = x = Variable(np.ones(3), "x")
    assert "x\\n(3,)" in get_dot_graph(x) and "(3,)" in get_dot_graph(F.exp(np.ones(3)))
    assert [end for _, end in edges(get_dot_graph(Halves()(x)[1]))] == ["(1,) float64", "(2,) float64", "Halves"]
    for _ in range(2000):  # too deep for recursion, with 2²⁰⁰⁰ paths
        y = y * y
    assert get_dot_graph(y).count('"Mul"') == 2000


@pytest.mark.parametrize("name", ['say "hi"', "C:\\N\\", "<b>x</b>", "&lt; & &#65;", '"] a -> b [label="', "重み{a|b}"])
def test_names_stay_text(graphviz, tmp_path, name):
    plot_dot_graph(-Variable(np.ones(1), name), verbose=False, to_file=tmp_path / "my graph; 1.svg")
    texts = ElementTree.parse(tmp_path / "my graph; 1.svg").iterfind(".//{*}text")
    assert sorted(text.text for text in texts) == sorted([name, "Neg"])


def test_a_model_draws_itself(graphviz, tmp_path):
    shown = MLP((4, 2)).plot(np.ones((5, 3)), to_file=tmp_path / "model.png")
    assert [path.name for path in tmp_path.iterdir()] == ["model.png"]
    assert min(Image.open(tmp_path / "model.png").size) > 200
    assert "(3, 4) float32" in shown._repr_mimebundle_()["image/svg+xml"]


def test_what_is_missing_for_a_picture_is_named(tmp_path, monkeypatch):
    pytest.importorskip("graphviz")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GraphvizError, match="`dot` program"):
        plot_dot_graph(Variable(1.0), to_file=tmp_path / "graph.png")
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(GraphvizError, match="pip install"):
        plot_dot_graph(Variable(1.0), to_file=tmp_path / "graph.png")
    assert not list(tmp_path.iterdir())


def test_the_summary_gives_shapes_and_counts_and_leaves_the_statistics_alone():
    model = Sequential(L.Conv2d(8, 3, 2, 1), L.BatchNorm(), F.flatten, MLP((10,)))
    model.spare = L.Linear(2, in_size=1)
    rows = [re.split(r"\s\s+", line) for line in summary(model, np.ones((2, 3, 8, 8))).splitlines()]
    assert rows == [
        ["Layer", "Type", "Output", "Parameters"],
        ["(all)", "Sequential", "(2, 10)", "1,534"],
        ["layers/0", "Conv2d", "(2, 8, 4, 4)", str(8 * 27 + 8)],
        ["layers/1", "BatchNorm", "(2, 8, 4, 4)", "16"],
        ["layers/3", "MLP", "(2, 10)", "1,290"],
        ["layers/3/l0", "Linear", "(2, 10)", "1,290"],
        ["spare", "Linear", "-", "4"],
    ]
    assert model.layers[1].avg_mean.data is None


def test_the_summary_leaves_no_trace_even_if_the_call_fails():
    model, own = Sequential(L.Linear(2, in_size=3), L.Layer()), lambda x: (x, [x.T])
    model.layers[1].forward = own
    assert "[(1, 2), [(2, 1)]]" in summary(model, np.ones((1, 3)))
    with pytest.raises(ValueError, match="multiply"):
        summary(model, np.ones((1, 4)))
    assert [vars(layer).get("forward") for layer in model.sublayers()] == [None, None, own]


class Root(Function):
    def forward(self, x):
        return x**0.5

    def backward(self, gy):
        return gy / (2 * self.outputs[0]())


@pytest.mark.parametrize(("f", "name"), [(F.log, "Log"), (lambda x: Root()(x), "Root")])
def test_the_op_that_makes_a_nan_is_named(f, name, move):
    x = Variable(move(np.array([-1.0, 4.0])), "x")
    with (
        pytest.raises(NaNError, match=rf"^{name}.forward made a NaN.* x \(2,\) from -1 to 4"),
        detect_nans(),
        no_grad(),
    ):
        F.exp(f(x))
    assert np.isnan(float(f(x).sum()))  # the mode has ended


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(("f", "name"), [(F.sqrt, "Pow"), (lambda x: Root()(x), "Root")])
def test_the_op_whose_gradient_makes_a_nan_is_named_and_not_one_that_it_calls(f, name, create_graph, move):
    with detect_nans():
        y = f(Variable(move(np.zeros(2))) + 0) * 0  # the root's gradient is 0 · ∞
        with pytest.raises(NaNError, match=f"^{name}.backward made a NaN"):
            y.backward(create_graph=create_graph)


def test_a_nan_from_adding_up_gradients_is_found():
    x = Variable(np.zeros(1))
    with pytest.raises(NaNError, match="^Pow.backward made"), detect_nans():
        (F.sqrt(x) - F.sqrt(x)).backward()  # ∞ - ∞


def test_a_nan_in_the_data_is_not_blamed_on_the_op():
    with pytest.raises(NaNError, match=r"^Mul.forward was given a NaN.* from 1 to 1 with 1 NaN"), detect_nans():
        Variable(np.array([1, np.nan])) * 2


def test_watching_for_nans_changes_no_result(rng):
    model, x = Sequential(L.Conv2d(4, 3), L.BatchNorm(), F.tanh, F.flatten, L.Linear(3)), rng.random((2, 3, 5, 5))

    def gradients():
        model.cleargrads()
        (F.softmax_cross_entropy(model(x), np.array([0, 2])) * 2).backward()
        return [param.grad.data.tolist() for param in model.params() if param.grad is not None]

    expected = gradients()
    with detect_nans():
        assert gradients() == expected


@pytest.mark.parametrize("wrong", [2.0, np.nan])
@pytest.mark.parametrize("element", [(0, 0), (17, 3), (30, 6)])
def test_gradcheck_names_the_input_the_element_and_both_values(element, wrong, rng, move):
    factors = np.ones((31, 7))
    factors[element] = wrong

    class Product(Function):
        def forward(self, a, b):
            return a * b

        def backward(self, gy):
            return gy * self.inputs[1], gy * self.inputs[0] * move(factors)

    a, b = move(1 + rng.random(factors.shape)), Variable(move(rng.random(factors.shape)), "b")
    with pytest.raises(GradientError, match=re.escape(f"order 1 for input 1 (b), at element {element}:")) as caught:
        gradcheck(lambda a, b: Product()(a, b), a, b)
    values = [float(value) for value in re.search(r"gives (\S+), .* is (\S+)$", str(caught.value)).groups()]
    assert values == pytest.approx([wrong * float(a[element]), float(a[element])], rel=1e-5, nan_ok=True)


def test_gradcheck_finds_a_backward_that_forgets_its_argument():
    class Square(Function):
        def forward(self, x):
            return x**2

        def backward(self, gy):
            return 2 * self.inputs[0]

    with pytest.raises(GradientError, match=r"element \(\): backward gives 6, .* weighted at random"):
        gradcheck(lambda x: Square()(x), np.array(3.0))
