"""A graph-attention layer, forward and backward, with a softmax over each node's edges."""

import numpy as np
import scipy.sparse
from graphs import graph
from harness import Job, main

import sparsum as ss

FEATURES = 64


def layer(A, X, W, left, right):
    H = X @ W
    scores = A.pattern() * ((H @ left)[:, None] + H @ right)
    scores = np.maximum(scores, 0.2 * scores).with_fill(-np.inf)
    weights = np.exp(scores - ss.stop_gradient(scores.max(axis=1, keepdims=True)))
    return (weights / weights.sum(axis=1, keepdims=True)) @ H


def loss(A, X, W, left, right):
    return (layer(A, X, W, left, right) ** 2).mean()


step = ss.value_and_grad(loss, (2, 3, 4))


# The baseline, which passes messages along a list of edges, as PyTorch Geometric does


def in_torch(A, X, *parameters):
    import torch

    rows, columns = (torch.from_numpy(c).long() for c in A.tocoo().coords)
    X, n = torch.from_numpy(X), len(X)
    W, left, right = parameters = [torch.tensor(p, requires_grad=True) for p in parameters]

    def run():
        H = X @ W
        scores = (H @ left).index_select(0, rows) + (H @ right).index_select(0, columns)
        scores = torch.nn.functional.leaky_relu(scores, 0.2)
        largest = torch.full((n,), -torch.inf).scatter_reduce(0, rows, scores.detach(), "amax")
        weights = (scores - largest.index_select(0, rows)).exp()
        weights = weights / torch.zeros(n).index_add(0, rows, weights).index_select(0, rows)
        messages = weights[:, None] * H.index_select(0, columns)
        loss = torch.zeros_like(H).index_add(0, rows, messages).square().mean()
        return loss.detach(), torch.autograd.grad(loss, parameters)

    return run


def network(file, scale):
    (A,), rng = graph(file, scale / 4), np.random.default_rng(0)
    A = (A + scipy.sparse.eye_array(A.shape[0])).tocsr()
    X = rng.standard_normal((A.shape[0], FEATURES), np.float32)
    shapes = (FEATURES, FEATURES), FEATURES, FEATURES
    return A, X, *(rng.standard_normal(shape, np.float32) / FEATURES**0.5 for shape in shapes)


JOBS = [Job("Graph attention", network, step, {"torch": in_torch}, 1e-3, lambda r: (r[0], *r[1]))]

if __name__ == "__main__":
    main(JOBS, "a square matrix of edges")
