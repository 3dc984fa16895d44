"""Reachability and cycles in a graph of states, given as a sparse matrix in compressed rows."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # SciPy is slow to import, and many runs need none of it
    from scipy.sparse import csr_array


def reachable(graph: "csr_array", marked: np.ndarray) -> np.ndarray:
    """The marked states, and all that a path leads to from them."""
    from scipy.sparse import csgraph, csr_array

    size = len(marked)
    roots = np.flatnonzero(marked).astype(np.int32)
    # One more state leads to all the marked ones, so that one search serves.
    indices = np.append(graph.indices, roots)
    indptr = np.append(graph.indptr, np.int32(graph.nnz + len(roots)))
    rooted = csr_array((np.broadcast_to(1.0, len(indices)), indices, indptr), (size + 1, size + 1))
    seen = np.zeros(size + 1, bool)
    seen[csgraph.breadth_first_order(rooted, size, return_predecessors=False)] = True
    return seen[:size]


def leading_to(graph: "csr_array", marked: np.ndarray) -> np.ndarray:
    """The marked states, and all that a path leads from to them."""
    from scipy.sparse import csc_array

    if marked.all() or not marked.any():
        return marked.astype(bool)
    backwards = csc_array((np.ones(graph.nnz, bool), graph.indices, graph.indptr), graph.shape)
    return reachable(backwards.tocsr(), marked)


def components(graph: "csr_array") -> np.ndarray:
    """For each state, the number of its strongly connected component."""
    from scipy.sparse import csgraph

    return np.asarray(csgraph.connected_components(graph, connection="strong")[1])


def has_cycle(graph: "csr_array") -> bool:
    return bool(graph.diagonal().any() or components(graph).max() + 1 < graph.shape[0])
