"""Vectors of floats as Numba types. Most have `LANES` floats, one SIMD register of the target.

Numba's auto-vectorizer fails on loops that carry a neighbor between iterations, and on bicubic
sampling. With explicit vectors LLVM only has to choose instructions. No access checks bounds.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

Vector = Any
Pointer = Any

# Decorators for functions that only compiled code calls. Omitting the wrappers saves compile time.
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled = numba.njit(**_OPTIONS)
inlined = numba.njit(forceinline=True, **_OPTIONS)


def get_lane_count(target_features: str) -> int:
    """Return the floats per register, given LLVM's feature string, such as "+avx,-avx512f"."""
    if "+avx512f" in target_features:
        return 16
    return 8 if "+avx" in target_features else 4


# The tuple (triple, CPU name, features) is also part of the key of Numba's cache.
LANES = get_lane_count(cpu_target.target_context.codegen().magic_tuple()[2])
CACHE_LINE_FLOATS = 16
INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(f"float32x{lane_count}")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: VectorType) -> None:
        super().__init__(manager, value_type, ir.VectorType(ir.FloatType(), value_type.lane_count))


vector = VectorType(LANES)


def _emit_shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _emit_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    value = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT32(0))
    return _emit_shuffle(builder, value, value, [0] * lane_count)


def _emit_split(builder: Any, value: Any, lane_count: int) -> list[Any]:
    """Return the consecutive parts of `value`, each of `lane_count` lanes."""
    starts = range(0, value.type.count, lane_count)
    return [_emit_shuffle(builder, value, value, range(i, i + lane_count)) for i in starts]


def _emit_load(builder: Any, base: Any, index: Any, lane_count: int) -> Any:
    pointer_type = ir.VectorType(ir.FloatType(), lane_count).as_pointer()
    return builder.load(builder.bitcast(builder.gep(base, [index]), pointer_type), align=4)


def _emit_store(builder: Any, base: Any, index: Any, value: Any) -> None:
    address = builder.bitcast(builder.gep(base, [index]), value.type.as_pointer())
    builder.store(value, address, align=4)


def _create_intrinsic(emit: Callable[..., Any], operand_count: int = 2) -> Any:
    """Return an intrinsic on vectors of one length. A scalar operand is broadcast."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = []
        for value, value_type in zip(values, signature.args, strict=True):
            if not isinstance(value_type, VectorType):
                scalar = context.cast(builder, value, value_type, types.float32)
                value = _emit_broadcast(builder, scalar, signature.return_type.lane_count)
            operands.append(value)
        return emit(builder, *operands)

    def resolve_signature(*operand_types: Any) -> Any:
        result_type = next((t for t in operand_types if isinstance(t, VectorType)), vector)
        return result_type(*operand_types), codegen

    typer_by_arity = {
        1: lambda _, a: resolve_signature(a),
        2: lambda _, a, b: resolve_signature(a, b),
        3: lambda _, a, b, c: resolve_signature(a, b, c),
    }
    return intrinsic(typer_by_arity[operand_count])


def _overload_operator(function: Callable[..., Any], instruction: str) -> None:
    apply = _create_intrinsic(lambda builder, a, b: getattr(builder, instruction)(a, b))

    @overload(function, jit_options=_OPTIONS)
    def select_implementation(a, b):  # type: ignore[no-untyped-def]
        has_vector = isinstance(a, VectorType) or isinstance(b, VectorType)
        return (lambda a, b: apply(a, b)) if has_vector else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


def _create_selection(comparison: str) -> Any:
    """Return an intrinsic of (a, b) that selects a where `a comparison b` holds, else b."""
    return _create_intrinsic(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )


minimum = _create_selection("<")
maximum = _create_selection(">")


def create_shuffle(get_source_lane: Callable[[int, int], int]) -> Any:
    """Return an intrinsic that selects lanes from the concatenation of two vectors of n lanes.

    Lane i of its result is lane `get_source_lane(i, n)` of the concatenation.
    """

    def emit(builder: Any, a: Any, b: Any) -> Any:
        lanes = [get_source_lane(i, a.type.count) for i in range(a.type.count)]
        return _emit_shuffle(builder, a, b, lanes)

    return _create_intrinsic(emit)


shift_in_from_left = create_shuffle(lambda i, n: n - 1 + i)  # a[-1], then b[:-1]
shift_in_from_right = create_shuffle(lambda i, n: i + 1)  # a[1:], then b[0]


def _wrap_llvm_intrinsic(name: str, operand_count: int) -> Any:
    """Return an intrinsic that calls `llvm.<name>` on vectors."""

    def emit(builder: Any, *operands: Any) -> Any:
        value_type = operands[0].type
        function_type = ir.FunctionType(value_type, [value_type] * operand_count)
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.{name}.v{value_type.count}f32"
        )
        return builder.call(function, operands)

    return _create_intrinsic(emit, operand_count)


broadcast = _create_intrinsic(lambda builder, value: value, 1)
sqrt = _wrap_llvm_intrinsic("sqrt", 1)
floor = _wrap_llvm_intrinsic("floor", 1)
# a × b + c. With automatic fusion, LLVM rounds differently in fresh and in cached code, and
# TV-L1's stopping rule can magnify one rounding into thousandths of a pixel.
fma = _wrap_llvm_intrinsic("fmuladd", 3)


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = [builder.extract_element(values[0], INT32(lane)) for lane in range(LANES)]
        return functools.reduce(builder.fadd, lanes)

    return types.float32(vector), codegen


@intrinsic
def sum_registers(_: Any, value: Any) -> Any:
    """Split a vector into parts of `LANES` floats, and return their sum."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return functools.reduce(builder.fadd, _emit_split(builder, values[0], LANES))

    return vector(value), codegen


