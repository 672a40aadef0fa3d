"""Repeats a call that only launches kernels from its tape, without walking the function."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xdsl.ir import Operation

from sparsum.array.replay import key_of
from sparsum.eager.operands import signature
from sparsum.lazy import tape
from sparsum.mlir import scalars
from sparsum.mlir.kernels.indexing import Structured
from sparsum.mlir.run.attributes import is_memref, is_tensor
from sparsum.mlir.run.machine import FAULTS, Values, callee_of

_REMEMBERED = 256

# None of these has an effect or reads an element, so every scalar follows from the key.
_PLUMBING = {
    "bufferization.alloc_tensor",
    "func.return",
    "sparse_tensor.convert",
    "tensor.cast",
    "tensor.dim",
    "tensor.empty",
    "tensor.splat",
}


def can_replay(function: Operation, callers: tuple[Operation, ...] = ()) -> bool:
    def is_plain(op: Operation) -> bool:
        if op.name == "func.call":
            return can_replay(callee_of(op), (*callers, function))
        return op.name in _PLUMBING or isinstance(op, Structured) or scalars.knows(op)

    blocks = function.regions[0].blocks
    if len(blocks) != 1 or function in callers or any(map(is_memref, blocks[0].arg_types)):
        return False
    return all(map(is_plain, blocks[0].ops))


def replaying(
    function: Operation, accept: Callable[[Values], Values], run: Callable[[Values], Values]
) -> Callable[[Values], Values]:
    """`run(accept(args))`, both of which are skipped for arguments like some earlier ones."""
    tensors = list(map(is_tensor, function.regions[0].block.arg_types))
    players: dict[Hashable, Callable[..., Sequence[Any]] | None] = {}

    def call(args: Values) -> Values:
        key, operands = key_of(args)
        if play := players.get(key):
            try:
                return play(*operands)
            except FAULTS:  # Nothing has changed, and the long way gives an error its place.
                players.pop(key, None)
        given = accept(args)
        taken = [value for value, is_data in zip(given, tensors, strict=True) if is_data]
        with tape.recording(taken) as steps:
            results = run(given)
        if key is not None and key not in players:
            if len(players) >= _REMEMBERED:
                players.clear()
            as_given = [*map(signature, taken)] == [*map(signature, operands)]
            players[key] = steps.player(results) if as_given and results else None
        return results

    return call
