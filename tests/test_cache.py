"""The caches only ever save time, whatever state they are in, and none grows without bound."""

import errno
import gc
import os
import pwd
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import full_disk, python

import sparsum as ss
from sparsum import compiler
from sparsum.array.tensor import data_of
from sparsum.backend import machine
from sparsum.backend.target import host
from sparsum.eager import dispatch
from sparsum.formats import types
from sparsum.formats.levels.compressed import Compressed
from sparsum.runtime import cache, launch
from sparsum.runtime import fingerprint as fingerprints
from sparsum.runtime.fingerprint import fingerprint
from sparsum.scalar.operators import Operator

COUNT_COMPILATIONS = """
from sparsum.backend import machine
compile, compiled = machine.object_code, []
machine.object_code = lambda *args: compiled.append(1) or compile(*args)
print(int((ss.asarray(np.eye(3), format="csr") @ np.arange(3.0)).sum()), len(compiled) > 0)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSUM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_processes_share_one_cache(folder):
    with ThreadPoolExecutor(3) as pool:
        assert [words[0] for words in pool.map(python, [COUNT_COMPILATIONS] * 3)] == ["3"] * 3
    assert python(COUNT_COMPILATIONS) == ["3", "False"]
    for entry in files(folder):
        entry.write_bytes(entry.read_bytes()[:-40] + b"\xff" * 40)
    assert python(COUNT_COMPILATIONS) == ["3", "True"]


def test_a_process_works_with_any_half_of_the_entries(folder):
    """Lowered text and object code are evicted apart."""
    assert python(COUNT_COMPILATIONS)[0] == "3"
    for is_text in (True, False):
        for entry in files(folder):
            if (b"define i64" in entry.read_bytes()) == is_text:
                entry.write_bytes(b"")
        assert python(COUNT_COMPILATIONS) == ["3", str(not is_text)]


def test_no_damage_goes_unnoticed(folder):
    cache.store("other", b"other code")
    (other,) = files(folder)
    cache.store("key", b"code")
    (entry,) = set(files(folder)) - {other}
    whole = entry.read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    cut = [whole[:n] for n in range(len(whole))]
    for damaged in [*flipped, *cut, whole + b"\0", other.read_bytes()]:
        entry.write_bytes(damaged)
        assert cache.load("key") is None
    cache.store("key", b"code")
    assert cache.load("key") == b"code"


def test_it_is_private(folder, monkeypatch):
    before = os.umask(0)
    cache.store("key", b"code")
    os.umask(before)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
    assert modes == {0o700, 0o600}
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
        assert cache.load("key") is None
    files(folder)[0].chmod(0o620)
    assert cache.load("key") is None


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*args, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.store("old", b"code")
    for name in ("open", "utime", "mkdir", "replace", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    cache.store("new", b"code")
    assert (cache.load("old"), cache.load("new")) == (b"code", None)


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    cache.store("key", b"code")
    assert cache.load("key") is None and folder.read_text() == "mine"


def test_a_user_without_a_home_does_without(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SPARSUM_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cache.remembered("key", lambda: b"code") == b"code" and not files(tmp_path)


def test_a_tilde_that_no_shell_has_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SPARSUM_CACHE_DIR", "~/kernels")
    cache.store("key", b"code")
    assert len(files(tmp_path / "kernels")) == 1


def test_a_full_disk_leaves_nothing_behind(folder):
    with full_disk(100):
        cache.store("key", bytes(1000))
    assert cache.load("key") is None and not files(folder)


def test_another_processor_or_toolchain_has_its_own_entries(folder, monkeypatch):
    monkeypatch.setattr(machine, "object_code", lambda *args: repr(next(numbers)).encode())
    numbers = iter(range(9))
    targets = [host(), *(replace(host(), **{f: "other"}) for f in ("triple", "cpu", "features"))]
    assert [cache.object_code("", target) for target in targets * 2] == [b"0", b"1", b"2", b"3"] * 2
    monkeypatch.setattr(machine, "TOOLCHAIN", "other")
    assert cache.object_code("", host()) == b"4"


def test_eviction_keeps_what_is_used_and_what_is_not_ours(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1000)
    monkeypatch.setattr(cache, "_FOLDERS", 2)
    cache.store("used", bytes(68))
    (notes := files(folder)[0].with_name("notes.kernel")).touch()
    for number in range(50):
        for path in files(folder):
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.load("used") is not None
        cache.store(str(number), bytes(68))
    assert notes.exists() and sum(path.stat().st_size for path in files(folder)) == 1000


def test_code_is_unloaded_once_nothing_refers_to_it(monkeypatch):
    def executable_bytes():
        lines = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = (words[0].split("-") for words in lines if "x" in words[1] and len(words) == 5)
        return sum(int(stop, 16) - int(start, 16) for start, stop in spans)

    def sizes_after_sums():
        for dtype in ("i1", "i2", "u1", "u2"):
            ones = np.ones(3, dtype)
            dispatch._runners.clear()
            gc.collect()
            assert ss.einsum("i,i->", vectors[dtype], ones) == 3
            yield executable_bytes()

    if not os.path.exists("/proc/self/maps"):
        pytest.skip("the memory map is read from /proc")
    vectors = {t: ss.asarray(np.ones(3, t), format="coo") for t in ("i1", "i2", "u1", "u2")}
    monkeypatch.setattr(compiler, "_executable", compiler._executable.__wrapped__)
    monkeypatch.setattr(launch, "function_for", launch.function_for.__wrapped__)
    first, *_, last = sizes_after_sums()
    assert last <= first


def test_types_stay_equal_after_their_number_is_forgotten():
    old = data_of(ss.asarray(np.eye(2), format="csr")).type
    types._identify.cache_clear()
    new = replace(old)
    assert new.token != old.token and {old: 1}[new] and new != replace(old, uniform=not old.uniform)


def test_a_warm_cache_spares_the_lowering(folder):
    script = """
