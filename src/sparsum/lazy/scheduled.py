"""Computes an expression in one kernel, whose loops a schedule can name."""

from collections.abc import Sequence

from sparsum.eager.operands import Content
from sparsum.formats.format import Format
from sparsum.lazy.base import Lazy
from sparsum.lazy.kernel import Kernel
from sparsum.schedule.commands import Schedule


def compute_whole(
    value: Lazy, indices: Sequence[str], schedule: Schedule | None, format: Format | None
) -> Content:
    kernel = Kernel(value, value, names=indices, schedule=schedule or Schedule())
    direct = format if not value.fill else None  # A kernel pads with zeros only.
    return kernel.run(value.node(kernel, kernel.indices, True), direct)
