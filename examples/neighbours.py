"""The ten nearest neighbours of every document, by the cosine of TF-IDF vectors."""

import numpy as np
import scipy.sparse
from harness import Job, main

import sparsum as ss

K = 10


@ss.jit
def neighbours(counts):
    T = counts * np.log((1 + counts.shape[0]) / (1 + (counts != 0).sum(axis=0))).astype(np.float32)
    T = T / np.sqrt((T * T).sum(axis=1, keepdims=True))
    return ss.topk(T @ T.T, K)


# The baselines


def tfidf(counts):
    T, (documents, words) = counts.copy(), counts.shape
    rarity = np.log((1 + documents) / (1 + np.bincount(T.indices, minlength=words)))
    T.data *= rarity.astype(np.float32)[T.indices]
    T.data /= np.repeat(np.sqrt(T.power(2).sum(axis=1)), np.diff(T.indptr))
    return T


def in_scipy(counts):
    def run():
        T, rows = tfidf(counts), []
        transposed = T.T.tocsr()
        for start in range(0, T.shape[0], 500):
            S = T[start : start + 500] @ transposed
            for columns, scores in zip(
                *(np.split(a, S.indptr[1:-1]) for a in (S.indices, S.data)), strict=True
            ):
                best = np.argpartition(scores, -K)[-K:] if len(scores) > K else slice(None)
                rows.append((scores[best], columns[best]))
        starts = np.cumsum([0, *(len(scores) for scores, _ in rows)])
        return scipy.sparse.csr_array((*map(np.concatenate, zip(*rows, strict=True)), starts))

    return run


def in_sparse_dot_topn(counts):
    from sparse_dot_topn import sp_matmul_topn

    def run():
        T = scipy.sparse.csr_matrix(tfidf(counts))
        return sp_matmul_topn(T, T.T.tocsr(), K, n_threads=ss.get_num_threads())

    return run


def documents(file, scale):
    """Generated words follow Zipf's law, less the hundred commonest."""
    if file:
        return (ss.load(file, format="csr").to_scipy().astype(np.float32),)
    rng, n, words, length = np.random.default_rng(0), int(30_000 * scale), 50_000, 40
    word = (100 * (words / 100) ** rng.random(n * length)).astype(np.int32)
    places = np.arange(n, dtype=np.int32).repeat(length), word
    return (scipy.sparse.csr_array((np.ones(n * length, np.float32), places), (n, words)),)


def totals(nearest):
    """Rounding may break a tie either way, so only the scores are compared."""
    return np.ravel(nearest @ np.ones(nearest.shape[1]))


BASELINES = {"SciPy": in_scipy, "sparse_dot_topn": in_sparse_dot_topn}
JOBS = [Job("TF-IDF neighbours", documents, neighbours, BASELINES, 1e-5, totals)]

if __name__ == "__main__":
    main(JOBS, "a matrix of word counts, with a row for each document")
