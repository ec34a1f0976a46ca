"""Instructions that add to each 32-bit lane the dot product of the small integers in two words."""

from tilecast.backends.cpu.lang.llvm_text import llvm_type
from tilecast.backends.cpu.lang.vec import Vec, call
from tilecast.ir.dtypes import I8, I16, I32, DType


def vpdpwssd(a: Vec, b: Vec, total: Vec) -> Vec:
    """Pairs of int16, in one instruction of VNNI."""
    name = f"llvm.x86.avx512.vpdpwssd.{32 * total.lanes}"
    return call(name, total, total, as_pairs(a), as_pairs(b))


def vpmaddwd(a: Vec, b: Vec, total: Vec) -> Vec:
    """Pairs of int16, in a multiplication and an addition of AVX2 or AVX-512."""
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    return _settled(total + call(name, total, as_pairs(a), as_pairs(b)))


def vpdpbusd(a: Vec, b: Vec, total: Vec) -> Vec:
    """Four signed bytes of `a` by unsigned ones of `b`, in one instruction of VNNI."""
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    return call(name, total, total, _regrouped(b, I8), _regrouped(a, I8))


def vpmaddubsw(a: Vec, b: Vec, total: Vec) -> Vec:
    """The same in AVX2 or AVX-512, but two go to each half of the total, which must fit int16."""
    name = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}[total.lanes]
    halves = as_pairs(total)
    products = call(name, halves, _regrouped(b, I8), _regrouped(a, I8))
    return _settled(as_words(halves + products))


def smlal(a: Vec, b: Vec, total: Vec) -> Vec:
    """Pairs of int16, in two widening multiply-adds of NEON."""
    for half in range(2):
        picks = range(half, 2 * total.lanes, 2)
        total += as_pairs(a).shuffle(picks).to(I32) * as_pairs(b).shuffle(picks).to(I32)
    return total


def add_pairs(a: Vec, b: Vec, total: Vec) -> Vec:
    """Pairs of int16, by what every CPU of the target's architecture has."""
    is_arm = total.builder.target.architecture == "aarch64"
    return (smlal if is_arm else vpmaddwd)(a, b, total)


def sdot(a: Vec, b: Vec, total: Vec) -> Vec:
    """Four signed bytes on each side, in one instruction of Arm's dotprod."""
    return _on_arm_bytes("sdot", a, b, total)


def smmla(a: Vec, b: Vec, total: Vec) -> Vec:
    """Two rows of eight signed bytes by two columns, into a 2 x 2 total: Arm's i8mm."""
    return _on_arm_bytes("smmla", a, b, total)


def _on_arm_bytes(instruction: str, a: Vec, b: Vec, total: Vec) -> Vec:
    name = f"llvm.aarch64.neon.{instruction}.v4i32.v16i8"
    return call(name, total, total, _regrouped(a, I8), _regrouped(b, I8))


def times_fraction(x: Vec, fraction: Vec) -> Vec:
    """x * fraction / 2**15 in int16, rounded half up."""
    name = {
        8: "llvm.aarch64.neon.sqrdmulh.v8i16",
        16: "llvm.x86.avx2.pmul.hr.sw",
        32: "llvm.x86.avx512.pmul.hr.sw.512",
    }[x.lanes]
    return call(name, x, x, fraction)


def as_pairs(words: Vec) -> Vec:
    return _regrouped(words, I16)


def as_words(pairs: Vec) -> Vec:
    return _regrouped(pairs, I32)


def _regrouped(x: Vec, dtype: DType) -> Vec:
    """The same bits, in lanes of another type."""
    lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
    return Vec(
        x.builder, x.builder.convert("bitcast", x.raw, llvm_type(dtype, lanes)), dtype, lanes
    )


def _settled(total: Vec) -> Vec:
    """Hides a sum from LLVM, which would regroup the additions until they spill from registers."""
    return total.holding(total.builder.call_at('asm "", "=v,0"', total.raw.type, [total.raw]))
