"""Four jobs on a random graph, checked against SciPy and timed beside it."""

import timeit

import numpy as np
import scipy.sparse

import sparsum as ss

NODES, EDGES, FEATURES = 100_000, 1_000_000, 32


def pagerank(links, steps=30, damping=0.85):
    """The same code runs on a Sparsum tensor and on a SciPy array."""
    degree = np.maximum(links @ np.ones(NODES), 1)
    rank = np.full(NODES, 1 / NODES)
    for _ in range(steps):
        rank = damping * (links.T @ (rank / degree)) + (1 - damping) / NODES
    return rank


def edge_scores_in_scipy(links, features):
    rows, columns = links.tocoo().coords
    scores = links.data * np.einsum("ek,ek->e", features[rows], features[columns])
    return scipy.sparse.csr_array((scores, links.indices, links.indptr), links.shape)


def main():
    rng = np.random.default_rng(0)
    # Most edges join nearby nodes, as they do in meshes and in social graphs.
    sources = rng.integers(NODES, size=EDGES)
    targets = (sources + rng.geometric(0.01, EDGES) * rng.choice([-1, 1], EDGES)) % NODES
    A = ss.from_coords([sources, targets], np.ones(EDGES), (NODES, NODES))
    S, X = A.to_scipy(), rng.random((NODES, FEATURES))

    jobs = {
        "PageRank": (lambda: pagerank(A), lambda: pagerank(S)),
        "Neighbour sums, A @ X": (lambda: A @ X, lambda: S @ X),
        "Edge scores, ij,ik,jk->ij": (
            lambda: ss.einsum("ij,ik,jk->ij", A, X, X),
            lambda: edge_scores_in_scipy(S, X),
        ),
        "Triangles, ij,jk,ik->": (
            lambda: ss.einsum("ij,jk,ik->", A, A, A),
            lambda: ((S @ S) * S).sum(),
        ),
    }
    print(f"{A}, {ss.get_num_threads()} threads\n\n{'':28}{'Sparsum':>11}{'SciPy':>11}")
    for name, pair in jobs.items():
        # The first call compiles, and is not timed.
        ours, theirs = (job() for job in pair)
        if isinstance(ours, ss.Tensor):
            ours = ours.to_scipy() if ours.ndim else ours.item()
        assert abs(ours - theirs).max() <= 1e-9 * abs(theirs).max()
        quick, slow = (min(timeit.repeat(job, number=1, repeat=3)) for job in pair)
        print(f"{name:28}{1e3 * quick:8.1f} ms{1e3 * slow:8.1f} ms{slow / quick:7.1f}x")


if __name__ == "__main__":
    main()
