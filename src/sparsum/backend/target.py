"""The processor that code is generated for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """A processor in LLVM's terms. `features` is a list such as `+avx2,-avx512f`."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def pause(self) -> str:
        """The instruction for a waiting loop, if there is one."""
        architecture = self.triple.partition("-")[0]
        return {"x86_64": "pause", "aarch64": "isb", "arm64": "isb"}.get(architecture, "")

    @property
    def masked_memory(self) -> bool:
        """Whether one instruction loads or stores the chosen lanes of a vector."""
        return self.has("avx2")


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
