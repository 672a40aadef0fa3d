"""The `sparsum` command."""

import argparse
import sys
from pathlib import Path

import sparsum as ss
from sparsum import files
from sparsum.array.tensor import data_of
from sparsum.cli import opt, run
from sparsum.cli.info import describe
from sparsum.compiler import STAGES
from sparsum.eager.picture import spy
from sparsum.errors import ArgumentError, MlirError
from sparsum.files import streams


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        if argv[:1] == ["taco"]:  # Its flags are not of the kind that argparse reads.
            from sparsum.cli import taco

            taco.main(argv[1:])
        else:
            arguments = _parser().parse_args(argv)
            arguments.run(arguments)
    except MlirError as error:
        print(error if error.line else f"sparsum: {error}", file=sys.stderr)
        return 1
    except (ss.SparsumError, OSError) as error:
        print(f"sparsum: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sparsum", description="A sparse tensor compiler.")
    parser.add_argument("--version", action="version", version=f"sparsum {ss.__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    einsum = commands.add_parser(
        "einsum",
        help="compute an einsum on files",
        description="Computes an einsum on .mtx, .tns, .npz and binsparse files.",
        epilog='example: sparsum einsum "ij,jk->ik" A.mtx B.mtx.gz -o C.mtx',
    )
    einsum.add_argument("subscripts", help="as for numpy.einsum")
    einsum.add_argument("operands", nargs="+", metavar="file")
    einsum.add_argument("-o", "--output", metavar="FILE", help="default: describe the result")
    einsum.add_argument(
        "--format", help="the result's format, such as csr, bsr(3,3) or dense,hashed"
    )
    einsum.add_argument("--threads", type=int, metavar="N", help="default: all cores")
    einsum.add_argument("--print", choices=STAGES, dest="stage", help="show a stage, and stop")
    einsum.set_defaults(run=_einsum)

    info = commands.add_parser(
        "info",
        help="describe a file",
        description="Prints a file's shape and structure, and its size in each format.",
    )
    info.add_argument("file")
    info.add_argument("--spy", metavar="PNG", type=Path, help="also draw where the entries are")
    info.set_defaults(run=_info)
    run.add_parser(commands)
    opt.add_parser(commands)
    commands.add_parser("taco", help="take TACO's command line; see sparsum taco -help")
    return parser


def _info(arguments: argparse.Namespace) -> None:
    if arguments.spy and arguments.spy.suffix.lower() != ".png":
        raise ArgumentError(f"--spy writes a PNG, so {arguments.spy} must end in .png")
    tensor = ss.load(arguments.file)
    print(*describe(tensor), sep="\n")
    if arguments.spy:
        streams.replace(arguments.spy, spy(data_of(tensor.with_fill(0)), 800))


def _einsum(arguments: argparse.Namespace) -> None:
    if arguments.output:
        files.check_extension(arguments.output)
    if arguments.threads is not None:
        ss.set_num_threads(arguments.threads)
    loaded = {path: ss.load(path) for path in dict.fromkeys(arguments.operands)}
    terms = arguments.subscripts.partition("->")[0].split(",")
    operands = [loaded[path] for path in arguments.operands]
    if len(terms) == len(operands):
        operands = list(map(_as_written, terms, operands))

    if arguments.stage:
        print(
            ss.source(
                arguments.subscripts, *operands, format=arguments.format, stage=arguments.stage
            )
        )
        return
    result = ss.einsum(arguments.subscripts, *operands, format=arguments.format)
    if arguments.output:
        ss.save(arguments.output, result)
    else:
        print(f"{result}")


def _as_written(term: str, tensor: ss.Tensor) -> ss.Tensor:
    """Matrix Market has no vectors, so one subscript takes a single row or column as one."""
    if len(term.strip()) != 1 or tensor.ndim != 2 or 1 not in tensor.shape:
        return tensor
    subscripts = "ij->i" if tensor.shape[1] == 1 else "ij->j"
    vector: ss.Tensor = ss.einsum(
        subscripts, tensor, format="dense" if tensor.format.is_dense else "csf"
    )
    return vector
