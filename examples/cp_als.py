"""Factors a knowledge graph of subjects, relations and objects, by alternating least squares."""

import numpy as np
import scipy.sparse
from harness import Job, main

import sparsum as ss

RANK, SWEEPS = 16, 5


def als(mttkrp, factors):
    factors = list(factors)
    for mode in [0, 1, 2] * SWEEPS:
        P, Q = factors[:mode] + factors[mode + 1 :]
        factors[mode] = mttkrp(mode, P, Q) @ np.linalg.inv((P.T @ P) * (Q.T @ Q))
    return factors


def cp(X, factors):
    X = X.asformat("csf")
    products = "ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"
    return als(lambda mode, P, Q: ss.einsum(products[mode], X, P, Q), factors)


# The baselines


def in_scipy(X, factors):
    def run():
        facts = np.arange(X.nnz)
        pairs = zip(X.coords, X.shape, strict=True)
        sums = [scipy.sparse.csc_array((X.data, (c, facts)), (n, X.nnz)) for c, n in pairs]

        def mttkrp(mode, P, Q):
            p, q = X.coords[:mode] + X.coords[mode + 1 :]
            return sums[mode] @ (P.take(p, axis=0) * Q.take(q, axis=0))

        return als(mttkrp, factors)

    return run


def in_pyttb(X, factors):
    import pyttb

    T = pyttb.sptensor(np.stack(X.coords, axis=1), X.data[:, None], X.shape)

    def run():
        start = pyttb.ktensor(list(factors))
        model = pyttb.cp_als(T, RANK, stoptol=0, maxiters=SWEEPS, init=start, printitn=0)[0]
        return model.tolist()

    return run


def facts(file, scale):
    """A few generated entities and relations take part in most facts."""
    rng = np.random.default_rng(0)
    if file:
        X = ss.load(file, format="coo").astype(float).to_scipy()
    else:
        shape, count = (int(40_000 * scale), 200, int(40_000 * scale)), int(1_000_000 * scale)
        places = tuple((size * rng.random(count) ** 3).astype(np.int32) for size in shape)
        X = scipy.sparse.coo_array((np.ones(count), places), shape)
        X.sum_duplicates()
    return X, [rng.random((size, RANK)) for size in X.shape]


def weights(factors):
    """The norms of the rank-one terms, which do not depend on how they are scaled or ordered."""
    return np.sort(np.prod([np.linalg.norm(factor, axis=0) for factor in factors], axis=0))


JOBS = [Job("CP-ALS", facts, cp, {"SciPy": in_scipy, "pyttb": in_pyttb}, 1e-6, weights)]

if __name__ == "__main__":
    main(JOBS, "a tensor with three dimensions")
