"""Matrix Market and FROSTT files, plain or gzipped, as coordinates and values."""

from sparsum.files.entries import Entries
from sparsum.files.kinds import check_extension, read, read_as_listed, write

__all__ = ["Entries", "check_extension", "read", "read_as_listed", "write"]
