"""Variable, Function and backpropagation: the first file to read.

A Variable holds an array. Calling a Function on Variables computes new ones and notes where its inputs came from,
so running a program records its graph. `backward` walks that graph from the result to the inputs, by the chain rule.
"""

import heapq
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.config import Config, using_config
from minigrad.operators import Operators, plain_array
from minigrad.saved import Saved, clock, distinct, note_change, places


class Variable(Operators):
    """An array (`data`), its gradient (`grad`, a Variable too) and the Function that made it (`creator`).

    `Operators` makes `a + b` call the Function `Add`, and so on for the other operators.
    """

    def __init__(self, data: Any, name: str | None = None, requires_grad: bool = True) -> None:
        is_plain = type(data) is np.ndarray or data is None or backend.on_gpu(data)
        self._data: Any = data if is_plain else plain_array(data)
        if self._data is not None and self._data.dtype.kind not in "biuf":
            raise TypeError(f"a Variable holds an array of real numbers, not {type(data).__name__} ({self.dtype})")
        self.name = name
        self.requires_grad = requires_grad
        self.grad: Variable | None = None
        self.creator: Function | None = None
        self.slot = 0  # which of the creator's outputs this is

    @property
    def data(self) -> Any:
        return self._data

    @data.setter
    def data(self, array: Any) -> None:
        if array is not None and array is self._data:  # `x.data -= step` has written in place
            note_change(array)
        self._data = array

    def cleargrad(self) -> None:
        self.grad = None

    def backward(self, retain_grad: bool = False, create_graph: bool = False, retain_graph: bool = False) -> None:
        """Add the derivative of this Variable to the `grad` of each Variable that the user made and it depends on.

        It starts from `self.grad`, or from ones. `retain_grad` fills in the `grad` of intermediate results too.
        `create_graph` records the backward pass, so that a gradient can be differentiated again. Arrays that the
        graph kept are freed on the way, unless `retain_graph` or `create_graph` is set.
        """
        if not self.requires_grad:
            raise RuntimeError("nothing to differentiate: this was computed under no_grad(), or from constants only")
        seed, self.grad = self.grad, None
        if seed is None:  # ∂y/∂y = 1
            seed = Variable(backend.array_module(self.data).ones_like(self.data), requires_grad=create_graph)
        unwatched = using_config("watch", None) if Config.watch else nullcontext()  # debugging has its own hook here
        with using_config("enable_backprop", create_graph), unwatched:
            BackwardPass(retain_grad, retain_graph or create_graph).run(Source.of(self), as_variable(seed))

    def history(self) -> list[Function]:
        """Each Function that led to this Variable, in the order of their calls."""
        found: set[Function] = set()
        waiting: list[Any] = [self.creator]
        while waiting:
            if isinstance(origin := waiting.pop(), Function) and origin not in found:
                found.add(origin)
                waiting += [source.origin for source in origin._sources if source]
        return sorted(found, key=lambda function: function._time)

    def unchain(self) -> None:
        """Forget the creator, so that the gradient of whatever is computed from this Variable later on stops here."""
        self.creator, self.slot = None, 0

    def unchain_backward(self) -> None:
        """Unchain this Variable and all that led to it, such as a recurrent layer's state."""
        for function in self.history():
            for reference, _, _ in function._results:
                if (y := reference()) is not None:
                    y.unchain()


type Operand = Variable | np.ndarray | float


def as_variable(value: Any) -> Variable:
    """A Variable as it is; an array or a number as a constant, which is never differentiated."""
    return value if isinstance(value, Variable) else Variable(value, requires_grad=False)


class Source(NamedTuple):
    """Where an input came from, and so where its gradient goes. It holds no intermediate array, which can be freed."""

    origin: Function | Variable  # the Function that made the input, or the input itself if the user did
    slot: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @staticmethod
    def of(x: Variable) -> Source:
        return Source(x.creator or x, x.slot, x._data.shape, x._data.dtype)


