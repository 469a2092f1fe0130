//! Inference for the TensorList ops: a list's length and the shape of its elements.

use crate::{Dim, Dims, Fact, ListFact, Site};

/// What an `element_shape` input says, with `None` for any rank. Nothing follows from one that is not constant, since
/// it decides the shape of an element that is not set.
fn declared(shape: &Fact) -> Option<Option<Dims>> {
    let sizes = shape.ints()?;
    Some((shape.rank()? == 1).then(|| sizes.into_iter().map(Dim::from_size).collect()))
}

pub fn reserved(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    outputs[0].set_rank(0);
    site.input(1).rank().is_none_or(|rank| rank == 0).then_some(())?;
    let len = site.input(1).elements().and_then(|len| len.first().copied()).unwrap_or(Dim::Unknown);
    outputs[0].set_list(ListFact { len, element: declared(site.input(0))?, is_blank: true });
    Some(())
}

pub fn unstacked(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    outputs[0].set_rank(0);
    let (&len, element) = site.input(0).dims()?.split_first()?;
    outputs[0].set_list(ListFact { len, element: Some(element.into()), is_blank: false });
    Some(())
}

pub fn with_item_set(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    outputs[0].set_rank(0);
    let mut list = site.input(0).list()?.holding(site.input(2).dims());
    if site.attr("resize_if_index_out_of_bounds").ok()? {
        list.len = Dim::Unknown;
    }
    outputs[0].set_list(list);
    Some(())
}

/// The shape of the elements that a reader gives. Each reader holds them against its input `shape`.
fn element(site: &Site, shape: usize) -> Option<Dims> {
    let shape = site.input(shape);
    let Some(expected) = declared(shape) else {
        let sizes = shape.elements().filter(|_| shape.rank() == Some(1))?;
        return Some(sizes.into_iter().map(|size| size.known().map_or(size, Dim::from_size)).collect());
    };
    match (expected, site.input(0).list().and_then(|list| list.element.as_ref())) {
        (Some(expected), Some(held)) if expected.len() == held.len() => {
            Some(expected.iter().zip(held).map(|(expected, held)| expected.or(*held)).collect())
        }
        (expected, held) => expected.or_else(|| held.cloned()),
    }
}

pub fn item(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    outputs[0].set_shape(element(site, 2)?);
    Some(())
}

pub fn stacked(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    let len = site.input(0).list().map_or(Dim::Unknown, |list| list.len);
    let count = Dim::from_size(site.attr("num_elements").ok()?).or(len);
    outputs[0].set_shape([count].into_iter().chain(element(site, 1)?));
    Some(())
}

pub fn gathered(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    outputs[0].set_shape([site.input(1).size()].into_iter().chain(element(site, 2)?));
    Some(())
}
