"""Draw the graph that a Variable came from, with Graphviz."""

from pathlib import Path
from typing import Any

from minigrad.core import Function, Source, Variable

VARIABLE = 'style=filled, fillcolor="#ffd591"'
FUNCTION = 'style=filled, fillcolor="#bae0ff", shape=box'
CONSTANT = "shape=plaintext, fontcolor=gray40"
# In a label, Graphviz would read these as commands or as HTML entities. A zero byte would end it.
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\0": "\\\\0"})


class GraphvizError(RuntimeError):
    """Graphviz is not installed."""


def get_dot_graph(output: Variable, verbose: bool = True) -> str:
    """The graph as text in the DOT language. Variables show their names and, if `verbose`, shapes and dtypes.

    The graph records only what leads to a gradient, so anything else that an op takes is drawn as "constant".
    """
    lines: list[str] = []
    nodes: dict[Any, str] = {}

    def node(key: Any, label: str, style: str) -> str:
        if key not in nodes:
            nodes[key] = f"n{len(nodes)}"
            lines.append(f'{nodes[key]} [label="{label.translate(ESCAPES)}", {style}]')
        return nodes[key]

    def variable(source: Source) -> str:
        origin, slot, shape, dtype = source
        x = origin._results[slot][0]() if isinstance(origin, Function) else origin  # None, if it has been freed
        name = [] if x is None or x.name is None else [str(x.name)]
        return node((origin, slot), "\n".join([*name, f"{shape} {dtype}"] if verbose else name), VARIABLE)

    for function in output.history():
        box = node(function, type(function).__name__, FUNCTION)
        for index, source in enumerate(function._sources):
            start = variable(source) if source else node((function, "constant", index), "constant", CONSTANT)
            lines.append(f"{start} -> {box}")
        for slot, (_, shape, dtype) in enumerate(function._results):
            lines.append(f"{box} -> {variable(Source(function, slot, shape, dtype))}")
    if output.creator is None:
        variable(Source.of(output))
    return "\n".join(["digraph {", *lines, "}\n"])


def plot_dot_graph(output: Variable, verbose: bool = True, to_file: str | Path = "graph.png") -> Any:
    """Write the graph as a picture, in the format that the file's suffix names. A notebook shows what is returned."""
    try:
        import graphviz
    except ImportError as error:
        raise GraphvizError("drawing a graph needs the graphviz package: run pip install graphviz") from error
    graph, path = graphviz.Source(get_dot_graph(output, verbose)), Path(to_file)
    try:
        path.write_bytes(graph.pipe(format=path.suffix[1:]))
    except graphviz.ExecutableNotFound as error:
        raise GraphvizError("drawing a graph needs Graphviz's `dot` program: see graphviz.org/download") from error
    return graph
