"""Instructions that add to each 32-bit lane the dot product of the small integers in two words."""

from llvmlite import ir

from tilecast.backends.cpu.lang.vec import Vec, call, llvm_type
from tilecast.ir.dtypes import I16


def vpdpwssd(a: Vec, b: Vec, total: Vec) -> Vec:
    """Pairs of int16, in one instruction of VNNI."""
    name = f"llvm.x86.avx512.vpdpwssd.{32 * total.lanes}"
    arguments = [total.raw, as_pairs(a).raw, as_pairs(b).raw]
    return total.holding(call(total.builder, name, total.raw.type, arguments))


def vpmaddwd(a: Vec, b: Vec, total: Vec) -> Vec:
    """Pairs of int16, in a multiplication and an addition of AVX2 or AVX-512."""
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    products = call(total.builder, name, total.raw.type, [as_pairs(a).raw, as_pairs(b).raw])
    return _settled(total + total.holding(products))


def as_pairs(words: Vec) -> Vec:
    """The same bits, as int16."""
    lanes = words.lanes * words.dtype.itemsize // I16.itemsize
    return Vec(words.builder, words.builder.bitcast(words.raw, llvm_type(I16, lanes)), I16, lanes)


def _settled(total: Vec) -> Vec:
    """Hides a sum from LLVM, which would regroup the additions until they spill from registers."""
    identity = ir.FunctionType(total.raw.type, [total.raw.type])
    return total.holding(total.builder.asm(identity, "", "=v,0", [total.raw], side_effect=False))
