//! Codes as whole numbers in float32, since stock TensorFlow has no such layers. Sums below 2^24 are exact.

use crate::error::Result;
use crate::kernels::narrow;
use crate::tensor::{DType, Tensor};
use crate::{Builder, Port, attrs};

pub fn to_floats(builder: &mut dyn Builder, codes: Port) -> Result<Port> {
    builder.op_with("Cast", &[codes], attrs! { DstT: DType::F32 })
}

fn with_number(builder: &mut dyn Builder, op: &str, value: Port, number: f32) -> Result<Port> {
    let number = builder.constant(Tensor::scalar(number))?;
    builder.op(op, &[value, number])
}

pub struct Levels {
    step: Port,
    per_unit: Port,
    zero: Port,
    /// Fixed levels give NaN the lowest code. A row's own levels are spoiled by it.
    is_fixed: bool,
}

impl Levels {
    pub fn fixed(builder: &mut dyn Builder, levels: narrow::Levels) -> Result<Self> {
        let mut number = |value: f32| builder.constant(Tensor::scalar(value));
        Ok(Self {
            step: number(levels.step)?,
            per_unit: number(levels.step.recip())?,
            zero: number(levels.zero as f32)?,
            is_fixed: true,
        })
    }

    pub fn of_each_row(b: &mut dyn Builder, rows: Port) -> Result<Self> {
        let last = b.constant(Tensor::scalar(-1))?;
        let mut extreme = |reduction: &str, with_zero: &str| {
            let found = b.op_with(reduction, &[rows, last], attrs! { keep_dims: true })?;
            with_number(b, with_zero, found, 0.0)
        };
        let [min, max] = [extreme("Min", "Minimum")?, extreme("Max", "Maximum")?];
        let parts = [with_number(b, "Mul", max, 1.0 / 255.0)?, with_number(b, "Mul", min, 1.0 / 255.0)?];
        let spanned = b.op("Sub", &parts)?;
        let step = with_number(b, "Maximum", spanned, narrow::Levels::LEAST_STEP)?;
        let one = b.constant(Tensor::scalar(1f32))?;
        let (per_unit, below_zero) = (b.op("RealDiv", &[one, step])?, b.op("Neg", &[min])?);
        let position = b.op("Mul", &[below_zero, per_unit])?;
        Ok(Self { step, per_unit, zero: b.op("Rint", &[position])?, is_fixed: false })
    }

    pub fn encode(&self, b: &mut dyn Builder, values: Port) -> Result<Port> {
        let steps = b.op("Mul", &[values, self.per_unit])?;
        let position = b.op("AddV2", &[steps, self.zero])?;
        let lowest = b.constant(Tensor::scalar(0f32))?;
        let raised = if self.is_fixed {
            let is_above = b.op("Greater", &[position, lowest])?;
            b.op("SelectV2", &[is_above, position, lowest])?
        } else {
            b.op("Maximum", &[position, lowest])?
        };
        let clamped = with_number(b, "Minimum", raised, 255.0)?;
        b.op("Rint", &[clamped])
    }

    pub fn centre(&self, builder: &mut dyn Builder, codes: Port) -> Result<Port> {
        builder.op("Sub", &[codes, self.zero])
    }

    pub fn decode(&self, builder: &mut dyn Builder, codes: Port) -> Result<Port> {
        let centred = self.centre(builder, codes)?;
        builder.op("Mul", &[centred, self.step])
    }

    /// From the sums of products of centred codes to a layer's values.
    pub fn rescale(&self, builder: &mut dyn Builder, sums: Port, scales: Port, bias: Port) -> Result<Port> {
        let factors = builder.op("Mul", &[self.step, scales])?;
        let product = builder.op("Mul", &[sums, factors])?;
        builder.op("BiasAdd", &[product, bias])
    }
}