class Function:
    """One step of a computation. A subclass writes two methods, and an instance is called once.

    `forward` maps arrays to an array, or to a tuple of them. `backward` maps the gradient of each output to the
    gradient of each input, or None. It works on Variables, and may read `self.inputs` and `self.outputs[i]()`.
    For y = x², `forward` gives `x * x`. Given gy = ∂loss/∂y, `backward` gives ∂loss/∂x = `2 * x * gy`: the chain rule.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    # The engine's own attributes start with an underscore, to leave names such as `time` free for a subclass.
    _sources: Sequence[Source | None] = ()  # of each input whose gradient is wanted
    _results: Sequence[tuple[weakref.ref, tuple[int, ...], np.dtype]] = ()  # each output, with its shape and dtype
    _to_save: Sequence[Any] | None = None

    def __call__(self, *values: Any) -> Any:
        if self._results:
            raise RuntimeError(f"this {type(self).__name__} is in a graph already: make a new one for each call")
        inputs, arrays = [], []
        for value in values:
            inputs.append(x := value if isinstance(value, Variable) else Variable(value, requires_grad=False))
            arrays.append(x._data)
        if recording := Config.enable_backprop:
            self._sources = [Source.of(x) if x.requires_grad else None for x in inputs]
            arrays = distinct(arrays)  # so that in `x * x` each factor can be saved, or not, on its own
        result = self.forward(*arrays)
        several = isinstance(result, tuple)
        outputs = [Variable(y, None, False) for y in result] if several else [Variable(result, None, False)]
        if Config.watch:  # a hook for debugging and export, which is usually None
            Config.watch(self, inputs, outputs)
        if recording and any(self._sources):  # constants give a constant
            self._record(inputs, outputs, [*arrays, *result] if several else [*arrays, result])
        return outputs if len(outputs) > 1 else outputs[0]

    def _record(self, inputs: list[Variable], outputs: list[Variable], arrays: list[Array]) -> None:
        """Enter this call in the graph. `arrays` are those that `forward` took and gave."""
        self._time = next(clock)  # later calls have their turn earlier in `backward`
        self._places = places(self._to_save, arrays)  # of the arrays to keep, counting the inputs and then the outputs
        variables, self._to_save = inputs + outputs, None
        self._saved: Any = {at: Saved(variables[at], at < len(inputs)) for at in self._places if at is not None}
        # Outputs point to their creator, so it points back weakly: without a cycle, a graph is freed at once.
        self._results = [(weakref.ref(y), y._data.shape, y._data.dtype) for y in outputs]
        for slot, y in enumerate(outputs):
            y.creator, y.slot, y.requires_grad = self, slot, True

    def wants(self, index: int) -> bool:
        """Whether anything needs the gradient of this input."""
        return index < len(self._sources) and self._sources[index] is not None

    def save_for_backward(self, *arrays: Array | None) -> None:
        """Keep only these of `forward`'s inputs and outputs, so that the rest can be freed. By default all are kept."""
        self._to_save = arrays

    @property
    def saved_variables(self) -> list[Any]:
        """What `save_for_backward` was given, as Variables in their places in the graph. None stays None."""
        return [self._variable_at(place) for place in self._places]

    @property
    def inputs(self) -> list[Any]:
        return [self._variable_at(place) for place in range(len(self._sources))]

    def output(self, slot: int = 0) -> Variable:
        return self._variable_at(len(self._sources) + slot)

    @property
    def outputs(self) -> list[Callable[[], Variable]]:
        return [partial(Function.output, self, slot) for slot in range(len(self._results))]

    def _variable_at(self, place: Any) -> Any:
        if not self._saved or (saved := self._saved.get(place)) is None:
            return None
        saved.check(self, self._time)  # that nobody has changed it
        if saved.variable is not None:
            return saved.variable
        y = Variable(saved.array)  # an output is made anew, since to hold it would make a cycle
        y.creator, y.slot = self, place - len(self._sources)
        return y


class BackwardPass:
    """One walk over a graph, latest Function first. By its turn, all users of a Function's outputs have had theirs."""

    def __init__(self, retain_grad: bool, retain_graph: bool) -> None:
        self.retain_grad, self.retain_graph, self.watch = retain_grad, retain_graph, Config.watch_backward
        self.queue: list[tuple[int, Function]] = []
        self.gradients: dict[Function, list[Any]] = {}  # of each waiting Function's outputs, summed so far
        self.handed_out: set[int] = set()

    def run(self, source: Source, seed: Variable) -> None:
        self.handed_out.add(backend.memory_id(seed.data))  # it may be the caller's
        self.send(source, seed)
        while self.queue:
            self.step(heapq.heappop(self.queue)[1])

    def step(self, function: Function) -> None:
        if function._saved is None:
            raise RuntimeError("an earlier backward() freed this graph: give that one retain_graph=True")
        gys = self.output_gradients(function)
        gxs = function.backward(*gys)
        gxs = gxs if isinstance(gxs, tuple | list) else [gxs]
        if any(function._sources[len(gxs) :]):
            name = type(function).__name__
            raise RuntimeError(f"{name}.backward gave {len(gxs)} gradient(s) for {len(function._sources)} inputs")
        if not self.retain_graph:
            function._saved = None
        for source, gx in zip(function._sources, gxs):
            if source is not None and gx is not None:
                total = self.send(source, as_variable(gx))
                if self.watch:
                    self.watch(function, gys, [total])

    def output_gradients(self, function: Function) -> list[Variable]:
        gys = self.gradients.pop(function)
        for slot, (reference, shape, dtype) in enumerate(function._results):
            if gys[slot] is None:  # an output that nothing used
                xp = backend.array_module(*[gy.data for gy in gys if gy is not None])
                gys[slot] = as_variable(xp.zeros(shape, dtype))
            if self.retain_grad and (y := reference()) is not None:
                y.grad = self.unshared(gys[slot])
        return gys

    def send(self, source: Source, gradient: Variable) -> Variable:
        """Add a gradient to its source's total, and return that. Summing to the source's shape undoes broadcasting."""
        if gradient._data.shape != source.shape:
            gradient = gradient.sum_to(source.shape)
        dtype = source.dtype if source.dtype.kind == "f" else np.float64  # in integers, a gradient could wrap around
        if gradient._data.dtype != dtype:
            gradient = gradient.astype(dtype)
        origin = source.origin
        if isinstance(origin, Variable):
            origin.grad = self.unshared(gradient) if origin.grad is None else origin.grad + gradient
            return origin.grad
        if origin not in self.gradients:
            self.gradients[origin] = [None] * len(origin._results)
            heapq.heappush(self.queue, (-origin._time, origin))
        totals, slot = self.gradients[origin], source.slot
        totals[slot] = gradient if totals[slot] is None else totals[slot] + gradient
        return totals[slot]

    def unshared(self, gradient: Variable) -> Variable:
        """A gradient that is safe to change in place. `a + b` sends one array both ways; `sum` repeats one number."""
        memory = backend.memory_id(gradient._data)
        if memory in self.handed_out or not backend.is_writable(gradient._data):
            return gradient.astype(gradient.dtype)  # a copy
        self.handed_out.add(memory)
        return gradient
