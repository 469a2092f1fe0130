//! What a group of lookups computes. Every lookup op is read into this form, which has one kernel and one expansion.
//!
//! `GraphfuseLookupGroup` stores it as one JSON object for each feature, column and result. Saved models hold these
//! for good: a name here never changes, and a new field needs a default.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, ensure};
use crate::tensor::DType;
use crate::{Attrs, Site, attrs};

/// A position among the node's inputs.
pub type Input = usize;

/// All features, columns and results of a group have the same number of rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub features: Vec<Feature>,
    pub columns: Vec<Column>,
    pub results: Vec<Output>,
}

/// A bag of ids for each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feature {
    pub from: Source,
    /// Without one, the values are the ids.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoder: Option<Encoder>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<IdStep>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: Option<Reserved>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub weights: Option<Weights>,
    /// Whether an id counts once in its bag, however often it occurs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub distinct: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Source {
    /// Every element of a row.
    Dense { values: Input },
    /// The elements of a matrix that differ from `padding`.
    Padded { values: Input, padding: Literal },
    /// A sparse matrix as `safe_embedding_lookup_sparse` takes it: in any order, and with negative ids to be dropped.
    Sparse { indices: Input, values: Input, dense_shape: Input },
    /// As `embedding_lookup_sparse` takes it: in order of rows, and ending with the row of its last entry.
    Segments { indices: Input, values: Input },
    /// As `SparseCross` takes it: it ends at the first entry that is out of order.
    Ordered { indices: Input, values: Input, dense_shape: Input },
    /// Each row takes as many of the next values as its split grows by, and together they must take all.
    Ragged { values: Input, splits: Input },
    /// The hash of each combination of one value from each of these earlier features.
    Cross { features: Vec<usize>, buckets: u64, key: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Literal {
    Number(i64),
    Text(String),
}

/// Turns a raw value into an id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Encoder {
    /// `StringToHashBucketFast` of a string, or of an integer's decimal text.
    Hash {
        buckets: u64,
    },
    /// `keys` are distinct, and both inputs are the same on every call.
    Vocabulary {
        keys: Input,
        ids: Input,
        default: i64,
        /// Where the id would be `default`, it is a hash instead.
        #[serde(default, skip_serializing_if = "is_default")]
        unknown: Option<UnknownBuckets>,
    },
    Bucketize {
        boundaries: Vec<f32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnknownBuckets {
    pub buckets: u64,
    pub first: i64,
}

/// Turns an id into another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum IdStep {
    /// An id outside `0..size` becomes `default`.
    Limit { size: i64, default: i64 },
    /// A negative id counts back from `size`.
    Wrap { size: i64 },
    /// One number for all, or one for each position along the last axis.
    Add(Vec<i64>),
    /// A greater id becomes this one.
    AtMost(i64),
    /// A cast to float32 and then to int32, as Keras 3 has before it counts ids.
    ThroughFloat,
}

/// A raw value that gets this id, whatever the encoder and the steps make of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reserved {
    pub value: Literal,
    pub id: i64,
}

/// One for each entry, in order. For a padded source they are the non-zero elements of a matrix. For a dense source
/// they are a matrix too, and if either of the two has one row, that serves for all rows of the other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    pub values: Input,
    /// Whether the combiner divides by them. A safe lookup then drops an entry unless its weight is above zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub divide: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSpec {
    pub shards: Vec<Input>,
    pub width: usize,
    /// Zero deals ids to shards by `mod`. Otherwise this many are dealt by `div`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub div_rows: u64,
    /// Zero leaves rows as they are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_norm: f32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored: Stored,
}

/// The type of a table's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    #[default]
    Float32,
    Float16,
    Bfloat16,
    /// Each row is followed by the four bytes of the float32 that it is multiplied by.
    Int8,
    /// Signed codes, of which the first eight name the row's scale with their lowest bits.
    CompactInt8,
}

