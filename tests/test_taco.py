"""`sparsum taco`. Its C is compiled with gcc and called as TACO's would be."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from support import assert_same, random_array

import sparsum as ss
from sparsum.backend import c
from sparsum.cli import main, taco_flags

M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])
ADDRESSES = ctypes.POINTER(ctypes.c_void_p)


class TacoTensor(ctypes.Structure):
    _fields_ = (
        ("order", ctypes.c_int32),
        ("dimensions", ctypes.POINTER(ctypes.c_int32)),
        ("csize", ctypes.c_int32),
        ("mode_ordering", ctypes.c_void_p),
        ("mode_types", ctypes.c_void_p),
        ("indices", ctypes.POINTER(ADDRESSES)),
        ("vals", ctypes.c_void_p),
        ("fill_value", ctypes.c_void_p),
        ("vals_size", ctypes.c_int32),
    )


def pack(shape, buffers):
    packed = TacoTensor(len(shape), (ctypes.c_int32 * len(shape))(*shape))
    packed.alive = {name: np.array(buffer) for name, buffer in buffers.items()}
    address = {name: array.ctypes.data for name, array in packed.alive.items()}.get
    pairs = [
        (ctypes.c_void_p * 2)(address(f"positions{n}"), address(f"coordinates{n}"))
        for n in range(len(shape))
    ]
    packed.indices, packed.vals = (ADDRESSES * len(shape))(*pairs), address("values")
    return packed


def unpack(packed, like):
    def read(name, buffer):
        at = packed.vals if name == "values" else packed.indices[int(name[-1])][name[0] == "c"]
        return np.frombuffer(ctypes.string_at(at, buffer.size * buffer.itemsize), buffer.dtype)

    assert packed.vals_size == like.buffers["values"].size
    return ss.from_buffers(
        like.format, like.shape, {n: read(n, b) for n, b in like.buffers.items()}
    )


CASES = [
    "A(i,j)=B(i,k)*C(k,j) -f=A:dd:0,1 -f=B:uq:0,1 -f=C:dd:0,1",
    "A(i,j)=B(i,k)*C(k,j) -f=A:ds -f=B:ds -f=C:ds",
    "A(i,j)=B(i,k)*C(k,j) -f=A:dd:1,0 -f=B:ds:1,0 -f=C:dd:1,0 -t=A:float -t=B:float -t=C:int8",
    "A(i,j)=B(i,j)+C(j,i)-2*D(i,j) -f=A:ss -f=B:ds -f=C:ss -f=D:uq",
    "A(i,j)=B(i,j)*C(i,k)*D(k,j) -f=A:ds -f=B:ds",
    "A(i,l)=B(i,j,k)*C(j,l)*D(k,l) -f=B:ucq",
    "A(k,i,j)=B(i,j,k) -f=A:sss -f=B:sss",
    "y(i)=alpha*A(i,j)*x(j)+z(i) -f=A:ds "
    "-s=split(i,i0,i1,8),parallelize(i0,CPUThread,NoRaces),unroll(j,2)",
    "y(j)=A(i,j)*x(i)+1 -f=A:ds -t=A:complexdouble -t=y:complexdouble",
    "y(i)=A(i,j)*(B(j,k)*x(k)) -f=A:ds -f=B:ds -s=precompute(B(j,k)*x(k),j,jw)",
    "int=in(for)*main(for) -f=in:s -f=main:s",
    "y(i)=x(i+j)*w(j) -f=x:s",
]


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("line", CASES)
def test_the_c_computes_what_the_kernel_does(line, tmp_path):
    assert main(["taco", *line.split(), "-prefix=my_", f"-write-source={tmp_path}/k.c"]) == 0
    options = [
        "-O1",
        "-std=gnu99",
        "-fopenmp",
        "-Wall",
        "-Werror",
        "-Wno-unused",
        "-shared",
        "-fPIC",
    ]
    subprocess.run(["gcc", *options, "k.c", "-o", "k.so", "-lm"], cwd=tmp_path, check=True)

    flags, rng = taco_flags.parse(line.split()), np.random.default_rng(0)
    kernel, extents = (
        ss.kernel(flags.expression, formats=flags.formats),
        {"i": 150, "j": 70, "k": 90},
    )
    operands = {}
    for element in ss.notation.syntax.elements(kernel.statement.value):
        shape = [sum(extents.get(index, 5) for index in s.names) for s in element.subscripts]
        array = random_array(
            rng, shape, flags.types.get(element.name, np.dtype(float)), 0.3 if shape else 9
        )
        operands[element.name] = ss.asarray(array, format=flags.formats.get(element.name, "dense"))
    expected = kernel(**operands).asformat(flags.formats.get(kernel.statement.name, "dense"))

    library = ctypes.CDLL(str(tmp_path / "k.so"))
    inputs = [ctypes.byref(pack(tensor.shape, tensor.buffers)) for tensor in operands.values()]
    out = pack(expected.shape, {})
    assert library.my_evaluate(ctypes.byref(out), *inputs) == 0
    assert_same(unpack(out, expected), expected.to_numpy())
    out = pack(expected.shape, {})
    assert library.my_assemble(ctypes.byref(out), *inputs) == 0
    ctypes.memset(out.vals, 1, out.vals_size * expected.dtype.itemsize)
    assert library.my_compute(ctypes.byref(out), *inputs) == 0
    assert_same(unpack(out, expected), expected.to_numpy())


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_extreme_constants_keep_their_values_in_c(tmp_path):
    numbers = [np.int64(-(2**63)), np.uint64(2**64 - 1), np.complex64(complex(0.1, -np.inf))]
    lines = [
        f"{c.c_type(x.dtype)} x{n} = {c.literal(x.item(), x.dtype)};" for n, x in enumerate(numbers)
    ]
    (tmp_path / "k.c").write_text(c.PRELUDE + "\n".join(lines))
    subprocess.run(["gcc", "-Werror", "-shared", "k.c", "-o", "k.so"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "k.so"))
    for n, x in enumerate(numbers):
        assert bytes((ctypes.c_char * 8).in_dll(library, f"x{n}")) == x.tobytes()


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_full_arena_refuses_more_buffers(tmp_path):
    program = """int main(void) {
      arena_t arena = {.count = 0};
      while (arena.count <= 1024 && take(&arena, 1, 1, false)) {}
      return arena.count != 1024;
    }"""
    (tmp_path / "k.c").write_text(c.PRELUDE + program)
    subprocess.run(["gcc", "-Wall", "-Werror", "k.c", "-o", "k"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "k"]).returncode == 0


@pytest.mark.parametrize(
    ("flag", "present", "absent"),
    [
        ("-print-nocolor", "int compute(taco_tensor_t *y, taco_tensor_t *A", "int evaluate"),
        ("-print-assembly", "int assemble(", "int compute"),
        ("-print-kernels", "#pragma omp parallel for", "\x1b"),
        ("-print-concrete", "out(i) = sum(j", "#include"),
    ],
)
def test_printing(capsys, flag, present, absent):
    assert main(["taco", "y(i) = A(i,j) * x(j)", "-f=A:ds", flag]) == 0
    printed = capsys.readouterr().out
    assert present in printed and absent not in printed


def test_computing_on_files_and_generated_tensors(tmp_path, capsys):
    ss.save(tmp_path / "A.mtx", M)
    flags = [f"-i=A:{tmp_path}/A.mtx", "-g=x:d", f"-o=y:{tmp_path}/y.tns", "-time=3", "-nthreads=2"]
    assert main(["taco", "y(i)=A(i,j)*x(j)", "-f=A:ds", *flags]) == 0
    assert_same(ss.load(tmp_path / "y.tns"), M @ np.arange(3))
    assert "Compute:" in capsys.readouterr().out
    assert (
        main(["taco", "A(i,j)=B(i,j)*c(j)", "-f=B:ss", "-d=i:7", "-d=c:90", "-g=B:s", "-g=c:r"])
        == 0
    )
    assert "A size: (7 x 90)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("-cuda", "-cuda is not a flag"),
        ("-f=A:dx", "-f=B:ds"),
        ("-f=A:d", "1 dimensions"),
        ("-f=Z:ds", "has no Z"),
        ("-prefix=a;b", "cannot read"),
        ("-g=A:s", "give x"),
        ("-s=reorder(k)", "no loop k"),
    ],
)
def test_refusals(capsys, flag, words):
    assert main(["taco", "y(i)=A(i,j)*x(j)", flag]) == 1
    assert words in capsys.readouterr().err
