"""A sparse tensor compiler: einsum over any storage format, as vectorized, threaded native code."""

import importlib as _importlib
import typing as _typing

import numpy as _np
from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from sparsum import loops as ir
from sparsum import mlir
from sparsum.array import linalg
from sparsum.array.covariance import corrcoef, cov
from sparsum.array.creation import (
    block,
    block_diag,
    empty,
    empty_like,
    from_dlpack,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from sparsum.array.custom import operator
from sparsum.array.diagonals import diag, diags, eye
from sparsum.array.elementwise import (
    allclose,
    angle,
    array_equal,
    astype,
    clip,
    imag,
    isclose,
    nan_to_num,
    real,
    round,
    topk,
)
from sparsum.array.functions import (
    arange,
    asarray,
    broadcast_to,
    einsum,
    from_buffers,
    from_coords,
    full,
    source,
)
from sparsum.array.indexing import take, take_along_axis
from sparsum.array.inspection import Info as __array_namespace_info__
from sparsum.array.inspection import can_cast, finfo, iinfo, isdtype, result_type
from sparsum.array.jit import jit
from sparsum.array.linalg import diagonal_along as diagonal
from sparsum.array.linalg import dot, inner, outer, tensordot, vecdot
from sparsum.array.linalg import trace_along as trace
from sparsum.array.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    concat,
    concatenate,
    expand_dims,
    flip,
    hstack,
    kron,
    matrix_transpose,
    moveaxis,
    pad,
    permute_dims,
    ravel,
    repeat,
    reshape,
    roll,
    sliding_window_view,
    split,
    squeeze,
    stack,
    swapaxes,
    tile,
    transpose,
    tril,
    triu,
    unstack,
    vstack,
)
from sparsum.array.sampling import random
from sparsum.array.searching import (
    argsort,
    argwhere,
    flatnonzero,
    isin,
    nonzero,
    searchsorted,
    sort,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
    where,
)
from sparsum.array.statistics import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    diff,
    max,
    mean,
    min,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
    prod,
    std,
    sum,
    var,
)
from sparsum.array.tensor import API_VERSIONS as _API_VERSIONS
from sparsum.array.tensor import Tensor
from sparsum.array.ufuncs import function_of as _function_of
from sparsum.array.ufuncs import matmul
from sparsum.array.without_nan import nanargmax, nanargmin, nancumprod, nancumsum
from sparsum.elements.codebook import Codebook
from sparsum.elements.element import ElementType
from sparsum.elements.floats import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float16
from sparsum.elements.integers import int4, packed_bool, uint4
from sparsum.errors import SparsumError
from sparsum.formats.format import Format
from sparsum.formats.level import Entry, IndexArray, Level
from sparsum.interop import registration as _registration  # noqa: F401
from sparsum.interop.solvers import aslinearoperator
from sparsum.interop.storing import load, save
from sparsum.runtime.threads import get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from sparsum import testing
    from sparsum.array.gradient import grad, stop_gradient, value_and_grad
    from sparsum.array.tuning import tune
    from sparsum.notation.kernel import kernel

# Few programs need these, so they are imported on first use.
_LATE = {
    "kernel": "notation.kernel",
    "tune": "array.tuning",
    "grad": "array.gradient",
    "stop_gradient": "array.gradient",
    "value_and_grad": "array.gradient",
}

__version__ = "0.1.0"
__array_api_version__ = _API_VERSIONS[-1]

__all__ = [
    "Codebook",
    "ElementType",
    "Entry",
    "Format",
    "IndexArray",
    "Level",
    "SparsumError",
    "Tensor",
    "__array_namespace_info__",
    "all",
    "allclose",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "array_equal",
    "asarray",
    "aslinearoperator",
    "astype",
    "bfloat16",
    "block",
    "block_diag",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "clip",
    "complex64",
    "complex128",
    "concat",
    "concatenate",
    "corrcoef",
    "count_nonzero",
    "cov",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "diag",
    "diagonal",
    "diags",
    "diff",
    "dot",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "expand_dims",
    "eye",
    "finfo",
    "flatnonzero",
    "flip",
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "from_buffers",
    "from_coords",
    "from_dlpack",
    "full",
    "full_like",
    "get_num_threads",
    "grad",
    "hstack",
    "iinfo",
    "imag",
    "inf",
    "inner",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "ir",
    "isclose",
    "isdtype",
    "isin",
    "jit",
    "kernel",
    "kron",
    "linalg",
    "linspace",
    "load",
    "matmul",
    "matrix_transpose",
    "max",
    "mean",
    "meshgrid",
    "min",
    "mlir",
    "moveaxis",
    "nan",
    "nan_to_num",
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "newaxis",
    "nonzero",
    "ones",
    "ones_like",
    "operator",
    "outer",
    "packed_bool",
    "pad",
    "permute_dims",
    "pi",
    "prod",
    "random",
    "ravel",
    "real",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "save",
    "searchsorted",
    "set_num_threads",
    "sliding_window_view",
    "sort",
    "source",
    "split",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tensordot",
    "testing",
    "tile",
    "topk",
    "trace",
    "transpose",
    "tril",
    "triu",
    "tune",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]


def __getattr__(name: str) -> _typing.Any:
    """Each of NumPy's elementwise functions is here under the same name."""
    if name == "testing":
        return _importlib.import_module("sparsum.testing")
    if name == "lib":  # xarray looks here for `sliding_window_view`, which NumPy hands back to us.
        return _np.lib
    if name in _LATE:
        return getattr(_importlib.import_module(f"sparsum.{_LATE[name]}"), name)
    if isinstance(found := vars(_np).get(name), _np.ufunc):
        return _function_of(found)
    raise AttributeError(f"module 'sparsum' has no attribute {name!r}")


def __dir__() -> list[str]:
    ufuncs = (name for name, found in vars(_np).items() if isinstance(found, _np.ufunc))
    return [*{*__all__, *ufuncs}]