impl Stored {
    /// A handle refers to float32 values.
    pub fn of(dtype: DType) -> Self {
        [Self::Float16, Self::Bfloat16, Self::Int8, Self::CompactInt8]
            .into_iter()
            .find(|stored| stored.dtype() == dtype)
            .unwrap_or_default()
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::Float32 => DType::F32,
            Self::Float16 => DType::F16,
            Self::Bfloat16 => DType::BF16,
            Self::Int8 => DType::I8,
            Self::CompactInt8 => DType::U8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combiner {
    Sum,
    Mean,
    Sqrtn,
}

/// A vector for each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    /// The node that it came from, for errors.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    pub is: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Kind {
    /// The table rows of the `count` ids of a dense feature, side by side.
    Rows {
        feature: usize,
        table: TableSpec,
        count: usize,
    },
    Combine(Combine),
    Pool(Pool),
    /// How often each id below `depth` occurs.
    Counts {
        feature: usize,
        depth: usize,
    },
    /// The one-hot vectors of the `count` ids of a dense feature, side by side.
    OneHot {
        feature: usize,
        depth: usize,
        count: usize,
    },
    Copy {
        values: Input,
        width: usize,
    },
    /// `values`, which are `depth` wide, times `matrix`.
    Product {
        values: Input,
        matrix: Input,
        depth: usize,
        width: usize,
    },
}

/// `embedding_lookup_sparse` of segments, and `safe_embedding_lookup_sparse` of any other feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Combine {
    pub feature: usize,
    pub table: TableSpec,
    pub combiner: Combiner,
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_id: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zero_empty_rows: bool,
    /// A batch of no rows is an error, as it is in a linear model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_rows: bool,
}

/// The sum or the mean of the table rows of a dense or ragged matrix of ids, as Keras pools a sequence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub feature: usize,
    pub table: TableSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mask: Option<Input>,
    /// Whether masked rows are multiplied by zero, which keeps their NaNs, instead of left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub multiply: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mean: bool,
    /// Is added to the count that a mean divides by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epsilon: f32,
    /// In place of `mean`, divides as a sparse lookup does: a divisor of zero gives zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub combiner: Option<Combiner>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub columns: Vec<usize>,
    /// Whether the columns are added up, instead of laid side by side.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sum: bool,
    /// The shape of one row.
    pub shape: Vec<usize>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Source {
    /// The raw values, which a cross lacks.
    pub fn values(&self) -> Option<Input> {
        match *self {
            Self::Dense { values }
            | Self::Padded { values, .. }
            | Self::Sparse { values, .. }
            | Self::Segments { values, .. }
            | Self::Ordered { values, .. }
            | Self::Ragged { values, .. } => Some(values),
            Self::Cross { .. } => None,
        }
    }

    /// The features that it crosses.
    pub fn members(&self) -> &[usize] {
        if let Self::Cross { features, .. } = self { features } else { &[] }
    }
}

impl IdStep {
    /// `position` counts elements from the start of any row.
    #[inline]
    pub fn apply(&self, id: i64, position: usize) -> i64 {
        match *self {
            Self::Limit { size, default } if id < 0 || id >= size => default,
            Self::Wrap { size } if id < 0 => id.wrapping_add(size),
            Self::Add(ref offsets) => id.wrapping_add(offsets[position % offsets.len()]),
            Self::AtMost(limit) => id.min(limit),
            Self::ThroughFloat => match id as f32 as i64 {
                rounded if i32::try_from(rounded).is_ok() => rounded,
                _ => i32::MIN.into(),
            },
            _ => id,
        }
    }
}

impl Feature {
    /// The values of `from` as they are.
    pub fn plain(from: Source) -> Self {
        Self { from, encoder: None, steps: Vec::new(), reserved: None, weights: None, distinct: false }
    }

    pub fn is_plain(&self) -> bool {
        self.encoder.is_none() && self.steps.is_empty() && self.reserved.is_none()
    }

