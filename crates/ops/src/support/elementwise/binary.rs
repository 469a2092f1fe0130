//! The functions of two operands.

use super::function::Function;
use super::special;
use crate::Call;
use crate::error::{Result, bail, ensure};
use crate::support::broadcast::common_shape;
use crate::support::loops::{Loop, loops};
use crate::support::{Number, View};
use crate::tensor::{DType, Tensor, element_count};

macro_rules! function {
    ($name:literal, $loops:expr) => {
        Function::new(concat!($name, "(x: T, y: T) -> (z: T) {T: type}"), $loops)
    };
}

macro_rules! arithmetic {
    ($name:literal, $function:expr) => {
        function!($name, loops!(zip: [f32, f64, i32, i64, u64] => $function))
    };
}

macro_rules! division {
    ($name:literal, $($loops:tt)+) => {
        function!($name, $($loops)+).costing(2).checking(refuse_zero)
    };
}

macro_rules! comparison {
    ($name:literal, $operator:tt, $attrs:literal) => {
        Function::new(
            concat!($name, "(x: T, y: T) -> (z: bool) {T: type", $attrs, "}"),
            loops!(zip: [f32, f64, i32, i64, u8, u64] => |x, y| u8::from(x $operator y)),
        )
        .giving(DType::Bool)
    };
}

/// A special function, which is computed in double precision.
macro_rules! special {
    ($head:literal, $function:expr) => {
        Function::new(
            concat!($head, " -> (z: T) {T: type}"),
            loops!(zip_call: [f32] => |x, y| $function(x.into(), y.into()) as f32, [f64] => $function),
        )
        .costing(64)
    };
}

macro_rules! shift {
    ($name:literal, $operator:tt) => {
        function!($name, loops!(zip_call: [i8, i16, i32, i64, u8, u16, u32, u64] => |x, y| x $operator y.clamp(0, T::BITS as T - 1)))
    };
}

pub static FUNCTIONS: &[Function] = &[
    arithmetic!("AddV2", T::plus).commutative(),
    arithmetic!("Add", T::plus).commutative(),
    arithmetic!("Sub", T::minus),
    arithmetic!("Mul", T::times).commutative(),
    arithmetic!("Maximum", T::larger).commutative(),
    arithmetic!("Minimum", T::smaller).commutative(),
    arithmetic!("SquaredDifference", |x, y| x.minus(y).times(x.minus(y))).commutative(),
    division!("RealDiv", divide),
    division!("Div", divide),
    division!("TruncateDiv", loops!(zip_call: [f32, f64] => |x, y| (x / y).trunc(), [i32, i64, u64] => T::over)),
    division!("FloorDiv", loops!(zip: [f32, f64] => |x, y| (x / y).floor(), [i32, i64, u64] => floor_quotient)),
    division!("Mod", remainders),
    division!("TruncateMod", remainders),
    division!(
        "FloorMod",
        loops!(zip: [f32, f64] => |x, y| with_sign_of(x % y, y), [i32, i64, u64] => |x, y| with_sign_of(remainder(x, y), y))
    ),
    function!("DivNoNan", loops!(zip: [f32, f64] => |x, y| if y == 0.0 { 0.0 } else { x / y })),
    function!("MulNoNan", loops!(zip: [f32, f64] => |x, y| if y == 0.0 { 0.0 } else { x * y })),
    function!("Xdivy", loops!(zip: [f32, f64] => |x, y| if x == 0.0 { 0.0 } else { x / y })),
    function!("Xlogy", loops!(zip_call: [f32, f64] => |x, y| if x == 0.0 { 0.0 } else { x * y.ln() })).costing(32),
    function!("Xlog1py", loops!(zip_call: [f32, f64] => |x, y| if x == 0.0 { 0.0 } else { x * y.ln_1p() })).costing(32),
    function!("Pow", loops!(zip: [f32] => power, [f64] => T::powf, [i32, i64] => integer_power))
        .costing(16)
        .checking(refuse_negative),
    special!("Atan2(y: T, x: T)", f64::atan2),
    special!("Igamma(a: T, x: T)", |a, x| if x == 0.0 { 0.0 } else { special::incomplete_gamma(a, x)[0] }),
    special!("Igammac(a: T, x: T)", |a, x| special::incomplete_gamma(a, x)[1]),
    special!("Zeta(x: T, q: T)", special::zeta),
    special!("Polygamma(a: T, x: T)", special::polygamma),
    Function::new(
        "NextAfter(x1: T, x2: T) -> (output: T) {T: type = f32}",
        loops!(zip_call: [f32] => libm::nextafterf, [f64] => libm::nextafter),
    ),
    comparison!("Equal", ==, ", incompatible_shape_error: bool = true").commutative(),
    comparison!("NotEqual", !=, ", incompatible_shape_error: bool = true").commutative(),
    comparison!("Less", <, ""),
    comparison!("LessEqual", <=, ""),
    comparison!("Greater", >, ""),
    comparison!("GreaterEqual", >=, ""),
    Function::new("LogicalAnd(x: bool, y: bool) -> (z: bool)", loops!(zip: [u8] => |x, y| x & y)).commutative(),
    Function::new("LogicalOr(x: bool, y: bool) -> (z: bool)", loops!(zip: [u8] => |x, y| x | y)).commutative(),
    function!("BitwiseAnd", loops!(zip: [i32, i64, u64] => |x, y| x & y)).commutative(),
    function!("BitwiseOr", loops!(zip: [i32, i64, u64] => |x, y| x | y)).commutative(),
    function!("BitwiseXor", loops!(zip: [i32, i64, u64] => |x, y| x ^ y)).commutative(),
    shift!("LeftShift", <<),
    shift!("RightShift", >>),
];

