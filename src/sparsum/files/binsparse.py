"""Binsparse: a JSON descriptor, and the arrays of dense and sparse levels.

What is written is standard, so that any reader gets every element right. The format and element
type that the standard lacks are noted beside it, and restored by conversions that lose nothing.
"""

import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import binsparse as bsp
import numpy as np
from binsparse.container import str_to_dtype

from sparsum.eager import buffers, conversions, importing
from sparsum.eager.operands import Broadcast, Content, broadcast, element_of
from sparsum.elements.codebook import Codebook, ExactCodebook
from sparsum.elements.element import Element, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import FileError, FormatError, UnsupportedTypeError
from sparsum.files.archives import DESCRIPTOR
from sparsum.files.entries import Array, Entries, Stored
from sparsum.files.symmetry import REFLECT, mirror_entries
from sparsum.formats import spelling
from sparsum.formats.format import Format, as_format
from sparsum.formats.levels.dense import Dense
from sparsum.formats.storage import Storage
from sparsum.lazy.base import same_value

# Our key in the descriptor, and the version of what it holds. See docs/files.md before a change.
NOTES, VERSION = "sparsum", 1

_STRUCTURES = {
    f"{symmetry.replace('-', '_')}_{half}": symmetry
    for symmetry in REFLECT
    for half in ("lower", "upper")
}


class _Group(NamedTuple):
    """One of binsparse's levels, which may span several dimensions."""

    is_dense: bool
    rank: int


def _format(groups: list[_Group], order: Any) -> Format:
    names = (spelling.FAMILIES["dense" if dense else "coo"](rank) for dense, rank in groups)
    return Format([level for levels in names for level in levels], order=order)


# Writing


def encode(content: Content, format: Format, fill: Any) -> dict[str, Array]:
    """The arrays of a file, with its descriptor."""
    element, shape = element_of(content), content.shape
    wide, notes = compute_type(element), _notes(format, element)
    if isinstance(content, Broadcast) and not content.axes and shape:
        notes["splat"], fill, format = True, content.base, as_format("coo").for_rank(len(shape))
        nowhere = [np.empty(0, np.int32)] * len(shape)
        content = importing.from_entries(nowhere, np.empty(0, wide), shape, format, wide)
    groups, standard = _nearest(format)
    content = conversions.astype(content, wide)
    *arrays, stored = buffers.export(_moved(content, standard), standard).values()
    filled = {"fill": True, "fill_value": np.asarray(fill).astype(wide)} if fill is not None else {}
    tensor = bsp.CustomTensor(
        shape,
        len(stored),
        level=_level(groups, iter(arrays), stored),
        transpose=None if standard.order == tuple(range(len(shape))) else standard.order,
        **filled,
    )
    archive: dict[str, Array] = {}
    tensor.serialize(bsp.NPZBinsparseContainer(archive), alias=True)
    descriptor = json.loads(archive[DESCRIPTOR].item()) | {NOTES: notes}
    return archive | {DESCRIPTOR: np.asarray(json.dumps(descriptor, indent=2))}


def _notes(format: Format, element: Element) -> dict[str, Any]:
    notes = {
        "version": VERSION,
        "format": spelling.write_map(spelling.Layout(format.levels, format.map), format.rank),
        "pos_width": format.pos_width,
        "crd_width": format.crd_width,
    }
    if type(element) is Codebook or type(element) is ExactCodebook:
        exact = {"exact": True} if type(element) is ExactCodebook else {}
        return notes | {"element_type": "codebook", "table": element.table.tolist(), **exact}
    # A user's type could share its name with one of NumPy's, but not its module too.
    is_ours = type(element).__module__.startswith(("numpy.", "sparsum."))
    name = str(element) if is_ours else f"{type(element).__module__}.{type(element).__name__}"
    return notes | {"element_type": name}


def _nearest(format: Format) -> tuple[list[_Group], Format]:
    """The standard format that is most like this one."""
    groups = [_Group(isinstance(format.levels[g.start], Dense), len(g)) for g in format.groups]
    groups = groups if format.is_permutation else [_Group(False, format.rank)]
    standard = _format(groups, format.order)
    return (
        groups,
        format if standard.levels == format.levels and format.is_permutation else standard,
    )


def _level(groups: list[_Group], arrays: Iterator[Array], stored: Array) -> Any:
    if not groups:
        return bsp.ElementLevel(stored)
    (is_dense, rank), *below = groups
    if is_dense:
        return bsp.DenseLevel(rank, _level(below, arrays, stored))
    pointers, *indices = (np.ascontiguousarray(next(arrays)) for _ in range(1 + rank))
    return bsp.SparseLevel(rank, _level(below, arrays, stored), tuple(indices), pointers)