    /// Bounds on the ids, as far as the feature itself proves them.
    pub fn id_range(&self) -> Option<std::ops::RangeInclusive<i64>> {
        let below = |count: u64| Some((0, i64::try_from(count).ok()?.checked_sub(1).filter(|&last| last >= 0)?));
        let mut range = match (&self.encoder, &self.from) {
            (Some(Encoder::Hash { buckets }), _) | (None, Source::Cross { buckets, .. }) => below(*buckets),
            (Some(Encoder::Bucketize { boundaries }), _) => below(boundaries.len() as u64 + 1),
            _ => None,
        };
        for step in &self.steps {
            range = match step {
                IdStep::Limit { size, default } => Some((0.min(*default), size.saturating_sub(1).max(*default))),
                IdStep::Wrap { .. } => range.filter(|&(low, _)| low >= 0),
                IdStep::AtMost(limit) => range.map(|(low, high)| (low.min(*limit), high.min(*limit))),
                IdStep::ThroughFloat => None,
                IdStep::Add(offsets) => range.and_then(|(low, high): (i64, i64)| {
                    Some((low.checked_add(*offsets.iter().min()?)?, high.checked_add(*offsets.iter().max()?)?))
                }),
            };
        }
        let (low, high) = range?;
        Some(self.reserved.as_ref().map_or(low..=high, |reserved| low.min(reserved.id)..=high.max(reserved.id)))
    }
}

impl Kind {
    pub fn feature(&self) -> Option<usize> {
        match self {
            Self::Rows { feature, .. } | Self::Counts { feature, .. } | Self::OneHot { feature, .. } => Some(*feature),
            Self::Combine(Combine { feature, .. }) | Self::Pool(Pool { feature, .. }) => Some(*feature),
            Self::Copy { .. } | Self::Product { .. } => None,
        }
    }

    pub fn table(&self) -> Option<&TableSpec> {
        match self {
            Self::Rows { table, .. } | Self::Combine(Combine { table, .. }) | Self::Pool(Pool { table, .. }) => {
                Some(table)
            }
            _ => None,
        }
    }

    /// The length of each row's vector. One that overflows saturates, and then fits no result.
    pub fn width(&self) -> usize {
        match self {
            Self::Rows { table, count, .. } => table.width.saturating_mul(*count),
            Self::Combine(Combine { table, .. }) | Self::Pool(Pool { table, .. }) => table.width,
            Self::Counts { depth, .. } => *depth,
            Self::OneHot { depth, count, .. } => depth.saturating_mul(*count),
            Self::Copy { width, .. } | Self::Product { width, .. } => *width,
        }
    }
}

impl Group {
    /// Reads the attributes of a `GraphfuseLookupGroup`.
    pub fn read(site: &Site) -> Result<Self> {
        let group = Self {
            features: read_list(site, "features")?,
            columns: read_list(site, "columns")?,
            results: read_list(site, "results")?,
        };
        ensure!(group.results.len() == site.output_count()?, "`results` must describe each of the `N` outputs");
        group.check()?;
        Ok(group)
    }

    pub fn attrs(&self) -> Attrs {
        attrs! {
            N: self.results.len(),
            features: self.features.iter().map(to_json).collect::<Vec<_>>(),
            columns: self.columns.iter().map(to_json).collect::<Vec<_>>(),
            results: self.results.iter().map(to_json).collect::<Vec<_>>(),
        }
    }
}

pub fn to_json(part: &impl Serialize) -> String {
    serde_json::to_string(part).expect("the parts of a group have only strings as keys")
}

pub(super) fn read_list<T: DeserializeOwned>(site: &Site, name: &str) -> Result<Vec<T>> {
    let read = |(index, text): (usize, &[u8])| {
        serde_json::from_slice(text).map_err(|error| {
            let advice = if error.is_data() { "; a later release of graphfuse may have written it" } else { "" };
            Error::invalid(format_args!("the entry {index} of `{name}` is not understood: {error}{advice}"))
        })
    };
    site.attr::<Vec<&[u8]>>(name)?.into_iter().enumerate().map(read).collect()
}
