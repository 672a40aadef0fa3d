"""Element types and a level, as a user would give them to `--plugin`."""

import numpy as np

import sparsum as ss
from sparsum.mlir import plugins


class Whole(ss.ElementType):
    bits = 32
    compute = np.int32

    def decode(self, code):
        return ss.ir.cast(code, np.int32)

    def encode(self, value):
        return value


class Steps(ss.ElementType):
    """Multiples of `1 / parts` from 0 up, in four bits."""

    bits = 4
    compute = np.float32

    def __init__(self, parts):
        self.parts = parts

    def decode(self, code):
        return ss.ir.cast(code, np.float32) / self.parts

    def encode(self, value):
        steps = ss.ir.minimum(ss.ir.maximum(ss.ir.rint(value * self.parts), 0), 15)
        return ss.ir.cast(steps, np.int32)


class Run(ss.Level):
    """Everything up to a parent's last entry."""

    pads = True
    starts = ss.IndexArray("positions")

    def count(self, parents):
        return self.starts[parents]

    def slots(self, parent):
        return self.starts[parent], self.starts[parent + 1]

    def entry(self, parent, slot, previous):
        return ss.Entry(slot - self.starts[parent], slot)

    def layout(self, tally):
        return {"starts": tally.scan(lambda parent: tally.last(parent) + 1)}

    def place(self, parent, item):
        return self.starts[parent] + item.coordinate


plugins.register("test.dense_element", Whole())
