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
        """The call of an intrinsic for a waiting loop, if there is one."""
        architecture = self.triple.partition("-")[0]
        calls = {"x86_64": "x86.sse2.pause()", "aarch64": "aarch64.isb(i32 15)"}
        return calls.get(architecture.replace("arm64", "aarch64"), "")

    @property
    def masked_memory(self) -> bool:
        """Whether one instruction loads or stores the chosen lanes of a vector."""
        return self.has("avx2")


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
