"""Sorts a list of distinct coordinates below a known extent, without comparing and branching."""

from sparsum import loops as ir
from sparsum.scalar.dtypes import INT32, UINT64
from sparsum.scalar.operators import OR, TRAILING_ZEROS

# Up to this length, ranking in vectors is quicker than the bitmap.
_SHORT = 64
_RANK_LANES = 16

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
        """A coordinate's place is the number of smaller ones."""
        ranks, copy = (ir.local(name, INT32, _SHORT + _RANK_LANES) for name in ("ranks", "copy"))
        # Whole vectors: the list is padded, and what the spare lanes compute is never used.
        with ir.loop("n", 0, (length + _RANK_LANES - 1) & -_RANK_LANES, lanes=_RANK_LANES) as n:
            coordinate = ir.let("coordinate", self.list.load(n))
            rank = ir.var("rank", ir.const(0, INT32))
            with ir.loop("other", 0, length) as other:
                ir.update(rank, self.list.load(other) < coordinate)
            ranks[n], copy[n] = rank, coordinate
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
        bits = ir.var("bits", self.layers[layer][word])
        self.layers[layer][word] = 0
        with ir.while_(bits != 0):
            bit = ir.let("bit", (word << _WORD_BITS) + ir.apply(TRAILING_ZEROS, bits))
            ir.assign(bits, bits & (bits - 1))
            if layer:
                self._list_bits(layer - 1, bit, listed)
            else:
                self.list[listed] = bit
                ir.update(listed, 1)
