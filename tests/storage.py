"""Reads a tensor's buffers as the manual describes them, sharing no code with the compiler."""

import numpy as np

import sparsum as ss
from sparsum.formats.maps import Difference, Digit


def children(level, arrays, size, parent):
    """The coordinate and position of each child, in the order of their slots."""
    get, kind = arrays.get, repr(level).replace("[", "(").partition("(")[0]
    row = range(parent * size, (parent + 1) * size)
    match kind:
        case "dense" | "batch":
            return list(enumerate(row))
        case "bitmap":
            return [(c, p) for c, p in enumerate(row) if get("present")[p]]
        case "sorted":
            assert [get("places")[row[get("coordinates")[p]]] for p in row] == [*range(size)]
            slots = row
        case "compressed":
            slots = range(get("positions")[parent], get("positions")[parent + 1])
        case "loose_compressed":
            slots = range(get("positions")[2 * parent], get("positions")[2 * parent + 1])
        case "singleton":
            slots = [parent]
        case "hashed":
            table = range(get("positions")[parent], get("positions")[parent + 1])
            slots = [slot for slot in table if get("used")[slot]]
            assert 2 * len(slots) <= len(table) and len(table) & (len(table) - 1) == 0
        case "padded":
            slots = [parent * get("stride")[0] + n for n in range(get("lengths")[parent])]
        case "sliced":
            first = get("starts")[parent // level.lanes] + parent % level.lanes
            slots = [first + n * level.lanes for n in range(get("lengths")[parent])]
        case "structured":
            group = range(parent * level.n, (parent + 1) * level.n)
            return [(get("marks")[p] - 1, p) for p in group if get("marks")[p]]
        case "delta":
            slots = range(get("positions")[parent], get("positions")[parent + 1])
            steps = get("differences")[slots.start : slots.stop]
            reached = get("firsts")[parent] + np.cumsum(steps, dtype=int)
            return [(c, p) for c, p, s in zip(reached, slots, steps) if s < 2**level.bits - 1]
    return [(get("coordinates")[slot], slot) for slot in slots]


def level_arrays(format, buffers):
    arrays = [{} for _ in format.levels]
    for name, buffer in buffers.items():
        stem = name.rstrip("0123456789")
        if stem != "values":
            arrays[int(name[len(stem) :])][stem] = buffer.tolist()
        width = {"positions": format.pos_width, "coordinates": format.crd_width}.get(stem)
        assert width is None or buffer.dtype == f"uint{width}"
    for head, level in enumerate(format.levels):
        listed = arrays[head].get("coordinates")
        for column in range(columns := getattr(level, "columns", 0)):
            arrays[head + column]["coordinates"] = listed[column::columns]
    return arrays


def level_size(variable, shape):
    if isinstance(variable, Digit):
        return variable.modulus or -(-shape[variable.of] // variable.divisor)
    if isinstance(variable, Difference):
        sides = shape[variable.plus], shape[variable.minus]
        return sum(sides) - 1 if all(sides) else 0
    return shape[variable]


def element_at(format, shape, path):
    point = {}
    for variable, coordinate in zip(format.map, path):
        if isinstance(variable, Digit):
            point[variable.of] = point.get(variable.of, 0) + coordinate * variable.divisor
        elif not isinstance(variable, Difference):
            point[variable] = coordinate
    for variable, coordinate in zip(format.map, path):
        if isinstance(variable, Difference):
            offset = coordinate - (shape[variable.minus] - 1)
            if variable.minus in point:
                point[variable.plus] = point[variable.minus] + offset
            else:
                point[variable.minus] = point[variable.plus] - offset
    return tuple(point[dimension] for dimension in range(len(shape)))


def stored_values(tensor):
    element, values = tensor.element_type, tensor.buffers["values"]
    if not isinstance(element, ss.ElementType) or values.dtype == tensor.dtype != np.uint8:
        return values
    bits = np.unpackbits(values.view(np.uint8), bitorder="little")
    codes = bits.reshape(-1, element.bits) @ (1 << np.arange(element.bits))
    if isinstance(element, ss.Codebook):
        return element.table[codes]
    return codes.astype(np.uint8).view(tensor.dtype)


def read_storage(tensor):
    """Checks that the buffers are valid and canonical. Gives the dense form and the pattern."""
    tensor = tensor.to_device("cpu")
    format, shape, buffers = tensor.format, tensor.shape, tensor.buffers
    assert not any(buffer.flags.writeable for buffer in buffers.values())
    paths = [((), 0)]
    for number, (level, arrays) in enumerate(zip(format.levels, level_arrays(format, buffers))):
        size = level_size(format.map[number], shape)
        paths = [((*path, c), p) for path, q in paths for c, p in children(level, arrays, size, q)]
        assert all(0 <= path[-1] < size for path, _ in paths)
        assert len({position for _, position in paths}) == len(paths)
        if any(number == group[-1] for group in format.groups):
            listed = [path for path, _ in paths]
            assert len(set(listed)) == len(listed)
            if all(above.ordered for above in format.levels[: number + 1]):
                assert listed == sorted(listed)

    values = stored_values(tensor)
    assert not format.is_compact or len(paths) <= len(values) < len(paths) + 8
    dense, pattern = np.full(shape, tensor.fill_value, tensor.dtype), np.zeros(shape, bool)
    for path, position in paths:
        point = element_at(format, shape, path)
        if all(0 <= coordinate < size for coordinate, size in zip(point, shape)):
            dense[point], pattern[point] = values[position], True
        else:
            assert format.pads
    assert pattern.sum() == tensor.nnz
    return dense, pattern


def padded(format, pattern):
    """What a format stores when it is given a pattern: its last dense levels fill whole blocks."""
    points, blocks = np.indices(pattern.shape), np.zeros(pattern.shape, int)
    depth = max((n + 1 for n, level in enumerate(format.levels) if not level.pads), default=0)
    for variable in format.map[:depth]:
        size = level_size(variable, pattern.shape)
        if isinstance(variable, Digit):
            blocks = blocks * size + points[variable.of] // variable.divisor % max(size, 1)
        elif isinstance(variable, Difference):
            blocks = blocks * size + (points[variable.plus] - points[variable.minus]) % max(size, 1)
        else:
            blocks = blocks * size + points[variable]
    return np.isin(blocks, blocks[pattern]) | (depth == 0)
