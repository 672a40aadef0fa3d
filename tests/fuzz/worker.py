"""Runs programs in a process that may crash, and shrinks those that fail."""

import faulthandler
import multiprocessing
import signal
import traceback
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from fuzz import cases
from fuzz.dice import Dice

_SECONDS = 60  # Of processor time for one program, after which it counts as hung.


def attempt(seed, plain, sets):
    """How the cases ended, what went wrong if anything did, and the paths of the choices."""
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    dice = Dice(seed, plain)
    try:
        return cases.run(dice, sets), None, []
    except Exception:
        return Counter(), traceback.format_exc(limit=-4), list(dice.used)


class Worker:
    def __init__(self):
        self.pool = None

    def attempt(self, *args):
        # A new process now and then drops what the compiler has cached in memory.
        self.pool = self.pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=300
        )
        try:
            return self.pool.submit(attempt, *args).result()
        except BrokenProcessPool:
            self.pool = None
            return Counter(), "The process crashed or hung.\n", []

    def shrink(self, seed, plain, sets, fault, paths):
        """Makes each stream of choices plain in turn, outermost first, if it then still fails."""
        tried = {""}
        while left := [path for path in paths if path not in tried]:
            tried.add(path := min(left, key=lambda path: path.count("/")))
            if not Dice(seed, plain, path).is_plain:
                _, simpler, used = self.attempt(seed, [*plain, path], sets)
                if simpler:
                    plain, fault, paths = [*plain, path], simpler, used
        return plain, fault
