"""The examples in the manual run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/scipy.md",
        "docs/api.md",
        "docs/formats.md",
        "docs/files.md",
        "docs/extending.md",
        "docs/gpu.md",
        "docs/jit.md",
        "docs/jobs.md",
        "docs/tuning.md",
        "docs/kernels.md",
        "docs/mlir.md",
        "docs/mlir-syntax.md",
        "docs/mlir-sparsification.md",
    ],
)
def test_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})
