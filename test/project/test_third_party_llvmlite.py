"""Each of llvmlite's internals that ngraph relies on still behaves as it expects."""

import threading

import llvmlite.binding as llvm
from llvmlite import ir
from llvmlite.binding import ffi

from ngraph.support.third_party.llvmlite import emit_object_unlocked, global_lock, insert_text

I32 = ir.IntType(32)


def test_the_global_lock_holds_up_calls_into_llvm():
    caller = threading.Thread(target=llvm.get_process_triple)
    with global_lock():
        caller.start()
        caller.join(0.1)
        assert caller.is_alive()
    caller.join()


def test_object_code_is_emitted_without_the_global_lock(monkeypatch):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    source = "define i32 @one() { ret i32 1 }"
    expected = machine.emit_object(llvm.parse_assembly(source))
    module = llvm.parse_assembly(source)

    # Each call that takes the lock goes through one wrapper class.
    emit_wrapper = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    call_locked = type(emit_wrapper).__call__
    locked_calls = []

    def record(wrapper, *arguments):
        locked_calls.append(wrapper)
        return call_locked(wrapper, *arguments)

    monkeypatch.setattr(type(emit_wrapper), "__call__", record)
    assert emit_object_unlocked(machine, module) == expected
    assert locked_calls and emit_wrapper not in locked_calls


def test_instructions_given_as_text_mix_with_llvmlites_own():
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(I32, [I32]), "f")
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    (x,) = function.args
    doubled = builder.add(x, x)
    product = insert_text(builder, I32, f"mul i32 {doubled.get_reference()}, 3")
    insert_text(builder, ir.VoidType(), "fence seq_cst")
    builder.ret(builder.sub(product, x))

    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    (block,) = parsed.get_function("f").blocks
    assert [instruction.opcode for instruction in block.instructions] == ["add", "mul", "fence", "sub", "ret"]
