"""Matrix Market, FROSTT, SciPy's npz and binsparse.

`load` and `save` work on whole tensors. `read` and `write` work on the entries of a text file.
"""

from sparsum.files.entries import Entries, Stored
from sparsum.files.kinds import check_extension, read, read_as_listed, write
from sparsum.files.tensors import load, save

__all__ = [
    "Entries",
    "Stored",
    "check_extension",
    "load",
    "read",
    "read_as_listed",
    "save",
    "write",
]
