"""Every parser meets damaged text. It must accept it, or say what is wrong and where, at once.

What it accepts is also used, since a number that nothing checks does its harm later.
"""

import contextlib
import functools
import io
import os
import random
import re
import signal
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sparsum as ss
from sparsum import cli
from sparsum.mlir import syntax
from sparsum.runtime import memory

CASES = int(os.environ.get("SPARSUM_CASES", "40"))
HERE = Path(__file__).parent
PATIENCE = 30  # Seconds of processor time

PIECES = re.compile(r"\d+|[A-Za-z_]+|\s+|.", re.DOTALL)
NUMBERS = [0, 1, 2, 3, -1, 64, 65, 2**16, 2**31 - 1, 2**31, 2**32, 2**62, 2**63, 2**64, 10**400]
ODD = [*"\0\n\r\t\\\"'#%{}[]()<>,:=-+*/.?é²٣\u2028\ufeff", "...", "->", "1e999", "nan", "9" * 5000]


def mutated(rng, samples):
    pieces = PIECES.findall(rng.choice(samples))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(pieces) + 1)
        stop, other = start + rng.choice([0, 1, 1, 2, 5]), PIECES.findall(rng.choice(samples))
        match rng.randrange(8):
            case 0:
                del pieces[start : rng.choice([start + 1, stop, stop, None])]
            case 1:
                pieces[start:stop] = other[rng.randrange(len(other)) :][: rng.randint(1, 6)]
            case 2:
                pieces[start:stop] = [rng.choice(ODD)]
            case 3:
                pieces[start:stop] *= rng.choice([2, 2, 3, 70, 3000])
            case 4 | 5 if places := [n for n, piece in enumerate(pieces) if piece.isdigit()]:
                pieces[rng.choice(places)] = str(rng.choice(NUMBERS))
            case _ if places := [n for n, piece in enumerate(pieces) if piece.isalpha()]:
                pieces[rng.choice(places)] = rng.choice([p for p in other if p.isalpha()] or "a")
    return "".join(pieces)


@contextlib.contextmanager
def within_limits():
    def hang(*_):
        pytest.fail("it hangs")

    before = signal.signal(signal.SIGPROF, hang)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        with memory.limited(2**27), warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def fuzz(samples, read, use=None, place="", cases=CASES):
    """A refusal by `read` must match `place`, and be short enough to read."""
    for seed in range(cases):
        text = mutated(random.Random(seed), samples)
        try:
            with within_limits():
                try:
                    found = read(text)
                except ss.SparsumError as error:
                    assert re.search(place, str(error)) and len(str(error)) < 4000, str(error)[:300]
                    continue
                with contextlib.suppress(ss.SparsumError):
                    use and use(found)
        except BaseException as error:
            error.add_note(f"seed {seed}: {text[:2000]!r}")
            raise


def ones(*shape):
    return ss.asarray(np.ones(shape), format="csf")


STATEMENTS = [
    "A(i,j) = B(i,k) * C(k,j)",
    "a(i) = 2.5 * B(i,j) * c(j) - d(i) / (3 + -e)",
    "y(i) = B(2*i + j + 1, k) * w(j) + in(i)",
]


def test_index_notation():
    def use(kernel):
        from sparsum.notation.syntax import elements

        ranks = {e.name: len(e.subscripts) for e in elements(kernel.statement.value)}
        kernel.source(**{n: np.ones([4] * min(rank, 4)) for n, rank in ranks.items()})

    fuzz(STATEMENTS, ss.kernel, use, r"^column \d+: |['\"]|write =", 2 * CASES)


def test_einsum_subscripts():
    def read(text):
        return ss.source(text, *[ones(3, 3)] * min(text.count(",") + 1, 70), stage="nest")

    fuzz(["ij,jk->ik", "...i, i... -> ...", "ii->i", "ij,ij,kj"], read, None, "'", 2 * CASES)


FORMATS = [
    *["bsr(2,3)", "2:4", "sell(8,64)", "coo(aos)", "dense,hashed", "dense,delta[8]"],
    "compressed(nonunique,nonordered),singleton(soa)",
    "(i, j) -> (j - i : compressed, j : bitmap)",
    "(i, j) -> (i : sorted[16], j : sliced[4])",
    "(i, j) -> (i floordiv 2 : dense, j floordiv 4 : compressed, i mod 2 : dense, j mod 4 : dense)",
    "map = (a, b) -> (a : batch, b floordiv 4 : dense, b mod 4 : structured[2, 4])",
]


def test_formats():
    matrix = np.eye(3, 8)

    def use(format):
        assert ss.Format(str(format)) == format
        np.testing.assert_array_equal(ss.asarray(matrix, format=format).to_numpy(), matrix)

    fuzz(FORMATS, ss.Format, use)


