"""Normalises counts of genes in cells, scales each gene, and finds the principal components."""

import numpy as np
import scipy.sparse
from harness import Job, main
from scipy.sparse.linalg import LinearOperator, svds

import sparsum as ss

COMPONENTS = 20


@ss.jit
def standardized(counts):
    X = np.log1p(counts * (1e4 / counts.sum(axis=1, keepdims=True)))
    deviation = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviation, deviation, 1)  # Dense, and never built


def components(operator):
    U, s, _ = svds(operator, COMPONENTS, tol=1e-3, rng=0)
    return U * s


def pca(counts):
    return components(ss.aslinearoperator(standardized(counts)))


# The baseline


def pca_in_scipy(counts):
    X = counts.copy()
    X.data = np.log1p(X.data * (1e4 / np.repeat(X.sum(axis=1), np.diff(X.indptr))))
    mean = X.mean(axis=0, dtype=float)
    deviation = np.sqrt(X.power(2).mean(axis=0, dtype=float) - mean**2)
    scale = 1 / np.where(deviation, deviation, 1)
    X.data *= scale.astype(X.dtype)[X.indices]
    shift = (mean * scale).astype(X.dtype)

    def forward(V):
        return X @ V - shift @ V

    def backward(U):
        return X.T @ U - np.multiply.outer(shift, U.sum(axis=0))

    return components(LinearOperator(X.shape, forward, backward, forward, X.dtype, backward))


def cells(file, scale):
    """Each generated cell is of one of 30 types, which favour different genes."""
    if file:
        return (ss.load(file, format="csr").to_scipy().astype(np.float32),)
    rng, n, genes, reads = np.random.default_rng(0), int(20_000 * scale), 20_000, 600
    kind, gene = rng.integers(30, size=(n, 1)), genes * rng.random((n, reads)) ** 3
    gene = np.where(rng.random(gene.shape) < 0.3, (gene / 20 + 600 * kind) % genes, gene)
    places = np.arange(n, dtype=np.int32).repeat(reads), gene.astype(np.int32).ravel()
    return (scipy.sparse.csr_array((np.ones(n * reads, np.float32), places), (n, genes)),)


def lengths(scores):
    return np.linalg.norm(scores, axis=0)


JOBS = [
    Job("Single-cell PCA", cells, pca, {"SciPy": lambda X: lambda: pca_in_scipy(X)}, 1e-3, lengths)
]

if __name__ == "__main__":
    main(JOBS, "a matrix of counts, with a row for each cell")