fn divide(dtype: DType) -> Option<Loop> {
    (loops!(zip: [f32, f64, i32, i64, u64] => T::over))(dtype)
}

fn remainders(dtype: DType) -> Option<Loop> {
    (loops!(zip_call: [f32, f64] => |x, y| x % y, [i32, i64, u64] => remainder))(dtype)
}

#[inline]
fn remainder<T: Number>(x: T, y: T) -> T {
    x.minus(x.over(y).times(y))
}

#[inline]
fn has_other_sign<T: Number>(remainder: T, divisor: T) -> bool {
    remainder != T::ZERO && (remainder < T::ZERO) != (divisor < T::ZERO)
}

#[inline]
fn with_sign_of<T: Number>(remainder: T, divisor: T) -> T {
    if has_other_sign(remainder, divisor) { remainder.plus(divisor) } else { remainder }
}

#[inline]
fn floor_quotient<T: Number>(x: T, y: T) -> T {
    if has_other_sign(remainder(x, y), y) { x.over(y).minus(T::ONE) } else { x.over(y) }
}

/// Squares and cubes are most of the powers in models, and their loops vectorize.
#[inline(always)]
fn power(base: f32, exponent: f32) -> f32 {
    match exponent {
        2.0 => base * base,
        3.0 => base * base * base,
        // The C library reads a denormal's bits, where the processor and TensorFlow see zero.
        _ if exponent.abs() < f32::MIN_POSITIVE => 1.0,
        _ => base.powf(exponent),
    }
}

fn integer_power<T: Number + Into<i64>>(mut base: T, exponent: T) -> T {
    let (mut result, mut exponent) = (T::ONE, exponent.into());
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = result.times(base);
        }
        (base, exponent) = (base.times(base), exponent >> 1);
    }
    result
}

fn refuse_zero(divisors: &Tensor) -> Result<()> {
    let has_zero = if divisors.dtype() == DType::I32 {
        divisors.bits()?.contains(&0u32)
    } else {
        divisors.bits()?.contains(&0u64)
    };
    ensure!(!has_zero, "an integer is divided by zero");
    Ok(())
}

fn refuse_negative(exponents: &Tensor) -> Result<()> {
    ensure!(exponents.indices()?.iter().all(|exponent| exponent >= 0), "an integer is raised to a negative power");
    Ok(())
}

/// Strings can be joined and compared.
pub fn apply_to_strings(call: &mut Call, op: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let (&[left, right], "Add" | "Equal" | "NotEqual") = (operands, op) else {
        bail!(Unsupported: "string is not supported here")
    };
    let shape = common_shape(operands)?;
    let len = element_count(&shape)?;
    let [left_view, right_view] = [left, right].map(|operand| View::stretched(operand.shape(), &shape));
    let (left, right) = (left.strings()?, right.strings()?);
    let pairs = left_view.positions().zip(right_view.positions()).map(|(a, b)| (left.get(a), right.get(b)));
    if op == "Add" {
        call.pool.limits().check_tensor_bytes(len.saturating_mul(size_of::<usize>()))?;
        let mut joined = call.pool.string_buffer();
        for (a, b) in pairs {
            joined.write(a).and_then(|()| joined.push(b))?;
        }
        return call.pool.finish_strings(&shape, joined);
    }
    let (mut output, when_equal) = (call.pool.alloc(DType::Bool, &shape)?, op == "Equal");
    output.bytes_mut()?.iter_mut().zip(pairs).for_each(|(result, (a, b))| *result = u8::from((a == b) == when_equal));
    Ok(output)
}
