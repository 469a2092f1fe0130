//! Recognizes where a lookup's ids come from: a dense tensor, padding, a cross, or a sparse tensor as it is.

use super::catalog::Catalog;
use crate::graph::Port;
use crate::ops::lookup::group::{Feature, Literal, Source, Weights};
use crate::tensor::DType;

/// The tensors of a sparse matrix.
#[derive(Clone, Copy)]
pub struct Triple {
    pub indices: Port,
    pub values: Port,
    pub dense_shape: Port,
}

impl Catalog<'_> {
    pub fn dense(&mut self, ids: Port) -> Feature {
        let encoding = self.encoding(ids, true);
        let values = self.operand(encoding.raw);
        encoding.into_feature(Source::Dense { values })
    }

    /// The entries of `ids` in a sparse source that stays as it is.
    pub fn listed(&mut self, ids: Port, source: impl FnOnce(usize) -> Source) -> Feature {
        let encoding = self.encoding(ids, false);
        let values = self.operand(encoding.raw);
        encoding.into_feature(source(values))
    }

    /// The input of a safe lookup. Its `weights` come with whether the combiner divides by them.
    pub fn sparse(&mut self, matrix: Triple, weights: Option<(Port, bool)>) -> Feature {
        let simpler = match weights {
            None => self.padded(matrix).or_else(|| self.cross(matrix)),
            Some((weights, divide)) => self.weighted(matrix, weights, divide),
        };
        simpler.unwrap_or_else(|| {
            let (indices, dense_shape) = (self.operand(matrix.indices), self.operand(matrix.dense_shape));
            let weights = weights.map(|(values, divide)| Weights { values: self.operand(values), divide });
            Feature { weights, ..self.listed(matrix.values, |values| Source::Sparse { indices, values, dense_shape }) }
        })
    }

    /// The elements of a matrix that differ from some padding.
    pub fn padded(&mut self, matrix: Triple) -> Option<Feature> {
        let look = self.look;
        let [present] = look.op(matrix.indices, &["Where"])?;
        let (x, padding) = look.either(present, &["NotEqual"], |padding| look.literal(padding))?;
        let encoding = self.encoding(matrix.values, false);
        let is_whole = look.op(encoding.raw, &["GatherNd"])? == [x, matrix.indices]
            && look.fact(x).rank() == Some(2)
            && look.is_shape_of(matrix.dense_shape, x);
        if !is_whole {
            return None;
        }
        if encoding.is_plain()
            && let Literal::Number(padding) = padding
            && let full = self.dense(x)
            && full.id_range().is_some_and(|range| !range.contains(&padding))
        {
            return Some(full);
        }
        Some(encoding.into_feature(Source::Padded { values: self.operand(x), padding }))
    }

    fn weighted(&mut self, matrix: Triple, weights: Port, divide: bool) -> Option<Feature> {
        let look = self.look;
        let [all, indices] = look.op(weights, &["GatherNd"])?;
        let [present] = look.op(indices, &["Where"])?;
        let (tested, ()) = look.either(present, &["NotEqual"], |zero| look.is_float(zero, 0.0).then_some(()))?;
        let feature = self.padded(matrix).filter(|feature| matches!(feature.from, Source::Padded { .. }))?;
        let weights = Some(Weights { values: self.operand(all), divide });
        (tested == all && look.fact(all).rank() == Some(2)).then_some(Feature { weights, ..feature })
    }

    fn cross(&mut self, matrix: Triple) -> Option<Feature> {
        let (look, id) = (self.look, matrix.indices.node);
        let node = look.producer(matrix.indices).filter(|node| node.op() == "SparseCross" && self.takes_everything)?;
        let is_whole = [matrix.indices, matrix.values, matrix.dense_shape] == [0, 1, 2].map(|index| id.port(index));
        if !is_whole || !node.attr::<bool>("hashed_output").ok()? || !look.is(matrix.values, DType::I64) {
            return None;
        }
        let count: usize = node.attr("N").ok()?;
        let (sparse, dense) = node.inputs().split_at_checked(count.checked_mul(3)?)?;
        let is_crossable = |values: Port| look.is(values, DType::I64) || look.is(values, DType::String);
        let mut features = Vec::new();
        for index in 0..count {
            let member = Triple {
                indices: sparse[index],
                values: sparse[count + index],
                dense_shape: sparse[2 * count + index],
            };
            is_crossable(member.values).then_some(())?;
            let feature = self.padded(member).unwrap_or_else(|| {
                let (indices, dense_shape) = (self.operand(member.indices), self.operand(member.dense_shape));
                self.listed(member.values, |values| Source::Ordered { indices, values, dense_shape })
            });
            features.push(self.add_feature(feature));
        }
        for &values in dense {
            (is_crossable(values) && look.fact(values).rank() == Some(2)).then_some(())?;
            let feature = self.dense(values);
            features.push(self.add_feature(feature));
        }
        let (buckets, key) =
            (node.attr::<usize>("num_buckets").ok()? as u64, node.attr::<i64>("hash_key").ok()? as u64);
        (!features.is_empty()).then(|| Feature::plain(Source::Cross { features, buckets, key }))
    }
}