import sys
print((ss.asarray(np.eye(3), format="csr") @ np.ones(3)).sum(), "sparsum.lower" in sys.modules)
"""
    assert [python(script) for _ in "12"] == [["3.0", "True"], ["3.0", "False"]]


def test_lowered_text_is_not_shared_with_another_processor_or_compiler(monkeypatch, request):
    def afresh():
        fingerprints._compiler.cache_clear()
        return fingerprint("job")

    request.addfinalizer(fingerprints._compiler.cache_clear)
    monkeypatch.setattr(fingerprints, "_IMPORTED", time.time())
    keys = [afresh(), afresh()]
    monkeypatch.setattr(fingerprints, "host", lambda: replace(host(), features="+other"))
    keys.append(afresh())
    monkeypatch.setattr(Path, "read_bytes", lambda path: b"edited")
    keys.append(afresh())
    assert keys[0] == keys[1] and len({*keys} - {None}) == 3
    monkeypatch.setattr(fingerprints, "_IMPORTED", 0)  # The files are newer than the running code.
    assert afresh() is None


def test_only_the_compilers_own_parts_have_fingerprints():
    class Mine(Compressed):
        pass

    def named(format, dtype=float):
        return fingerprint(data_of(ss.asarray(np.eye(8), format=format, dtype=dtype)).type)

    formats = ["csr", "csc", "sell(4,8)", "sell(8,8)", "bsr(2,2)", ss.Format("csr", crd_width=16)]
    names = {named(format, dtype) for format in formats for dtype in (float, "f4", "bfloat16")}
    assert len(names - {None}) == 18
    assert named(("dense", Mine())) is None
    assert fingerprint(Operator("add", expand=np.add)) is None


def test_code_for_tiny_inputs_is_optimized_once_it_is_hot(folder, monkeypatch):
    levels, compile = [], machine.object_code
    A = ss.asarray(np.random.default_rng(0).random((5, 7)), format="csf")
    x = np.random.default_rng(1).random(7)
    monkeypatch.setattr(machine, "object_code", lambda *a: levels.append(a[2]) or compile(*a))
    hot = ss.kernel("y(hot) = A(hot,j) * x(j) * x(j) + A(hot,j)")
    results = [hot(A=A, x=x).tobytes()]
    assert levels == [False]
    results += [hot(A=A, x=x).tobytes() for _ in range(20)]
    assert levels == [False, True] and len({*results}) == 1
