"""One step of each microkernel of narrow operands, as LLVM IR: `sums += dot(left group, right group)`.

Both operands come as 32-bit words, each of which holds a group. Instructions take one register at a time, so
a row of a tile is handled as a list of such pieces.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

from ngraph.backends.llvm.builder import I8, I32, Builder, Value
from ngraph.support.microkernels import Microkernel
from ngraph.support.targets import Target

_WORD_BYTES = 4
_I16 = ir.IntType(16)
_X86_PMADDWD = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}


class _BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM's `bfloat`, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloatType)

    def __hash__(self) -> int:
        return hash(_BFloatType)


class DotProducts:
    """An emitter of the steps of one microkernel, for rows of `width` sums."""

    def __init__(self, build: Builder, target: Target, left: str, right: str, width: int) -> None:
        self._build = build
        self._target = target
        self._microkernel: Microkernel = target.microkernel(left, right)
        self._lanes = min(width, target.vector_bytes // _WORD_BYTES)
        self._bits = 8 * _WORD_BYTES * self._lanes
        self.words = ir.VectorType(I32, self._lanes)
        """The type of one piece of an operand."""
        steps: dict[str, Callable[[Value, Value, Value], Value]] = {
            "vpdpbusd": self._vpdpbusd,
            "vdpbf16ps": self._vdpbf16ps,
            "sdot": self._sdot,
            "pmaddwd": self._pmaddwd,
            "portable": self._portable,
        }
        self._step = steps[self._microkernel.instruction]
        self._cached_fields: dict[tuple[int, str, int], tuple[Value, list[Value]]] = {}

    def split(self, row: Value) -> list[Value]:
        """Cut a vector of sums or of words into pieces of one register."""
        starts = range(0, row.type.count, self._lanes)
        return [self._build.shuffle(row, row, range(start, start + self._lanes)) for start in starts]

    def join(self, pieces: Sequence[Value]) -> Value:
        """Undo `split`. The number of pieces is a power of two."""
        while len(pieces) > 1:
            lanes = range(2 * pieces[0].type.count)
            pieces = [
                self._build.shuffle(a, b, lanes) for a, b in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        return pieces[0]

    def add(self, sums: Sequence[Value], word: Value, columns: Sequence[Value]) -> list[Value]:
        """Return the pieces of a row of sums, with one word of the left operand times `columns` added."""
        left = self._build.splat(word, self.words)
        return [self._step(total, left, right) for total, right in zip(sums, columns, strict=True)]

    def _view(self, words: Value, element: Value, per_word: int) -> Value:
        return self._build.bitcast(words, ir.VectorType(element, self._lanes * per_word))

    def _vpdpbusd(self, sums: Value, left: Value, right: Value) -> Value:
        unsigned, signed = (left, right) if self._microkernel.left == "u8" else (right, left)
        operands = [sums, self._view(unsigned, I8, 4), self._view(signed, I8, 4)]
        # LLVM picks AVX-VNNI's encoding of this intrinsic where there is no AVX-512.
        return self._build.external(f"llvm.x86.avx512.vpdpbusd.{self._bits}", sums.type, operands)

    def _vdpbf16ps(self, sums: Value, left: Value, right: Value) -> Value:
        operands = [sums, self._view(left, _BFloatType(), 2), self._view(right, _BFloatType(), 2)]
        return self._build.external(f"llvm.x86.avx512bf16.dpbf16ps.{self._bits}", sums.type, operands)

    def _sdot(self, sums: Value, left: Value, right: Value) -> Value:
        operands = [sums, self._view(right, I8, 4), self._view(left, I8, 4)]
        return self._build.external("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, operands)

    def _pmaddwd(self, sums: Value, left: Value, right: Value) -> Value:
        """Multiply the even bytes as pairs of 16 bits, and then the odd ones."""
        name = "llvm.wasm.dot" if self._target.is_wasm else f"llvm.x86.{_X86_PMADDWD[self._bits]}"
        for a, b in self._paired_fields(left, right, _I16):
            sums = self._build.binary("add", sums, self._build.external(name, sums.type, [a, b]))
        return sums

    def _portable(self, sums: Value, left: Value, right: Value) -> Value:
        build = self._build
        for a, b in self._paired_fields(left, right, I32):
            if self._microkernel.left == "bf16":
                sums = build.intrinsic("fmuladd", [a, b, sums])
            else:
                sums = build.binary("add", sums, build.binary("mul", a, b))
        return sums

    def _paired_fields(self, left: Value, right: Value, lane: Value) -> list[tuple[Value, Value]]:
        left_fields = self._fields(left, self._microkernel.left, lane)
        right_fields = self._fields(right, self._microkernel.right, lane)
        return list(zip(left_fields, right_fields, strict=True))

    def _fields(self, words: Value, type: str, lane: Value) -> list[Value]:
        """Return the first element of each lane, then the second and so on, each widened to fill the lane."""
        # A piece serves every row of its step. The cache holds it too, so that its `id` is not reused.
        key = id(words), type, lane.width
        if key not in self._cached_fields:
            lanes = self._view(words, lane, I32.width // lane.width)
            self._cached_fields[key] = words, self._extract_fields(lanes, type)
        return self._cached_fields[key][1]

    def _extract_fields(self, lanes: Value, type: str) -> list[Value]:
        build = self._build
        element = lanes.type.element

        def apply(name: str, x: Value, number: int) -> Value:
            return build.binary(name, x, build.splat(element(number), lanes.type))

        if type == "bf16":  # A bf16 is the upper half of an f32.
            halves = [apply("shl", lanes, 16), apply("and", lanes, -(1 << 16))]
            return [build.bitcast(half, ir.VectorType(ir.FloatType(), self._lanes)) for half in halves]
        top = element.width - 8
        down = "ashr" if type == "i8" else "lshr"
        return [apply(down, apply("shl", lanes, top - start), top) for start in range(0, element.width, 8)]