SCHEDULES = [
    "split(i,a,b,32), reorder(a,b,k,j), parallelize(a,CPUThread,NoRaces), unroll(j,4)",
    "fuse(i,j,f), pos(f,p,B), split(p,a,b,16), parallelize(a,CPUThread,Atomics)",
    "reorder(i,k,j), precompute(B(i,k)*C(k,j),j,w), bound(j,n,4,MaxExact), vectorize(n)",
    "split(i,a,b,8), split(b,c,d,2), parallelize(a,GPUBlock,IgnoreRaces), collapse(c,d,e)",
]


def test_schedules():
    def read(text):
        return ss.kernel(STATEMENTS[0], schedule=text)

    def use(kernel):
        kernel.source(B=ones(4, 4), C=np.ones((4, 4)), stage="vector")

    fuzz(SCHEDULES, read, use, r"\w+\(|'|column \d+", 2 * CASES)


def command(*words):
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        if cli.main([*words]):
            raise ss.SparsumError(err.getvalue())


def test_taco_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        "y(i)=A(i,j)*x(j) -f=A:ds:1,0 -t=A:float -d=i:10 -print-concrete -prefix=p_",
        "y(i)=A(i,j)*x(j) -f=A:uq -d=A:4,5 -g=A:s -g=x:d -nthreads=2 -s=split(i,a,b,2)",
    ]
    fuzz(lines, lambda text: command("taco", *text.split(" ")), place="^sparsum: error: ")


@functools.cache
def mlir_samples(folder):
    return [path.read_text() for path in sorted((HERE / folder).glob("*.mlir"))]


def test_mlir_text():
    def use(module):
        text = syntax.show(module)
        assert syntax.show(syntax.parse(text, "again")) == text

    read = functools.partial(syntax.parse, name="x.mlir")
    fuzz(
        [*mlir_samples("mlir_text"), *mlir_samples("mlir_programs")],
        read,
        use,
        r"^x.mlir:\d+:\d+: ",
    )


def loaded(path, content):
    path.write_bytes(content)
    tensor = ss.load(path)
    # Building it again checks its structure.
    assert (
        tensor.format.is_dense or ss.from_buffers(tensor.format, tensor.shape, tensor.buffers).ndim
    )


TEXTS = {
    "x.mtx": [
        "%%MatrixMarket matrix coordinate real general\n% note\n3 4 3\n1 1 1.5\n2 4 -2e3\n3 2 7\n",
        "%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 1 3 4\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
    ],
    "x.tns": ["1 1 1 1.5\n2 3 1 4\n", "# extended FROSTT format\n2 2\n3 4\n1 1 2.0\n3 4 -1\n"],
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(tmp_path, name):
    fuzz(TEXTS[name], lambda text: loaded(tmp_path / name, text.encode()), None, name, 4 * CASES)


def saved(path, format):
    ss.save(path, ss.asarray(np.arange(12.0).reshape(3, 4) % 3, format=format))
    return path.read_bytes()


def test_binsparse_descriptors(tmp_path):
    path, archives = tmp_path / "x.bsp.npz", []
    for format in ("csr", "coo", "dcsc", "dense", "bsr(3,2)"):
        archives.append(dict(np.load(io.BytesIO(saved(path, format)))))

    for arrays in archives:

        def read(text, arrays=arrays):
            np.savez(stream := io.BytesIO(), **arrays | {"binsparse": text})
            loaded(path, stream.getvalue())

        fuzz([" ".join(arrays["binsparse"].item().split())], read, place=path.name)


@pytest.mark.parametrize("name", ["x.npz", "x.bsp.npz"])
def test_members_of_archives(tmp_path, name):
    """Each is damaged under a checksum that is right."""
    with zipfile.ZipFile(io.BytesIO(saved(tmp_path / name, "csr"))) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    for damaged in members:

        def read(text, damaged=damaged):
            with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
                for member, data in (members | {damaged: text.encode("latin-1", "ignore")}).items():
                    archive.writestr(member, data)
            loaded(tmp_path / name, stream.getvalue())

        fuzz([members[damaged].decode("latin-1")], read, place=name, cases=CASES // 2)


@pytest.mark.parametrize("name", ["x.npz", "x.mtx.gz", "x.tns.xz", "x.mtx.bz2", "x.h5"])
def test_damaged_bytes(tmp_path, name):
    def read(text):
        loaded(tmp_path / name, text.encode("latin-1", "ignore"))

    fuzz([saved(tmp_path / name, "csr").decode("latin-1")], read, place=name)
