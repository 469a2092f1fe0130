//! Standard and depthwise convolutions of codes, over up to three axes with the channels last.

use super::finish::{Finish, InputLevels, Output};
use super::packed::Packed;
use super::{Levels, Values, ValuesMut};
use crate::conv::Filter;
use crate::conv::patches::Source;
use crate::epilogue::{Epilogue, Step};
use crate::split::Split;
use crate::threads::Threads;
use crate::window::{Geometry, corner_of, offset, strides};

/// Weights, laid out for the instruction set that was current when they were prepared.
#[derive(Debug)]
pub struct Int8Conv {
    filter: Filter,
    weights: Packed,
    bias: Vec<f32>,
    /// Made by the first run that is large enough for it.
    #[cfg(target_arch = "x86_64")]
    winograd: std::sync::OnceLock<Option<super::winograd::Winograd>>,
}

impl Int8Conv {
    /// Whether the filter has one group, or one for each input and output.
    pub fn suits(filter: &Filter) -> bool {
        filter.groups == 1 || (filter.groups == filter.inputs && filter.groups == filter.outputs)
    }

    /// How many of the inputs of a standard window lie side by side. `dilation` is that of the width.
    pub fn run_len(filter: &Filter, dilation: usize) -> usize {
        filter.inputs * if dilation == 1 { filter.size[2] } else { 1 }
    }

    pub fn new(filter: Filter, dilation: usize, codes: &[i8], scales: &[f32], bias: &[f32]) -> Self {
        assert!(Self::suits(&filter) && scales.len() == filter.outputs && bias.len() == filter.outputs);
        filter.check_weights(codes.len());
        let weights = match filter.groups {
            1 => Packed::product(codes, scales, Self::run_len(&filter, dilation)),
            _ => Packed::depthwise(codes, scales),
        };
        Self {
            filter,
            weights,
            bias: bias.to_vec(),
            #[cfg(target_arch = "x86_64")]
            winograd: Default::default(),
        }
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Whether these steps can come before an output of codes.
    pub fn encodes_after(steps: &[Step]) -> bool {
        match steps {
            [Step::Activate(activation)] => activation.bounds().is_some(),
            _ => steps.is_empty(),
        }
    }

    /// `out = steps(conv(input) + bias + residual)`
    pub fn run(
        &self,
        (input, levels): (&[u8], Levels),
        geometry: &Geometry,
        residual: Option<Values>,
        steps: &[Step],
        out: ValuesMut,
        threads: &Threads,
    ) {
        let (Filter { size, inputs, outputs, .. }, pixels) = (self.filter, geometry.output_pixels());
        assert!(matches!(out, ValuesMut::Floats(_)) || Self::encodes_after(steps));
        let (output, len) = match out {
            ValuesMut::Floats(values) => (Output::Floats(values.as_mut_ptr()), values.len()),
            ValuesMut::Codes(codes, levels) => (Output::Codes(codes.as_mut_ptr(), levels), codes.len()),
        };
        geometry.check(input, inputs, len, outputs);
        assert!(geometry.axes.map(|axis| axis.size) == size && residual.is_none_or(|residual| residual.len() == len));
        if len == 0 {
            return;
        }
        let epilogue = Epilogue::unfused(self.weights.isa, steps, pixels, outputs).fuse_bounds();
        let finish = Finish { residual, ..Finish::new(InputLevels::Shared(levels), &self.bias, &epilogue, output, 0) };
        let source =
            Source { values: input, geometry, pixel_len: inputs, channels: 0..inputs, padding: levels.zero as u8 };
        let (extent, threads) =
            (geometry.output_extent(), threads.for_work(pixels.saturating_mul(self.weights.work())));
        #[cfg(target_arch = "x86_64")]
        if super::winograd::pays(self.weights.unit, &self.filter, geometry)
            && let Some(winograd) = self.winograd.get_or_init(|| super::winograd::Winograd::new(&self.weights, inputs))
        {
            return crate::memory::with_scratch(inputs, |padding| {
                padding.fill(source.padding);
                let call = super::winograd::Call {
                    weights: &self.weights,
                    input,
                    padding,
                    geometry,
                    finish: &finish,
                    epilogue: &epilogue,
                };
                // SAFETY: the sizes and the output have been checked.
                unsafe { winograd.run(&call, threads) }
            });
        }
        let split = Split::of_product(extent, outputs, self.weights.granule(), threads);
        threads.run(split.tasks(), &|task| {
            let (region, columns) = split.task(task);
            let finish = Finish { first_row: offset(corner_of(&region), strides(extent, 1)), ..finish };
            // SAFETY: the output has been checked, a region's pixels are consecutive, and the tasks write disjoint parts.
            source.with_rows(&region, &mut |rows| unsafe {
                self.weights.multiply(rows, columns.clone(), &finish, &epilogue);
            });
        });
    }
}
