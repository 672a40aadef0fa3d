"""A layer whose weights are pruned to a tenth and quantized to 8 bits, with bias and activation."""

import warnings

import numpy as np
import scipy.sparse
from harness import Job, main

import sparsum as ss

BATCH = 64


@ss.jit
def layer(W, scale, bias, X):
    return np.maximum(scale * (W @ X) + bias, 0)


# The baselines, whose weights are made float32 beforehand


def in_blas(W, scale, bias, X):
    dense = W.toarray() * scale
    return lambda: np.maximum(dense @ X + bias, 0)


def in_torch(W, scale, bias, X):
    import torch

    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    sparse = torch.from_numpy(W.toarray() * scale).to_sparse_csr()
    bias, X = torch.from_numpy(bias), torch.from_numpy(X)
    return lambda: torch.addmm(bias, sparse, X).relu_()


def weights(file, scale):
    rng = np.random.default_rng(0)
    if file:
        W = ss.load(file).to_numpy().astype(np.float32)
    else:
        W = rng.standard_normal((int(4096 * scale), 4096), np.float32)
    W[abs(W) < np.quantile(abs(W), 0.9)] = 0
    steps = np.maximum(abs(W).max(axis=1, keepdims=True), 1e-30) / 127
    bias, X = (rng.standard_normal(s, np.float32) for s in (steps.shape, (W.shape[1], BATCH)))
    return scipy.sparse.csr_array(np.rint(W / steps).astype(np.int8)), steps, bias, X


JOBS = [Job("Pruned layer", weights, layer, {"torch": in_torch, "dense BLAS": in_blas}, 1e-5)]

if __name__ == "__main__":
    main(JOBS, "a matrix of weights")
