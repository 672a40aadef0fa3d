"""The generated scanner agrees with Python's `float`, and with the slow reader."""

import io
from fractions import Fraction

import numpy as np
import pytest

from sparsum import files
from sparsum.errors import FileError
from sparsum.files import body, source, streams
from sparsum.files.fields import REAL
from sparsum.files.scanner import scan
from sparsum.runtime import threads


def scanned(words):
    """The values, and the words that the scanner left to its caller."""
    left = []

    def parse(unusual):
        left.extend(unusual)
        return np.array([float(word) for word in unusual])

    runs = scan("\n".join([*words, ""]).encode(), "%", (), REAL, parse)
    return np.concatenate([parts[:, 0] for _, parts in runs]), left


def assert_exact(words):
    values, left = scanned(words)
    expected = np.array([float(word) for word in words])
    assert [words[n] for n in np.flatnonzero(values.view("u8") != expected.view("u8"))] == []
    return left


@pytest.mark.parametrize("spelling", ["%r", "%.3e", "%.15g", "%.16e", "%.18e", "%.25e", "%.12f"])
def test_random_floats(spelling):
    rng = np.random.default_rng(0)
    numbers = np.concatenate([np.frombuffer(rng.bytes(80_000)), rng.normal(size=10_000)])
    words = [spelling % number for number in numbers[np.isfinite(numbers)].tolist()]
    assert len(assert_exact(words)) < len(words) / 100


def test_numbers_near_a_tie():
    rng, words = np.random.default_rng(1), []
    for number in (10.0 ** rng.uniform(-300, 300, 500)).tolist() + rng.uniform(
        1e14, 1e19, 500
    ).tolist():
        tie = (Fraction(number) + Fraction(np.nextafter(number, np.inf))) / 2
        for digits in 16, 17, 18, 19, 20, 25, 40:
            power = int(np.log10(number)) - digits
            words += [f"{int(tie / Fraction(10) ** power) + step}e{power}" for step in (-1, 0, 1)]
    assert_exact(words)


def test_edges():
    words = """0 -0 -0.0e999 .5 5. +1 1E+2 1e23 9007199254740993 4.9e-324 2.4e-324 1e-400 1e400 inf
        -Infinity 2.2250738585072011e-308 2.2250738585072014e-308 1.7976931348623157e308
        1.7976931348623159e308 1.9e308 0.99999999999999999 1e18446744073709551617
        1e-9223372036854775808"""
    assert_exact([*words.split(), "0." + "0" * 400 + "1e401", "1" + "0" * 400 + "e-400"])


def outcome(path):
    try:
        coords, values, shape = files.read(path)
    except FileError as error:
        return str(error)
    return coords.tolist(), values.dtype, values.tobytes(), shape


@pytest.mark.parametrize("field", ["real", "integer", "complex", "pattern"])
def test_damaged_text_is_read_as_the_slow_reader_does(tmp_path, monkeypatch, field):
    rng, path = np.random.default_rng(2), tmp_path / "a.mtx"
    value = {"real": " -12.5e1", "integer": " -125", "complex": " 1.5 2", "pattern": ""}[field]
    pieces = [*"0123456789+-.eEdD,%#x_ \t\r\n\f\0\xa0", "\r\n", "inf", "nan", "9" * 19, " % "]
    monkeypatch.setattr(source, "BLOCK", 32)
    for _ in range(250):
        text = [*"".join(f"{n} 1{n}{value}\n" for n in range(1, 7))]
        for at in rng.integers(len(text), size=rng.integers(1, 3)):
            text[at] = pieces[rng.integers(len(pieces))] + text[at] * rng.integers(2)
        head = f"%%MatrixMarket matrix coordinate {field} general\n99 199 6\n"
        path.write_bytes((head + "".join(text)).encode())
        with threads.forced(3):
            fast = outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(body.Body, "_runs", body.Body._batches)
            slow = outcome(path)
        assert fast == slow, "".join(text)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(tmp_path, monkeypatch, is_terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    files.write(path := tmp_path / "long.mtx", np.eye(3))
    monkeypatch.setattr("sys.stderr", screen := Screen())
    monkeypatch.setattr(streams, "SMALL", 0)
    monkeypatch.setattr(streams, "PATIENCE", 0)
    assert files.read(path).trace() == 3
    assert ("long.mtx:" in screen.getvalue()) == is_terminal
