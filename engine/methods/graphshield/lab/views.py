"""A stored inspection as tables and as a networkx graph, at any sparsity. No model is run."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Result
from cutaway.engine.methods.graphshield.graph import Edges, Graph, Sparsity, build_graph, strongest_route

if TYPE_CHECKING:
    import networkx as nx


def node_table(graph: Graph, anchors: Sequence[str], labels: Sequence[str], first: int) -> pd.DataFrame:
    anchor, layer, token = np.indices(graph.routed.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "anchor": np.array(anchors, object)[anchor],
            "layer": layer,
            "position": token + first,
            "token": np.array(labels, object)[token + first],
            "cosine": graph.cosine.ravel(),
            "z": graph.z.ravel(),
            "reach": graph.reach[layer, token],
            "routed": graph.routed.ravel(),
        }
    )


def edge_table(edges: Edges, anchors: Sequence[str], first: int) -> pd.DataFrame:
    """Each edge runs from token `source` at `layer` to token `target` one layer up."""
    return pd.DataFrame(
        {
            "anchor": np.array(anchors, object)[edges.anchor],
            "layer": edges.layer,
            "source": edges.source + first,
            "target": edges.target + first,
            "weight": edges.weight,
            "z": edges.z.astype(np.float32),
        }
    )


@dataclass(frozen=True)
class View:
    """One anchor's graph. Positions count from the start of the template."""

    anchor: str
    nodes: pd.DataFrame
    edges: pd.DataFrame
    attention: np.ndarray
    alpha: float
    first: int

    def heaviest(self, count: int, positions: np.ndarray) -> pd.DataFrame:
        """Edges among `positions`, ranked by `share` of their layer: raw weights drift with depth."""
        share = self.edges["weight"] / self.edges.groupby("layer")["weight"].transform("sum")
        within = self.edges["source"].isin(positions) & self.edges["target"].isin(positions)
        return self.edges.assign(share=share)[within].nlargest(count, "share")

    def network(self, edges: pd.DataFrame | None = None) -> nx.DiGraph:
        """Nodes are (layer, position)."""
        import networkx as nx

        edges = self.edges if edges is None else edges
        network: nx.DiGraph = nx.DiGraph(anchor=self.anchor)
        network.add_edges_from(
            ((e.layer, e.source), (e.layer + 1, e.target), {"weight": e.weight, "z": e.z}) for e in edges.itertuples()
        )
        return network

    def routes_through(self, position: int, edges: pd.DataFrame) -> np.ndarray:
        """Which of `edges` lead into this token, or on from it by edges and residual streams."""
        import networkx as nx

        network, depth = self.network(edges), len(self.attention)
        for token in {position, *edges["target"]}:
            nx.add_path(network, [(layer, token) for layer in range(depth + 1)])
        onward = nx.descendants(network, (0, position)) | {(0, position)}
        return np.array([(e.layer, e.source) in onward or e.target == position for e in edges.itertuples()], bool)

    def strongest_route(self, layer: int, position: int) -> list[int]:
        return [self.first + t for t in strongest_route(self.attention, self.alpha, layer, position - self.first)]

    def token_shades(self) -> list[float]:
        """From 0 to 1 for every token: its total routed score against the highest but the last token's."""
        totals = self.nodes.groupby("position")["routed"].sum().to_numpy()
        return [0.0] * self.first + np.sqrt(totals / (totals[:-1].max(initial=0) or totals[-1])).clip(max=1).tolist()

    def graphml(self) -> bytes:
        import networkx as nx

        network = self.network()
        for node in self.nodes.drop(columns="anchor").to_dict("records"):
            node["token"] = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "\ufffd", node["token"])  # XML forbids them
            network.add_node((node["layer"], node["position"]), **node)
        file = io.BytesIO()
        nx.write_graphml(nx.relabel_nodes(network, lambda node: f"L{node[0]}T{node[1]}"), file)
        return file.getvalue()


def view_of(result: Result, anchor: str | None = None, **sparsity: float | None) -> View:
    """Rebuild an anchor's graph from the stored attention, with any of `alpha` and `z_threshold` changed."""
    anchors, first = result.details["anchors"], result.details["first"]
    anchor = anchor or default_anchor(anchors)
    if anchor not in anchors:
        raise CutawayError(f"This run has no anchor {anchor!r}. {suggest(anchor, anchors)}")
    fitted = Sparsity(**result.details["sparsity"])
    chosen = replace(fitted, **{name: value for name, value in sparsity.items() if value is not None})
    attention = result.arrays["attention"].astype(np.float32)
    if chosen == fitted:
        nodes, edges = (t[t["anchor"] == anchor] for t in (result.tables["nodes"], result.tables["edges"]))
    else:
        graph = build_graph(result.arrays["cosine"][[anchors.index(anchor)]], attention, chosen)
        nodes = node_table(graph, [anchor], result.tables["tokens"]["token"].tolist(), first)
        edges = edge_table(graph.edges, [anchor], first)
    return View(anchor, nodes, edges, attention, chosen.alpha, first)


def default_anchor(anchors: Sequence[str]) -> str:
    return "cannot" if "cannot" in anchors else anchors[0]  # the paper's best single anchor
