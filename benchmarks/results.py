"""What a run finds."""

from dataclasses import dataclass, field
from statistics import median_low

from benchmarks.libraries import BASELINE, OURS
from benchmarks.timing import Timing


@dataclass(frozen=True)
class Outcome:
    """One library's timing on each of its paths, or else why it has none."""

    paths: dict[str, Timing] = field(default_factory=dict)
    failure: str | None = None

    @staticmethod
    def median(turns: list["Outcome"]) -> "Outcome":
        """The middle timing of each path, unless the last turn failed."""
        if turns[-1].failure:
            return turns[-1]
        timings = {path: [t.paths[path] for t in turns if t.paths] for path in turns[-1].paths}
        return Outcome({path: median_low(own) for path, own in timings.items()})


@dataclass(frozen=True)
class Cell:
    """One kernel on one input, with an outcome for each library that has the kernel."""

    kernel: str
    input: str
    outcomes: dict[str, Outcome]
    least_bytes: int = 0

    def seconds(self, library: str | None) -> float | None:
        """The time of the library's fastest path."""
        timings = self.outcomes.get(library, Outcome()).paths.values()
        return min((timing.seconds for timing in timings), default=None)

    def speedup_over(self, library: str | None) -> float | None:
        ours, theirs = self.seconds(OURS), self.seconds(library)
        return theirs / ours if ours and theirs else None

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.outcomes if name != OURS and self.seconds(name)]
        return min(peers, key=self.seconds, default=None)

    @property
    def ratio_to_best(self) -> float | None:
        return self.speedup_over(self.best_peer)

    @property
    def ratio_to_scipy(self) -> float | None:
        return self.speedup_over(BASELINE)

    @property
    def disturbed(self) -> bool:
        return any(t.disturbed for found in self.outcomes.values() for t in found.paths.values())

    @property
    def failures(self) -> dict[str, str]:
        return {name: found.failure for name, found in self.outcomes.items() if found.failure}
