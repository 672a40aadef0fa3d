"""PageRank, breadth-first search, shortest paths and triangles, on an undirected graph."""

import numpy as np
import scipy.sparse
from harness import Job, main
from scipy.sparse import csgraph

import sparsum as ss

DAMPING, STEPS = 0.85, 20
LARGE = 0.1  # The share of the nodes in a large frontier.


def pagerank(A):
    """The same code runs on a SciPy array."""
    n, degree = A.shape[0], A.sum(axis=1)
    share, rank = DAMPING / np.maximum(degree, 1), 1 / n
    for _ in range(STEPS):
        passed = A @ (rank * share)
        rank = passed + (1 - passed.sum()) / n
    return rank


@ss.jit
def push(A, frontier, levels):
    return ((frontier @ A.pattern()) & np.isinf(levels)).prune()


@ss.jit
def pull(A, frontier, levels):
    unseen = ss.asarray(np.isinf(levels), format="csf")
    return np.einsum("i,ij,j->i", unseen, A.pattern(), frontier).prune()


def bfs(A, source):
    """A small frontier follows its edges. For a large one, each unseen node looks at its own."""
    levels, depth = np.full(A.shape[0], np.inf), 0
    frontier = ss.from_coords([[source]], [True], levels.shape)
    while frontier.nnz:
        levels[ss.nonzero(frontier)] = depth
        is_large = frontier.nnz > LARGE * len(levels)
        frontier = pull(A, levels == depth, levels) if is_large else push(A, frontier, levels)
        depth += 1
    return levels


@ss.jit
def relax(A, changed, distances):
    reached = (changed[:, None] + A.with_fill(np.inf)).min(axis=0)
    return np.where(reached < distances, reached, np.inf), np.minimum(distances, reached)


def shortest_paths(A, source):
    """Bellman and Ford's method, from only the nodes whose distance has just changed."""
    changed = ss.from_coords([[source]], [0.0], A.shape[:1], fill_value=np.inf)
    distances = changed.to_numpy()
    while changed.nnz:
        better, distances = relax(A, changed, distances)
        changed = ss.asarray(better, format="csf", fill_value=np.inf)
    return distances


@ss.jit
def triangles(A):
    L = np.tril(A.pattern()).astype(np.int64)
    return (L * (L @ L.T)).sum()


# The baselines


def triangles_in_scipy(A):
    def run():
        L = scipy.sparse.tril(A.astype(bool), format="csr").astype(np.int64)
        return (L * (L @ L)).sum()

    return run


def bfs_in_scipy(A, source):
    def run():
        order, parents = csgraph.breadth_first_order(A, source)
        levels, parents, end = np.full(len(parents), np.inf), parents[order], 1
        levels[source], place = 0, np.empty(len(levels), int)
        place[order] = np.arange(len(order))
        parent_places = place[parents[1:]]  # These ascend, so each level is one run of the order.
        while end < len(order):
            start, end = end, 1 + np.searchsorted(parent_places, end)
            levels[order[start:end]] = levels[parents[start]] + 1
        return levels

    return run


def dijkstra(A, source):
    return lambda: csgraph.dijkstra(A, indices=source)


def in_graphblas(function):
    def prepare(A, *others):
        import graphblas as gb

        matrix = gb.io.from_scipy_sparse(A)
        return lambda: function(gb, matrix, *others)

    return prepare


def pagerank_in_graphblas(gb, A):
    share = (DAMPING / A.reduce_rowwise()).new()
    rank = gb.Vector.from_scalar(1 / A.nrows, A.nrows)
    for _ in range(STEPS):
        passed = (A @ (rank * share)).new()
        rank[:] = (1 - passed.reduce().new().value) / A.nrows
        rank(gb.binary.plus) << passed
    return rank.to_dense()


def bfs_in_graphblas(gb, A, source):
    levels, depth = gb.Vector(float, A.nrows), 0
    frontier = gb.Vector.from_coo([source], True, size=A.nrows)
    while frontier.nvals:
        levels(frontier.S)[:] = depth
        reached = A @ frontier if frontier.nvals > LARGE * A.nrows else frontier @ A
        frontier(~levels.S, replace=True) << gb.semiring.any_pair[bool](reached)
        depth += 1
    return levels.to_dense(np.inf)


def shortest_paths_in_graphblas(gb, A, source):
    changed = gb.Vector.from_coo([source], 0.0, size=A.nrows)
    distances = gb.Vector.from_dense(changed.to_dense(np.inf))
    while changed.nvals:
        reached = gb.semiring.min_plus(changed @ A).new()
        changed(gb.binary.lt(reached & distances).new().V, replace=True) << reached
        distances(gb.binary.min) << changed
    return distances.to_dense()


def triangles_in_graphblas(gb, A):
    L = gb.select.tril(A).new()
    wedges = gb.semiring.plus_pair[int](L @ L.T).new(mask=L.S)
    return wedges.reduce_scalar(allow_empty=False).new().value


def graph(file, scale):
    """Positive weights and no loops. Generated degrees follow a power law."""
    if file:
        A = abs(ss.load(file).to_scipy()).astype(float)
        A.resize(max(A.shape), max(A.shape))  # A list of edges need not mention the last nodes.
    else:
        rng, n = np.random.default_rng(0), int(200_000 * scale)
        ends = rng.permutation(n).astype(np.int32)[(n * rng.random((2, 10 * n)) ** 2).astype(int)]
        A = scipy.sparse.coo_array((rng.uniform(1, 10, 10 * n), tuple(ends)), (n, n))
    upper = scipy.sparse.triu(A + A.T, 1)
    return ((upper + upper.T).tocsr(),)


def links(file, scale):
    return (graph(file, scale)[0].sign(),)


def graph_and_source(file, scale):
    (A,) = graph(file, scale)
    return A, int(np.diff(A.indptr).argmax())


def job(name, data, program, scipy, graphblas):
    return Job(name, data, program, {"SciPy": scipy, "python-graphblas": in_graphblas(graphblas)})


JOBS = [
    job("PageRank", links, ss.jit(pagerank), lambda A: lambda: pagerank(A), pagerank_in_graphblas),
    job("BFS", graph_and_source, bfs, bfs_in_scipy, bfs_in_graphblas),
    job("Shortest paths", graph_and_source, shortest_paths, dijkstra, shortest_paths_in_graphblas),
    job("Triangles", graph, triangles, triangles_in_scipy, triangles_in_graphblas),
]

if __name__ == "__main__":
    main(JOBS, "a square matrix of edge weights")
