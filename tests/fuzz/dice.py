"""Random choices in a tree of named streams, so that a failing case can be made simpler."""

import zlib

import numpy as np


class Dice:
    """A stream whose path starts with one in `plain` always makes the simplest choice.

    No stream depends on another, so that changes nothing else. `used` gathers the paths.
    """

    def __init__(self, seed, plain=(), path="", used=None):
        self.seed, self.plain, self.path = seed, plain, path
        self.used = {} if used is None else used
        self.used[path] = None
        self.is_plain = f"{path}/".startswith(tuple(f"{start}/" for start in plain))
        self.rng = np.random.default_rng([seed, zlib.crc32(path.encode())])

    def __truediv__(self, name):
        return Dice(self.seed, self.plain, f"{self.path}/{name}", self.used)

    def pick(self, options):
        """The first is the simplest."""
        return options[0 if self.is_plain else self.rng.integers(len(options))]

    def chance(self, probability):
        return not self.is_plain and self.rng.random() < probability

    def shuffled(self, items):
        order = range(len(items)) if self.is_plain else self.rng.permutation(len(items))
        return [items[n] for n in order]
