//! The rounding that quantization-aware training leaves in a model.

use super::broadcast::map_blocks;
use crate::error::{Result, ensure};
use crate::ops::{Call, Kernel, Setup, Table, kernel, same_shape};
use crate::tensor::{DType, Tensor};

pub fn register(table: &mut Table) {
    for signature in [
        "FakeQuantWithMinMaxArgs(inputs: f32) -> (outputs: f32) {min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = false}",
        "FakeQuantWithMinMaxVars(inputs: f32, min: f32, max: f32) -> (outputs: f32) {num_bits: int = 8, narrow_range: bool = false}",
        "FakeQuantWithMinMaxVarsPerChannel(inputs: f32, min: f32, max: f32) -> (outputs: f32) {num_bits: int = 8, narrow_range: bool = false}",
    ] {
        table.add(signature).infer(same_shape).prepare(prepare);
    }
}

/// Evenly spaced values, shifted so that zero is one of them.
#[derive(Clone, Copy)]
struct Grid {
    low: f32,
    high: f32,
    step: f32,
    per_step: f32,
}

impl Grid {
    fn new(min: f32, max: f32, [first, last]: [f32; 2]) -> Self {
        if min == 0.0 && max == 0.0 {
            return Self { low: 0.0, high: 0.0, step: 0.0, per_step: 0.0 };
        }
        let step = (max - min) / (last - first);
        let zero = (first - min / step).clamp(first, last).round();
        Self { low: (first - zero) * step, high: (last - zero) * step, step, per_step: (last - first) / (max - min) }
    }

    #[inline]
    fn round(self, value: f32) -> f32 {
        use super::Number;
        let zero = (-self.low * self.per_step + 0.5).floor();
        ((value.smaller(self.high).larger(self.low) - self.low) * self.per_step - zero + 0.5).floor() * self.step
    }
}

fn prepare(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let bits: i64 = setup.attr("num_bits")?;
    ensure!((2..=16).contains(&bits), "`num_bits` must be between 2 and 16, but is {bits}");
    let levels = [f32::from(setup.attr::<bool>("narrow_range")?), ((1 << bits) - 1) as f32];
    if setup.def.inputs.len() == 1 {
        let (min, max): (f32, f32) = (setup.attr("min")?, setup.attr("max")?);
        ensure!(min < max, "`min` must be less than `max`, but they are {min} and {max}");
        return kernel(move |call| round_all(call, Grid::new(min, max, levels)));
    }
    if setup.def.name.ends_with("PerChannel") {
        return kernel(move |call| round_channels(call, levels));
    }
    kernel(move |call| {
        let [_, min, max] = call.first()?;
        min.dims::<0>("`min`").and(max.dims::<0>("`max`"))?;
        round_all(call, Grid::new(min.item()?, max.item()?, levels))
    })
}

fn round_all(call: &mut Call, grid: Grid) -> Result<()> {
    let input: &Tensor = call.input(0)?;
    input.values::<f32>()?;
    let output = map_blocks(call, &[input], DType::F32, 1, &|blocks, output| {
        super::loops::map::<f32, _>(blocks, output, |value| grid.round(value));
    })?;
    call.output(output)
}

fn round_channels(call: &mut Call, levels: [f32; 2]) -> Result<()> {
    let [input, min, max] = call.first()?;
    let channels = &input.shape()[input.rank().saturating_sub(1)..];
    ensure!(
        min.rank() == 1 && min.shape() == channels && max.shape() == channels,
        "`min` and `max` must have the shape {channels:?}"
    );
    let mut output = call.pool.alloc(DType::F32, input.shape())?;
    let (values, results) = (input.values::<f32>()?, output.values_mut::<f32>()?);
    for (channel, (&low, &high)) in min.values()?.iter().zip(max.values()?).enumerate() {
        let grid = Grid::new(low, high, levels);
        (channel..values.len())
            .step_by(min.len())
            .for_each(|position| results[position] = grid.round(values[position]));
    }
    call.output(output)
}
