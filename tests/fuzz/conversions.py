"""Random ways into a format, and from there into another."""

import numpy as np
import scipy.sparse
from storage import padded
from support import DTYPES, placed

import sparsum as ss
from fuzz.model import Model, same
from fuzz.operands import listed, some_format
from fuzz.programs import Program


class Conversion(Program):
    """Its operands are a list of coordinates and their values, and the same as an array."""

    def __init__(self, dice):
        super().__init__(dice)
        axes = "ijkl"[: (dice / "rank").pick([2, 1, 2, 2, 3, 4])]
        self.source = source = self.operand(dice / "source", axes, kinds=["sparse"])
        source.format = some_format(dice / "first", len(axes))
        self.ways = [(dice / "way").pick(["coords", "coords", "array", "scipy"])]
        if self.ways == ["scipy"] and (len(axes) != 2 or source.dtype not in DTYPES or source.fill):
            self.ways = ["coords"]
        self.ways += [way for way in ("buffers", "asformat") if (dice / way).chance(0.5)]
        self.last = some_format(dice / "last", len(axes)) if "asformat" in self.ways else None
        self.width = (dice / "width").pick(["i8", "i4", "u2"])
        self.text = f"{' then '.join(self.ways)} {self.last or ''}"

    def draw(self, dice, extents, is_odd, device):
        source, self.device = self.source, device
        given = source.entries(dice, [extents[axis] for axis in source.axes], is_odd)
        is_plain = not isinstance(source.element, ss.ElementType)
        coords, values = listed(dice, given, source.dtype, (0, 1, 5, 40, 300, 9000), is_plain)
        return [coords.astype(self.width), values, given.values.copy()], [given]

    def run(self, coords, values, array):
        format, shape = self.source.format, array.shape
        options = {"dtype": self.source.element, "fill_value": self.source.fill}
        if "array" in self.ways:
            tensor = ss.asarray(array, format=format, **options)
        elif "scipy" in self.ways:
            tensor = ss.asarray(_unsorted_csr(coords, values, shape), format=format, **options)
        else:
            tensor = ss.from_coords(coords, values, shape, format=format, **options)
        if "buffers" in self.ways:
            tensor = ss.from_buffers(format, shape, tensor.buffers, **options)
        if self.last:
            tensor = placed([tensor], self.device)[0].asformat(self.last)
        assert tensor.format == (self.last or format)
        return tensor

    def reference(self, extents, given):
        """A conversion from an array, or from a dense last level, drops what equals the fill."""
        first, last = self.source.format, self.last or self.source.format
        drops = "array" in self.ways or (first.pads and first != last)
        stored = given.stored & ~(same(given.values, given.fill) & drops)
        return Model(given.values, padded(last, stored), None if last.is_dense else given.fill)


def _unsorted_csr(coords, values, shape):
    order = np.argsort(coords[0], kind="stable")
    starts = np.searchsorted(coords[0, order], np.arange(shape[0] + 1))
    return scipy.sparse.csr_array((values[order], coords[1, order], starts), shape)
