"""One cell's operands and expected result, and the files that carry them to the workers."""

import pickle
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from benchmarks.kernels import Operands, function_for
from benchmarks.libraries import scipy


@dataclass(frozen=True)
class Problem:
    kernel: str
    operands: Operands
    expected: Any

    @classmethod
    def solved_by_scipy(cls, kernel: str, operands: Operands) -> Self:
        first_path, *_ = function_for(scipy, kernel)(*operands).values()
        return cls(kernel, operands, first_path())

    def save(self, folder: Path) -> None:
        with (folder / "problem").open("wb") as file:
            ArraySaver(file, folder).dump(self)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with (folder / "problem").open("rb") as file:
            return ArrayLoader(file).load()


class ArraySaver(pickle.Pickler):
    """Puts each array in a file of its own, so that it loads as an ordinary array.

    An unpickled one would lack huge pages, and its dtype would not be NumPy's own instance.
    """

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        super().__init__(file)
        self.paths = (folder / f"{number}.npy" for number in count())

    def persistent_id(self, obj: object) -> str | None:
        if not isinstance(obj, np.ndarray):
            return None
        path = next(self.paths)
        np.save(path, obj)
        return str(path)


class ArrayLoader(pickle.Unpickler):
    def persistent_load(self, path: str) -> np.ndarray:
        return np.load(path)
