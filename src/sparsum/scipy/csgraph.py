"""Stands in for `scipy.sparse.csgraph`."""

from sparsum.interop.scipy_functions import attributes_of

__getattr__ = attributes_of("scipy.sparse.csgraph")
