//! Steps of inference that many ops share.

use std::ops::Range;

use super::View;
use crate::tensor::element_count;
use crate::{Dim, Dims, Fact, resolve_axis};

/// TensorFlow's bound on the rank.
const MOST_DIMENSIONS: i64 = 254;

/// The elements of a list of sizes or bounds. If only its length is known, they are all unknown.
pub fn listed(list: &Fact) -> Option<Dims> {
    let len = list.size().known().filter(|len| (0..=MOST_DIMENSIONS).contains(len))? as usize;
    Some(list.elements().filter(|elements| elements.len() == len).unwrap_or_else(|| Dims::from_elem(Dim::Unknown, len)))
}

/// The shape that a list of sizes stands for.
pub fn sizes_from(list: &Fact) -> Option<Dims> {
    Some(listed(list)?.into_iter().map(as_size).collect())
}

/// The only element of an integer tensor.
pub fn single(fact: &Fact) -> Dim {
    if let Some([element]) = fact.elements().as_deref() { *element } else { Dim::Unknown }
}

pub fn as_size(element: Dim) -> Dim {
    element.known().map_or(element, Dim::from_size)
}

/// The axis that a scalar names.
pub fn axis_from(axis: &Fact, rank: usize) -> Option<usize> {
    resolve_axis(axis.int()?, rank).ok()
}

/// `list` with `range` replaced. It serves shapes and their facts alike.
pub fn spliced<T: Copy, C: FromIterator<T>>(list: &[T], range: Range<usize>, with: &[T]) -> C {
    list[..range.start].iter().chain(with).chain(&list[range.end..]).copied().collect()
}

/// The shape of values that all have the same one.
pub fn common_dims(facts: &[&Fact]) -> Option<Dims> {
    let mut shapes = facts.iter().filter_map(|fact| fact.dims());
    let mut common = Dims::from_slice(shapes.next()?);
    for dims in shapes {
        if dims.len() != common.len() {
            return None;
        }
        common.iter_mut().zip(dims).for_each(|(common, dim)| *common = common.or(*dim));
    }
    Some(common)
}

/// Gives `output` the tracked elements of `input`, in the order that `arrange` makes of a view of them.
pub fn move_elements(input: &Fact, output: &mut Fact, arrange: impl FnOnce(View) -> Option<View>) -> Option<()> {
    input.elements()?;
    let shape = input.static_shape().filter(|shape| element_count(shape).is_ok())?;
    output.set_elements(&arrange(View::of(&shape))?.pick(input)?);
    Some(())
}

/// Gives `output` the tracked elements of `input`, in their order.
pub fn keep_elements(input: &Fact, output: &mut Fact) -> Option<()> {
    let elements = input.elements().filter(|elements| output.size() == elements.len().into())?;
    output.set_elements(&elements);
    Some(())
}
