"""Code for other processors."""

import numpy as np
import pytest
from test_faults import OPERATIONS, D

import sparsum as ss
from sparsum import compiler
from sparsum.backend import llvm, machine
from sparsum.backend.target import Target
from sparsum.eager import dispatch
from sparsum.runtime import entry, interrupts, launch, pool

# With the number by which ELF knows each machine.
TARGETS = {
    Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"): 183,
    Target("x86_64-unknown-linux-gnu", "x86-64", "+sse2"): 62,
}


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_kernels_and_runtime_compile(target, tmp_path, monkeypatch):
    """The text that is made for the target is also run on this machine, to check its values."""
    runtime = [*entry.functions(), *pool.functions(), *interrupts.functions()]
    texts, function_for = {llvm.emit_functions(runtime, target).text}, launch.function_for
    a = ss.asarray(D, format="csr")
    monkeypatch.setenv("SPARSUM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "host", lambda: target)
    monkeypatch.setattr(compiler, "_executable", compiler._executable.__wrapped__)
    monkeypatch.setattr(dispatch, "_runners", {})
    monkeypatch.setattr(launch, "function_for", lambda text: texts.add(text) or function_for(text))
    for name in ("product", "dense product", "sum", "entries", "blocks", "hashed"):
        compute, expected = OPERATIONS[name]
        np.testing.assert_array_equal(ss.asarray(compute(a)).to_numpy(), expected)
    for dtype in ("bfloat16", "float16", "int8", "complex64"):
        np.testing.assert_array_equal(a.astype(dtype) @ np.ones(40, "f4"), D.sum(1))
    np.testing.assert_allclose(np.exp(a).sum(1), np.exp(D).sum(1))

    assert len(texts) > 15
    for text in texts:
        code = machine.object_code(text, target)
        assert code[:4] == b"\x7fELF" and code[18] == TARGETS[target]
