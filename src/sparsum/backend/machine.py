"""LLVM's optimizer, code generator and linker."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import count
from typing import Any, TypeAlias

import llvmlite
import llvmlite.binding as llvm

from sparsum.backend.target import Target, host

_OPTIMIZATION_LEVEL = 2

# What decides the machine code besides the text and the target. Raise the revision with any
# change to this file's options, so that cached code is compiled again.
TOOLCHAIN = f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}, revision 1"

# Loaded code, which maps each export to its address. It is unloaded when this is freed.
Library: TypeAlias = Any

_library_numbers = count()


def object_code(text: str, target: Target, optimized: bool = True) -> bytes:
    if optimized:
        return bytes(_machine(target).emit_object(_optimize(text, target)))
    return bytes(_machine(target, level=0).emit_object(_parse(text, target)))


def assembly(text: str, target: Target, library: bytes | None = None) -> str:
    """The code includes what it calls of the `library`, which is bitcode."""
    return str(_machine(target).emit_assembly(_optimize(text, target, library)))


def link(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Library:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return builder.link(_linker(), f"sparsum{next(_library_numbers)}")


def _parse(text: str, target: Target, library: bytes | None = None) -> Any:
    module = llvm.parse_assembly(text, context := llvm.create_context())
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    if library:
        linked = llvm.parse_bitcode(library, context)
        linked.triple, linked.data_layout = module.triple, module.data_layout
        for function in linked.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        module.link_in(linked)
        for function in module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
    module.verify()
    return module


def _optimize(text: str, target: Target, library: bytes | None = None) -> Any:
    module = _parse(text, target, library)
    # The loops arrive in their final shape. LLVM cannot know that most of them are short.
    options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMIZATION_LEVEL)
    options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
    options.slp_vectorization = False
    passes = llvm.create_pass_builder(_machine(target), options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # In llvmlite 0.50 the empty `_dispose` of another base class hides this one, and 80 KB leak.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


@cache
def _machine(target: Target, level: int = _OPTIMIZATION_LEVEL) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=level,
        reloc="pic",
        codemodel="small",
    )


@cache
def _linker() -> Any:
    _machine(host())
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
