"""Each example agrees with its baselines at a tiny size, on generated data and on a file."""

import contextlib
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import sparsum as ss

EXAMPLES = Path(__file__).parents[1] / "examples"
PROGRAMS = [
    "graphs",
    "single_cell",
    "neighbours",
    "attention",
    "cp_als",
    "finite_elements",
    "pruned_layer",
]


def written(program, folder):
    if program.__name__ == "finite_elements":
        points, cells = program.cube(3)
        np.savez(file := folder / "mesh.npz", points=points, cells=cells)
        return file
    shape = (60, 60, 60) if program.__name__ == "cp_als" else (60, 60)
    data = scipy.sparse.random_array(shape, density=0.1, rng=0)
    ss.save(file := folder / ("data.tns" if len(shape) == 3 else "data.mtx"), ss.asarray(data))
    return file


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_job_agrees_with_its_baselines(name, from_file, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    harness, program = map(importlib.import_module, ("harness", name))
    for job in program.JOBS:
        args = job.data(written(program, tmp_path) if from_file else None, 0.005)
        runs = [harness.contenders(job)["Sparsum"](*args)]
        for prepare in job.baselines.values():
            with contextlib.suppress(ModuleNotFoundError):
                runs.append(prepare(*args))
        ours, *others = (harness.comparable(job, run()) for run in runs)
        if not others:
            pytest.skip("no baseline is installed")
        for theirs in others:
            harness.check(job, ours, theirs)


def test_the_harness_reports_each_library():
    command = [sys.executable, EXAMPLES / "pruned_layer.py", "--scale", "0.01", "--repeats", "1"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Sparsum" in printed and "dense BLAS" in printed
