"""Turn the procedure of a compiled Python loop into a function that Python can call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from lazyjit.backends import diskcache
from lazyjit.backends.cpu import loader, sweeps, target
from lazyjit.backends.cpu.builder import WORD, FunctionBuilder, Module, Value
from lazyjit.backends.cpu.primitives import Arithmetic, element_of
from lazyjit.backends.interface import CompileError
from lazyjit.ir import procedure as ir
from lazyjit.ir.hashing import blake2b
from lazyjit.ir.procedure import Procedure, Register
from lazyjit.ir.scalar import BOOL, DType

# LLVM must not put other arithmetic in place of a call of the C library.
_ATTRIBUTES = '"no-builtins" "min-legal-vector-width"="512"'
# Sweeps are vector code already, and checks are hoisted already. LLVM's standard pipeline takes
# over twice as long. `new_gvn`, llvmlite's only value numbering, aborts on some loops.
_PASSES = (
    *("sroa", "sccp", "simplify_cfg", "instruction_combine", "jump_threading"),
    *("aggressive_dce", "loop_rotate", "instruction_combine", "simplify_cfg"),
)


def _element(dtype: DType) -> str:
    return "i1" if dtype == BOOL else element_of(dtype)


def _crossing(procedure: Procedure) -> list[Register]:
    """The registers that some block reads before it has assigned them."""
    found: dict[Register, None] = {}
    for block in procedure.blocks:
        assigned: set[Register] = set()
        for statement in block.statements:
            unknown = (x for x in statement.sources if type(x) is Register and x not in assigned)
            found.update(dict.fromkeys(unknown))
            assigned.update(statement.targets)
    return list(found)


class _Body(FunctionBuilder):
    def block(self) -> AbstractContextManager[None]:
        """A scope whose values no other block shares."""
        return self._scope(conditional=True)

    def label(self, name: str) -> None:
        self._label(name)

    def new_label(self) -> str:
        return self._name()


class _Renderer:
    def __init__(self, procedure: Procedure) -> None:
        self._module = Module()
        self._module.attributes = _ATTRIBUTES
        code = self._code = _Body(self._module, "kernel", WORD, [WORD], hidden=False)
        self._arithmetic = Arithmetic(code, target.host(), usual_bytes=8)
        self._homes = {r: code.stack(_element(r.dtype), 1) for r in _crossing(procedure)}
        self._values: dict[Register, Value] = {}
        self._assign([ir.FRAME], code.parameters)
        code.line("br label %b0")
        for label, block in enumerate(procedure.blocks):
            self._values = {}
            with code.block():
                code.label(f"%b{label}")
                for statement in block.statements:
                    self._assign(statement.targets, self._results(statement))
                leaves = block.then is None
                code.line(f"ret i64 {block.result}" if leaves else f"br label %b{block.then}")
        code.label("%unreached")
        self._module.definitions["kernel"] = str(code)
        self._module.define_strip(1)

    def __str__(self) -> str:
        return str(self._module)

    def _assign(self, targets: Sequence[Register], values: Sequence[Value]) -> None:
        for register, value in zip(targets, values, strict=True):
            self._values[register] = value
            if register in self._homes:
                self._homes[register].store(value)

    def _value(self, source: ir.ProcedureOperand) -> Value:
        if isinstance(source, ir.Immediate):
            return self._arithmetic.constant(source.dtype, source.bits)
        if source not in self._values:
            self._values[source] = self._homes[source].load(_element(source.dtype))
        return self._values[source]

    def _results(self, statement: ir.ProcedureStatement) -> Sequence[Value]:
        code, arithmetic = self._code, self._arithmetic
        values = list(map(self._value, statement.sources))
        dtype = statement.targets[0].dtype if statement.targets else statement.sources[-1].dtype

        def pointer() -> Value:
            return code.convert("inttoptr", values[0], "ptr")

        match statement:
            case ir.Evaluate(routine=routine, sources=registers):
                by_number: Any = {r.number: x for r, x in zip(registers, values, strict=True)}
                return arithmetic.apply(routine, by_number)
            case ir.Move():
                return values
            case ir.Checked(op=op):
                element, sign = values[0].element, "s" if dtype.kind == "i" else "u"
                name = f"llvm.{sign}{op}.with.overflow.{element}"
                pair = code.call(name, f"{{{element}, i1}}", *values)
                parts = enumerate((element, "i1"))
                return [code.effect(f"extractvalue {pair}, {k}", part) for k, part in parts]
            case ir.Read():
                loaded = pointer().at(values[1], "i8").load(element_of(dtype))
                return [arithmetic.from_memory(loaded, dtype)]
            case ir.WriteMemory():
                pointer().at(values[1], "i8").store(arithmetic.to_memory(values[2], dtype))
            case ir.CallAddress(targets=targets):
                result = code.call(pointer(), element_of(dtype) if targets else "void", *values[1:])
                return [result] * len(targets)
            case ir.Sweep():
                return sweeps.render(code, statement, values)
            case ir.Fork(label=label, is_rare=is_rare):
                rest = code.new_label()
                code.line(f"br {values[0]}, label %b{label}, label {rest}{', !prof !0' * is_rare}")
                code.label(rest)
        return []


def _object_code(source: str, host: target.Target) -> bytes:
    """By llvmlite alone, which spares a first call the import of Numba."""
    import llvmlite.binding as llvm  # which a warm start does without

    machine = target.machine(host.triple, host.cpu, host.features, **target.addressing(host.triple))
    try:
        # In a context of its own, since other threads may be using LLVM's global one.
        module = llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = host.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM rejected a loop: {error}") from error
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def load(procedure: Procedure) -> Callable[[int], int]:
    routines = (x.routine for x in ir.statements_of(procedure) if type(x) is ir.Evaluate)
    codes = diskcache.code_digest(map(target.host().code_of, routines))
    name = blake2b((ir.procedure_text(procedure) + codes).encode(), digest_size=16).hexdigest()
    loaded = loader.LoadedKernel(name, lambda: str(_Renderer(procedure)), None, _object_code)
    prototype = ctypes.PYFUNCTYPE if procedure.holds_lock else ctypes.CFUNCTYPE
    function: Any = prototype(ctypes.c_int64, ctypes.c_int64)(loaded.address)
    function.library = loaded  # whose memory goes with it
    return function  # type: ignore[no-any-return]