def _moved(content: Content, format: Format) -> Content:
    """The same entries in another format."""
    stays = format.is_dense or (isinstance(content, Storage) and content.type.format == format)
    return content if stays else conversions.with_every_entry(content, format)


# Reading


def decode(archive: Mapping[str, Array]) -> Stored:
    descriptor = json.loads(archive[DESCRIPTOR].item())
    header, notes = descriptor[DESCRIPTOR], descriptor.get(NOTES)
    if notes is not None and notes["version"] != VERSION:
        raise FileError(f"it has version {notes['version']!r}, and needs a later Sparsum")
    tensor = _parse(header, archive)
    content, format = _content(tensor, header.get("index_base", 0))
    if (structure := header.get("structure", "general")) != "general":
        content = _mirrored(content, structure)
    fill = tensor.fill_value if tensor.fill else None
    if fill is not None and not same_value(np.asarray(fill).astype(content.dtype), fill):
        raise FileError(f"its fill, {fill}, is not a value of {content.dtype}")
    return Stored(content, format, fill) if notes is None else _restored(content, fill, notes)


def _parse(header: dict[str, Any], archive: Mapping[str, Array]) -> Any:
    if re.fullmatch(r"\d+\.\d+", header["version"]):  # The library wants three numbers.
        header = header | {"version": header["version"] + ".0"}
    if header.get("fill") not in (None, True, False) or type(header.get("fill")) is int:
        raise FileError("'fill' must be true or false")
    arrays = [archive[name] for name in header["data_types"]]
    for (name, declared), array in zip(header["data_types"].items(), arrays, strict=True):
        # The library would cast without a word.
        dtype = str_to_dtype.get(declared.rstrip("]").rpartition("[")[2], array.dtype)
        if array.ndim != 1 or not (dtype.kind == "b" or np.can_cast(array.dtype, dtype)):
            raise FileError(f"{name} is not a vector of {declared}, as it is declared to be")
    return bsp.BinsparseTensor.parse(bsp.InMemoryBinsparseContainer(header, arrays), alias=False)


def _content(tensor: Any, base: int) -> tuple[Content, Format]:
    if base not in (0, 1):
        raise FileError(f"'index_base' must be 0 or 1, not {base!r}")
    shape, level, groups, arrays = importing.checked_shape(tensor.shape), tensor.level, [], []
    while not isinstance(level, bsp.ElementLevel):
        groups.append(_Group(isinstance(level, bsp.DenseLevel), level.rank))
        if isinstance(level, bsp.SparseLevel):
            is_root, whole = level.pointers_to_next is None, [base, base + len(level.indices[0])]
            arrays += [np.array(whole) if is_root else level.pointers_to_next, *level.indices]
        level = level.level
    format, stored = _format(groups, tensor.transpose), level.values
    if format.is_dense and stored.strides == (0,) and len(stored) == math.prod(shape) > 1:
        return broadcast(np.array(stored[0]), shape), format
    arrays = [array - base for array in arrays] if base else arrays
    return buffers.build(format, shape, [*arrays, stored], None), format


def _mirrored(content: Content, structure: str) -> Content:
    if structure not in _STRUCTURES:
        raise FileError(f"unknown structure {structure!r}: expected {', '.join(_STRUCTURES)}")
    if content.ndim != 2 or content.shape[0] != content.shape[1]:
        raise FileError(f"a {structure} matrix must be square, not {content.shape}")
    rows, listed = conversions.entries_of(content)
    half = Entries(np.stack(rows), listed, content.shape)
    coords, both, shape = mirror_entries(
        half, _STRUCTURES[structure], lambda cause, _: FileError(cause)
    )
    format = conversions.format_of(content)
    return importing.from_entries(list(coords), both, shape, format, content.dtype)


def _restored(content: Content, fill: Any, notes: Mapping[str, Any]) -> Stored:
    format, element = conversions.format_of(content), content.dtype
    try:
        format = Format(notes["format"], pos_width=notes["pos_width"], crd_width=notes["crd_width"])
    except FormatError as error:
        warnings.warn(f"{error}; the tensor is loaded as {format}", stacklevel=2)
    if notes.get("splat"):
        content, fill = broadcast(np.array(fill, element), content.shape), None
    content = _moved(content, format.for_rank(content.ndim))
    with np.errstate(invalid="ignore"):  # A signalling NaN
        return Stored(conversions.astype(content, _element(notes, element)), format, fill)


def _element(notes: Mapping[str, Any], wide: Element) -> Element:
    if (name := notes["element_type"]) == "codebook":
        kind = ExactCodebook if notes.get("exact") else Codebook
        return kind(np.array(notes["table"], compute_type(wide)))
    try:
        return as_element(name)
    except UnsupportedTypeError:
        warnings.warn(
            f"values of {name} are loaded as {wide}: astype() restores them", stacklevel=2
        )
        return wide
