"""Elementwise ops, reductions, segments and random numbers."""

import numpy as np

from ..draw import FLOATS, TYPES, Draw, array, calls, i32, type_name


@calls("""Neg Abs Sign Square Sqrt Rsqrt Reciprocal Inv Floor Ceil Rint Round Invert PopulationCount IsNan IsInf
    IsFinite Exp Log Tanh Erf Sigmoid Expm1 Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erfc Lgamma
    Digamma BesselI0 BesselI1 BesselI0e BesselI1e BesselJ0 BesselJ1 Relu Relu6 Softsign LeakyRelu Elu Selu
    Softplus""")
def unary(d: Draw) -> None:
    d.call.slack = 50 if d.op == "Digamma" else 1
    d.test(d.tensor(0, 2, edges=True), alpha=d.pick(0.25, -1.0, 2.0))


@calls("Erfinv Ndtri")
def quantile(d: Draw) -> None:
    d.call.slack = 20
    d.test(d.uniform(-1 if d.op == "Erfinv" else 0, 1, d.shape(0, 2), d.dtype()))


@calls("LogicalNot LogicalAnd LogicalOr")
def logical(d: Draw) -> None:
    shape = d.shape()
    d.test(d.values("bool", d.broadcastable(shape)), d.values("bool", d.broadcastable(shape)))


@calls("""Add AddV2 Sub Mul Maximum Minimum SquaredDifference RealDiv Div TruncateDiv FloorDiv Mod TruncateMod FloorMod
    DivNoNan MulNoNan Xdivy Xlogy Xlog1py Pow Atan2 NextAfter Equal NotEqual Less LessEqual Greater GreaterEqual
    BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift""")
def binary(d: Draw) -> None:
    shape, dtype = d.shape(0, 5), d.dtype()
    x, y = (d.values(dtype, d.broadcastable(shape), edges=True) for _ in range(2))
    if "int" in dtype and d.op.endswith(("Div", "Mod", "Pow")) and d.chance(0.8):
        y = array(np.where(y <= 0 if d.op == "Pow" else y == 0, 3, y), dtype)
    d.test(x, y, incompatible_shape_error=d.chance(0.7))


@calls("Igamma Igammac Zeta Polygamma")
def special(d: Draw) -> None:
    d.call.slack = 10
    shape, dtype = d.shape(0, 2), d.dtype()
    first = d.ints(0, 4, shape, dtype) if d.op == "Polygamma" else d.uniform(0.1, 9, shape, dtype)
    d.test(first, d.uniform(0.1, 9, d.broadcastable(shape), dtype))


@calls("BiasAdd BiasAddV1")
def bias_add(d: Draw) -> None:
    x, layout = d.tensor(2, 5), d.pick("NHWC", "NCHW") if d.op == "BiasAdd" else "NHWC"
    d.test(x, d.like(x, [x.shape[-1 if layout == "NHWC" else 1]]), data_format=layout)


@calls("AddN")
def add_n(d: Draw) -> None:
    x = d.tensor()
    d.test([d.like(x, x.shape) for _ in range(d.pick(1, 2, 3, 9))])


@calls("Cast")
def cast(d: Draw) -> None:
    source, target = d.pick(*TYPES[:-1]), d.pick(*TYPES[:-1])
    x = d.values(source, d.shape(0, 2), edges="int" not in target)
    # C leaves a negative float undefined as an unsigned integer.
    d.test(array(abs(x), source) if source in FLOATS and "uint" in target else x, DstT=target, Truncate=d.chance(0.2))


@calls("Select SelectV2")
def select(d: Draw) -> None:
    shape, dtype = d.shape(), d.dtype()
    shapes = (
        [d.broadcastable(shape) for _ in range(3)]
        if d.op == "SelectV2"
        else [d.pick([], shape[:1], shape), shape, shape]
    )
    d.test(d.values("bool", shapes[0]), d.values(dtype, shapes[1]), d.values(dtype, shapes[2]))


@calls("ClipByValue")
def clip(d: Draw) -> None:
    x = d.tensor(edges=True)
    d.test(x, d.like(x, d.pick((), x.shape)), d.like(x, d.pick((), x.shape)))


@calls("Sum Mean Prod Max Min EuclideanNorm All Any L2Loss Cumsum Cumprod")
def reduction(d: Draw) -> None:
    is_scan = d.op.startswith("Cum")
    dtype, shape = "bool" if d.op in ("All", "Any") else d.dtype(), d.shape(is_scan)
    if dtype in ("float16", "bfloat16") or d.op in ("Prod", "Cumprod", "EuclideanNorm"):
        # Long runs would overflow, or drift apart by rounding, depending on their order.
        shape = [min(size, 2) for size in shape]
    d.call.slack = 20 if dtype == "float32" else 2
    axes = d.axis(len(shape)) if is_scan or (shape and d.chance(0.3)) else d.axes(len(shape))
    d.test(
        d.values(dtype, shape, edges=True),
        d.index(axes),
        keep_dims=d.chance(),
        exclusive=d.chance(),
        reverse=d.chance(),
    )


@calls("ArgMax ArgMin")
def arg_extreme(d: Draw) -> None:
    x = d.tensor(1, edges=True)
    d.test(x, d.index(d.axis(x.ndim)), output_type=d.index_type())


@calls("""SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin
    UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin""")
def segments(d: Draw) -> None:
    x, count = d.values(d.dtype(), [d.between(0, 6), *d.shape(0, 2)], edges=True), d.size()
    if d.op.startswith("Unsorted"):
        ids = d.ints(-1, count, x.shape[: d.between(0, 1)], d.index_type())
    else:
        ids = np.sort(d.ints(0, count, x.shape[:1], d.index_type()))
    d.test(x, ids, d.index(count))


@calls("Bincount DenseBincount")
def bincount(d: Draw) -> None:
    d.call.slack = 10
    ids = d.ints(0, 6, d.shape(1, 2), "int32" if d.op == "Bincount" else d.index_type())
    d.test(
        ids, array(d.size(), type_name(ids)), d.values(d.dtype(), d.pick((0,), ids.shape)), binary_output=d.chance(0.3)
    )


def seeds(d: Draw) -> dict[str, int]:
    return {"seed": d.between(1, 2**40), "seed2": d.between(0, 2**40)}


@calls("""RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt
    StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal StatelessRandomUniformInt
    StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2 StatelessRandomUniformIntV2""")
def samples(d: Draw) -> None:
    dtype = d.index_type() if "Int" in d.op else d.pick(*FLOATS)
    if d.op.endswith("V2"):
        source = [d.ints(0, 2**62, [1], "uint64"), d.ints(0, 2**62, [2], "uint64"), i32(d.pick(1, 3))]
    else:
        source = [d.ints(-99, 2**31, [2], d.index_type())] * d.op.startswith("Stateless")
    d.test(d.index(d.shape()), *source, d.ints(-9, 1, [], dtype), d.ints(0, 99, [], dtype), dtype=dtype, **seeds(d))


@calls("StatelessRandomGetKeyCounter StatelessRandomGetAlg")
def key_and_counter(d: Draw) -> None:
    d.test(d.ints(-99, 2**31, [2], d.index_type()))


@calls("RandomShuffle")
def shuffle(d: Draw) -> None:
    d.test(d.tensor(), **seeds(d))


@calls("Multinomial")
def multinomial(d: Draw) -> None:
    # With more rows, TensorFlow's draws depend on how it shares them among its threads.
    d.call.may_disturb = False
    d.test(d.values(d.dtype(), [1, d.size()]), i32(d.size()), output_dtype=d.index_type(), **seeds(d))
