"""Times one call on a noisy machine."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

ENOUGH_CALLS = 5
OVERRUN = 5  # How many budgets a slow call may spend on reaching ENOUGH_CALLS
TOLERATED_WAIT = 0.25  # The share of the time that threads may spend waiting for a core


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    # A thread pool that must share its cores can run a hundred times slower.
    disturbed: bool


def time_call(call: Callable[[], object], budget: float) -> Timing:
    """The lower quartile over about `budget` seconds of calls, each freeing its own result.

    Interference and cold caches only ever add time, so a low quantile repeats better than the
    median, and unlike the minimum it does not reward one lucky call among thousands.
    """
    times: list[float] = []
    spent = 0.0
    waited_before = seconds_waited_for_a_core()
    while spent < (budget if len(times) >= ENOUGH_CALLS else OVERRUN * budget):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
        spent += times[-1]
    waited = seconds_waited_for_a_core() - waited_before
    return Timing(sorted(times)[len(times) // 4], disturbed=waited > TOLERATED_WAIT * spent)


def seconds_waited_for_a_core() -> float:
    """The total over this process's threads, on Linux; zero elsewhere."""
    nanoseconds = 0
    for statistics in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread may have ended.
            nanoseconds += int(statistics.read_text().split()[1])
    return nanoseconds / 1e9
