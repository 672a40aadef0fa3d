"""Sorts a list of distinct coordinates below a known extent, without comparing and branching."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsum import loops as ir
from sparsum.scalar.dtypes import INT32, UINT64
from sparsum.scalar.operators import OR, TRAILING_ZEROS

# Up to this length, ranking in vectors is quicker than the bitmap.
_SHORT = 64
_LANES = 16

# A bit of each layer says whether a word of the layer below has any set.
_LAYERS = 3
_WORD_BITS = 6


class CoordinateSorter:
    """A list and a bitmap for each worker. Coordinates must fit in 32 bits."""

    def __init__(self, extent: ir.Expr, stride: ir.Expr, workers: ir.Expr) -> None:
        self.stride = stride
        self._lists = ir.allocate("touched", INT32, workers * stride)
        self.words = [
            ir.let("words", (extent >> (_WORD_BITS * (layer + 1))) + 1) for layer in range(_LAYERS)
        ]
        self.bitmap_stride = ir.let("stride", sum(self.words, ir.const(16)))
        self._bitmaps = ir.allocate("bitmaps", UINT64, workers * self.bitmap_stride, zeroed=True)

    def own(self, worker: ir.Expr) -> ir.Buffer:
        """Takes up the memory of `worker`, and gives its list."""
        self.list = self._lists.after(worker * self.stride)
        self.layers = [self._bitmaps.after(worker * self.bitmap_stride)]
        for words in self.words[:-1]:
            self.layers.append(self.layers[-1].after(words))
        return self.list

    def sort(self, length: ir.Expr) -> None:
        with ir.when(length <= _SHORT):
            self._by_rank(length)
        with ir.otherwise():
            self._by_bitmap(length)

    def _by_rank(self, length: ir.Expr) -> None:
        copy, ranks = (ir.local(name, INT32, _SHORT) for name in ("copy", "ranks"))
        with ir.loop("n", 0, _whole_vectors(length, _LANES), lanes=_LANES) as n:
            copy[n] = self.list.load(n)
        rank(copy, 0, length, ranks, _LANES)
        with ir.loop("n", 0, length) as n:
            self.list[ranks[n]] = copy.load(n)

    def _by_bitmap(self, length: ir.Expr) -> None:
        with ir.loop("n", 0, length) as n:
            bit = ir.let("bit", self.list[n])
            for layer in self.layers:
                layer.update(bit >> _WORD_BITS, 1 << (bit & 63), OR)
                bit = ir.let("bit", bit >> _WORD_BITS)
        listed = ir.var("listed", 0)
        with ir.loop("word", 0, self.words[-1]) as word:
            self._list_bits(_LAYERS - 1, word, listed)

    def _list_bits(self, layer: int, word: ir.Expr, listed: ir.Var) -> None:
        """Lists the coordinates under one word, and clears it."""
        bits = ir.let("bits", self.layers[layer][word])
        self.layers[layer][word] = 0
        with each_bit(bits, word << _WORD_BITS) as bit:
            if layer:
                self._list_bits(layer - 1, bit, listed)
            else:
                self.list[listed] = bit
                ir.update(listed, 1)


def _whole_vectors(length: ir.Expr, lanes: int) -> ir.Expr:
    return (length + lanes - 1) & -lanes


def rank(keys: ir.Buffer, start: ir.Value, stop: ir.Expr, ranks: ir.Buffer, lanes: int) -> None:
    """Finds where in their range distinct keys belong, by counting those that are smaller.

    Both arrays must have room for the spare lanes, whose ranks mean nothing.
    """
    with (
        ir.loop("first", start, stop, step=lanes) as first,
        ir.loop("n", 0, lanes, lanes=lanes) as n,
    ):
        key, place = ir.let("key", keys.load(first + n)), ir.var("place", ir.cast(start, INT32))
        with ir.loop("other", start, stop) as other:
            ir.update(place, keys.load(other) < key)
        ranks[first + n] = place


@contextmanager
def each_bit(word: ir.Expr, first: ir.Value = 0) -> Iterator[ir.Expr]:
    """Runs the block for each bit that is set, from the lowest, which has the number `first`."""
    bits = ir.var("bits", word)
    with ir.while_(bits != 0):
        bit = ir.let("bit", first + ir.apply(TRAILING_ZEROS, bits))
        ir.assign(bits, bits & (bits - 1))
        yield bit
