"""Tuning changes the storage and nothing else."""

import numpy as np
import pytest
import scipy.sparse
from storage import read_storage

import sparsum as ss
from sparsum.array import tuning

BAND = scipy.sparse.diags_array([1.0, 2, 3], offsets=[-1, 0, 1], shape=(96, 96), format="csr")
BLOCKS = scipy.sparse.kron(BAND, np.arange(1.0, 10).reshape(3, 3), format="csr")
SCATTERED = scipy.sparse.random_array((70, 300), density=0.02, format="csr", rng=0)

TENSORS = {
    "band": lambda: ss.asarray(BAND),
    "blocks": lambda: ss.asarray(BLOCKS, format="coo"),
    "stored zeros": lambda: ss.asarray(BLOCKS) - ss.asarray(BLOCKS) * (ss.asarray(BLOCKS) > 8),
    "padded blocks": lambda: ss.asarray(SCATTERED, format="bsr(2,2)"),
    "a fill": lambda: ss.asarray(SCATTERED) + 1,
    "three axes": lambda: ss.from_coords([[0, 1, 1], [2, 0, 2], [1, 1, 3]], [1, 2, 3], (2, 3, 4)),
    "empty": lambda: ss.from_coords([[], []], [], (4, 5)),
}


@pytest.mark.parametrize("name", TENSORS)
def test_every_candidate_is_the_same_tensor(name, monkeypatch):
    given, seen = TENSORS[name](), []
    monkeypatch.setattr(tuning, "_time", lambda job, t: seen.append(t) or 0.5 ** len(seen))
    tuned = ss.tune(given)
    assert len(seen) > 1 and tuned.format == seen[-1].format
    x = np.arange(given.shape[-1])
    for rival in seen:
        assert (rival.dtype, rival.fill_value) == (given.dtype, given.fill_value)
        np.testing.assert_equal(read_storage(rival), read_storage(given))
        np.testing.assert_allclose(ss.asarray(rival @ x).to_numpy(), given.to_numpy() @ x)


def test_the_report_names_what_was_seen_and_marks_the_winner():
    report = ss.tune(BLOCKS, lambda a, x: a.T @ x, np.ones(288)).tuning_report
    assert "blocks: 3 x 3, full" in report and "bsr(3,3)" in report and "codebook" in report
    assert sum(line.startswith("*") for line in report.splitlines()) == 1


def test_a_dense_tensor_stays_as_it_is():
    assert ss.tune(ss.asarray(np.eye(3), format="dense")).format == "dense"


def test_a_chosen_codebook_never_rounds(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "_time", lambda job, t: 2 - isinstance(t.element_type, ss.Codebook))
    tuned, dense = ss.tune(BAND), BAND.toarray()
    assert isinstance(tuned.element_type, ss.Codebook)
    assert np.array_equal(tuned.asformat("dense"), dense)
    joined = ss.concat([tuned, tuned / 7])
    assert np.array_equal(joined.to_numpy(), np.concatenate([dense, dense / 7]))
    ss.save(tmp_path / "tuned.bsp.npz", tuned)
    for changed in (tuned.copy(), ss.load(tmp_path / "tuned.bsp.npz")):
        changed[0, 9] = 7.5
        changed *= 2.5
        assert changed.to_numpy()[0, [0, 1, 9]].tolist() == [5, 7.5, 18.75]


def test_tuning_builds_nothing_as_large_as_the_shape():
    huge = ss.from_coords([[1, 5], [2, 2]], [1.0, 2], (2**40, 2**20))
    assert ss.tune(huge - np.ones(2**20)).nbytes < 2**25
    with pytest.raises(ss.SparsumError, match="vector"):
        ss.tune(huge.T)


def test_what_is_not_a_function_is_refused():
    with pytest.raises(ss.SparsumError, match="function"):
        ss.tune(BAND, np.ones(96))


def test_blocks_that_hold_the_fill_are_not_tried():
    assert "bsr" not in ss.tune(ss.asarray(BLOCKS).with_fill(1)).tuning_report