def _emit_pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Return the int32 a[2i] × b[2i] + a[2i + 1] × b[2i + 1] of int16 vectors: one `vpmaddwd`."""
    wide_type = ir.VectorType(INT32, 2 * LANES)
    products = builder.mul(builder.sext(a, wide_type), builder.sext(b, wide_type))
    even_products = _emit_shuffle(builder, products, products, range(0, 2 * LANES, 2))
    odd_products = _emit_shuffle(builder, products, products, range(1, 2 * LANES, 2))
    return builder.add(even_products, odd_products)


def create_int16_product(row_count: int, vector_count: int) -> Any:
    """Return an intrinsic of (a, b, pair_count, result) that multiplies int16 matrices.

    a is [`row_count`, pair_count, 2], and b is [pair_count, `vector_count` × LANES, 2]. `result`
    is float32 [`row_count`, `vector_count` × LANES]. The sums must fit in int32.
    """
    sum_type = ir.VectorType(INT32, LANES)
    pairs_type = ir.VectorType(ir.IntType(16), 2 * LANES)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a = builder.bitcast(values[0], INT32.as_pointer())
        b = builder.bitcast(values[1], ir.ArrayType(pairs_type, vector_count).as_pointer())
        pair_count = values[2]
        accumulators = {
            position: cgutils.alloca_once_value(builder, sum_type(None))
            for position in itertools.product(range(row_count), range(vector_count))
        }
        with cgutils.for_range(builder, pair_count) as loop:
            for (row, column), accumulator in accumulators.items():
                row_start = builder.mul(pair_count, pair_count.type(row))
                pair = builder.load(builder.gep(a, [builder.add(row_start, loop.index)]), align=2)
                a_pairs = builder.bitcast(_emit_broadcast(builder, pair, LANES), pairs_type)
                b_pairs = builder.load(builder.gep(b, [loop.index, INT32(column)]), align=2)
                products = _emit_pair_products(builder, a_pairs, b_pairs)
                builder.store(builder.add(builder.load(accumulator), products), accumulator)
        float_type = context.get_value_type(vector)
        for index, accumulator in enumerate(accumulators.values()):
            sums = builder.sitofp(builder.load(accumulator), float_type)
            _emit_store(builder, values[3], INT32(index * LANES), sums)

    return intrinsic(lambda _, a, b, count, result: (types.void(a, b, types.intp, result), codegen))


@intrinsic
def get_pointer(_: Any, array: Any) -> Any:
    """Return a contiguous array's address, to avoid reference counting. Keep the array alive."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), codegen


@intrinsic
def offset_pointer(_: Any, base: Any, index: Any) -> Any:
    """Return the address of base[index]."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return base(base, types.intp), codegen


@intrinsic
def offset_pointers(_: Any, base: Any, offsets: Any) -> Any:
    """Return the named tuple `offsets`, with the address of base[offset] for each offset."""
    result_type = types.NamedUniTuple(base, len(offsets), offsets.instance_class)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices = cgutils.unpack_tuple(builder, values[1])
        addresses = [builder.gep(values[0], [index]) for index in indices]
        return context.make_tuple(builder, result_type, addresses)

    return result_type(base, offsets), codegen


@intrinsic
def cast_to_int32_pointer(_: Any, base: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], INT32.as_pointer())

    return types.CPointer(types.int32)(base), codegen


def create_load(float_count: int, repeat_count: int = 1) -> Any:
    """Return an intrinsic that loads base[index : index + `float_count`], `repeat_count` times."""
    lanes = list(range(float_count)) * repeat_count

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _emit_load(builder, values[0], values[1], float_count)
        return _emit_shuffle(builder, value, value, lanes)

    return intrinsic(lambda _, base, index: (VectorType(len(lanes))(base, types.intp), codegen))


load = create_load(LANES)


@intrinsic
def gather(_: Any, base: Any, indices: Any, start: Any) -> Any:
    """Return base[indices[start : start + LANES]], by scalar loads: many CPUs' gathers are slow."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, indices, start = values
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(INT32, range(LANES)):
            index = builder.load(builder.gep(builder.gep(indices, [start]), [lane]))
            result = builder.insert_element(result, builder.load(builder.gep(base, [index])), lane)
        return result

    return vector(base, indices, types.intp), codegen


@intrinsic
def store(_: Any, base: Any, index: Any, value: Any) -> Any:
    """Set base[index : index + LANES] to `value`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit_store(builder, *values)

    return types.void(base, types.intp, vector), codegen


@intrinsic
def store_quads(_: Any, base: Any, index: Any, stride: Any, value: Any) -> Any:
    """Store each group q of 4 lanes of `value` at base[index + q × stride]."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        base, index, stride, value = values
        for quad in _emit_split(builder, value, 4):
            _emit_store(builder, base, index, quad)
            index = builder.add(index, stride)

    return types.void(base, types.intp, types.intp, vector), codegen


@intrinsic
def store_offsets(_: Any, base: Any, index: Any, rows: Any, stride: Any, columns: Any) -> Any:
    """Set the int32 base[index : index + LANES] to `rows` × `stride` + `columns`, exactly."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        base, index, rows, stride, columns = values
        strides = _emit_broadcast(builder, stride, LANES)
        row_offsets = builder.mul(builder.fptosi(rows, strides.type), strides)
        offsets = builder.add(row_offsets, builder.fptosi(columns, strides.type))
        _emit_store(builder, base, index, offsets)

    return types.void(base, types.intp, vector, types.int32, vector), codegen


@intrinsic
def prefetch(_: Any, base: Any, index: Any) -> Any:
    """Prefetch the cache line of base[index]. Any address is safe."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        value_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(2), INT32(1)])  # read, L2, data cache

    return types.void(base, types.intp), codegen
