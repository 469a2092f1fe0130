//! What a group must satisfy before it is run or expanded, since a file may hold anything.

use super::group::{Combiner, Encoder, Group, IdStep, Kind, Output, Source, Stored, UnknownBuckets};
use crate::error::{Error, Result, ensure};
use crate::kernels::lookup::element::SCALE_BITS;
use crate::tensor::element_count;

impl Group {
    /// Checks that the parts refer to each other as they may, and that each of them is used.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.results.is_empty(), "there is no result");
        let mut used = vec![false; self.columns.len()];
        for (index, result) in self.results.iter().enumerate() {
            self.check_result(result).map_err(|error| error.context(format_args!("result {index}")))?;
            result.columns.iter().for_each(|&column| used[column] = true);
        }
        ensure!(!used.contains(&false), "a column is part of no result");

        let mut used = vec![false; self.features.len()];
        for (index, column) in self.columns.iter().enumerate() {
            self.check_column(&column.is).map_err(|error| error.context(format_args!("column {index}")))?;
            column.is.feature().into_iter().for_each(|feature| used[feature] = true);
        }
        for (index, feature) in self.features.iter().enumerate() {
            self.check_feature(index).map_err(|error| error.context(format_args!("feature {index}")))?;
            feature.from.members().iter().for_each(|&member| used[member] = true);
        }
        ensure!(!used.contains(&false), "a feature is part of no column");
        Ok(())
    }

    fn check_result(&self, result: &Output) -> Result<()> {
        let width = element_count(&result.shape)?;
        let mut total = 0_usize;
        for &index in &result.columns {
            let own = self.columns.get(index).ok_or_else(|| missing("column", index))?.is.width();
            ensure!(own > 0, "the column {index} has no width");
            ensure!(!result.sum || own == width, "the column {index} is {own} wide, but the sum is {width}");
            total = if result.sum { own } else { total.saturating_add(own) };
        }
        ensure!(total == width && width > 0, "its columns are {total} wide, but its shape is {:?}", result.shape);
        Ok(())
    }

    fn check_column(&self, kind: &Kind) -> Result<()> {
        if let Some(table) = kind.table() {
            let (shards, max_norm) = (table.shards.len() as u64, table.max_norm);
            ensure!(shards > 0, "the table has no shards");
            let is_dealt = table.div_rows == 0 || (shards..=i64::MAX as u64).contains(&table.div_rows);
            ensure!(is_dealt, "{} rows cannot be dealt to {shards} shards", table.div_rows);
            ensure!(max_norm >= 0.0 && max_norm.is_finite(), "`max_norm` is {max_norm}");
            let has_scales = table.stored != Stored::CompactInt8 || table.width >= SCALE_BITS;
            ensure!(has_scales, "a compact table must be at least {SCALE_BITS} wide, but it is {}", table.width);
        }
        let Some(index) = kind.feature() else { return Ok(()) };
        let feature = self.features.get(index).ok_or_else(|| missing("feature", index))?;
        let fits = match (kind, &feature.from) {
            (Kind::Pool(pool), from @ (Source::Dense { .. } | Source::Ragged { .. })) => {
                let is_ragged = matches!(from, Source::Ragged { .. });
                let ways = [pool.mask.is_some(), feature.weights.is_some(), feature.distinct, is_ragged];
                ways.into_iter().filter(|&is_used| is_used).count() <= 1
                    && !(pool.mean && (pool.combiner.is_some() || feature.weights.is_some()))
            }
            _ if feature.distinct => false,
            (Kind::Combine(_), Source::Dense { .. }) if feature.weights.is_some() => false,
            (Kind::Combine(spec), from) => {
                !matches!(from, Source::Ordered { .. } | Source::Ragged { .. })
                    && feature.weights.is_none_or(|weights| weights.divide == (spec.combiner != Combiner::Sum))
            }
            (Kind::Counts { .. }, Source::Padded { .. }) | (_, Source::Dense { .. }) => feature.weights.is_none(),
            _ => false,
        };
        ensure!(fits, "it cannot read a feature like {index}");
        Ok(())
    }

    fn check_feature(&self, index: usize) -> Result<()> {
        let feature = &self.features[index];
        let is_matrix = matches!(feature.from, Source::Dense { .. } | Source::Padded { .. });
        let may_weigh = is_matrix || matches!(feature.from, Source::Sparse { .. } | Source::Segments { .. });
        ensure!(may_weigh || feature.weights.is_none(), "this source takes no weights");
        let is_count = |buckets: u64| (1..=i64::MAX as u64).contains(&buckets);
        match &feature.encoder {
            Some(
                Encoder::Hash { buckets } | Encoder::Vocabulary { unknown: Some(UnknownBuckets { buckets, .. }), .. },
            ) => {
                ensure!(is_count(*buckets), "there cannot be {buckets} buckets");
            }
            Some(Encoder::Bucketize { boundaries }) => ensure!(boundaries.is_sorted(), "the boundaries are not sorted"),
            _ => {}
        }
        for step in &feature.steps {
            if let IdStep::Add(offsets) = step {
                let count = offsets.len();
                ensure!(count == 1 || (count > 1 && is_matrix), "this source cannot take {count} offsets");
            }
        }
        if let Source::Cross { features, buckets, .. } = &feature.from {
            ensure!(!features.is_empty() && feature.is_plain(), "a cross needs features, and takes no encoding");
            ensure!(*buckets == 0 || is_count(*buckets), "there cannot be {buckets} buckets");
            for &member in features {
                let crossed = self.features[..index].get(member).ok_or_else(|| missing("earlier feature", member))?;
                let fits =
                    matches!(crossed.from, Source::Dense { .. } | Source::Padded { .. } | Source::Ordered { .. });
                ensure!(
                    fits && crossed.weights.is_none() && !crossed.distinct,
                    "a feature like {member} cannot be crossed"
                );
            }
        }
        Ok(())
    }
}

fn missing(what: &str, index: usize) -> Error {
    Error::invalid(format_args!("there is no {what} {index}"))
}
