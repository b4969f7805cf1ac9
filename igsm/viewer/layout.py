"""Places a dependency graph's nodes and edges with Graphviz, in pixels from the top left."""

from collections.abc import Sequence
from typing import Any

import pygraphviz

_PIXELS_AN_INCH = 72
NODE_HEIGHT = 40


def lay_out(widths: Sequence[float], edges: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """The `size` of the whole, the nodes' `centres`, and each edge's `curve` and arrow's `tip`.

    Graphviz is given no name, so none can be taken for its syntax.
    """
    graph = pygraphviz.AGraph(directed=True, nodesep=0.2, ranksep=0.42)
    graph.node_attr.update(shape="box", label="", height=NODE_HEIGHT / _PIXELS_AN_INCH)
    graph.edge_attr.update(arrowsize=0.7)
    for number, width in enumerate(widths):
        graph.add_node(number, width=width / _PIXELS_AN_INCH)
    graph.add_edges_from(edges)
    graph.layout("dot")
    *_, across, down = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.removeprefix("e,").split(","))
        return round(x, 1), round(down - y, 1)

    splines = (list(map(point, graph.get_edge(*edge).attr["pos"].split())) for edge in edges)
    return {
        "size": (across, down),
        "centres": [point(graph.get_node(number).attr["pos"]) for number in range(len(widths))],
        "edges": [{"tip": tip, "curve": curve} for tip, *curve in splines],
    }
