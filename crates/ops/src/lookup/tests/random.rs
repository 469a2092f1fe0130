//! Seeded random lookups, with now and then each fault that an input can have.

use fastrand::Rng;

use crate::kernels::lookup::element::SCALE_BITS;
use crate::lookup::group::*;
use crate::tensor::{DType, Tensor};

pub const TABLE_ROWS: i64 = 11;
const WORDS: [&str; 7] = ["", "", "a", "b", "tablet", "phone", "a rather long word, past 32 bytes"];

/// The inputs of a node, as they are drawn.
pub struct Draw {
    pub rng: Rng,
    pub batch: usize,
    pub inputs: Vec<Tensor>,
    /// One in so many choices is a fault.
    odds: usize,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (batch, odds) = (rng.choice([0, 1, 2, 3, 5, 9, 70]).unwrap(), rng.choice([6, 40, usize::MAX]).unwrap());
        Self { rng, batch, inputs: Vec::new(), odds }
    }

    pub fn fault(&mut self) -> bool {
        self.rng.usize(..self.odds) == 0
    }

    pub fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    pub fn push(&mut self, tensor: Tensor) -> Input {
        self.inputs.push(tensor);
        self.inputs.len() - 1
    }

    fn rows(&mut self) -> usize {
        self.batch + usize::from(self.fault() && self.fault())
    }

    /// Multiples of a quarter, so that sums are exact and often zero.
    pub fn floats(&mut self, shape: &[usize]) -> Input {
        let mut values: Vec<f32> = (0..shape.iter().product()).map(|_| f32::from(self.rng.i8(-3..7)) / 4.0).collect();
        if !values.is_empty() && self.fault() {
            let position = self.rng.usize(..values.len());
            values[position] = f32::NAN;
        }
        self.push(Tensor::new(shape, &values).unwrap())
    }

    pub fn ids(&mut self, shape: &[usize], lowest: i64) -> Input {
        let mut values: Vec<i64> = (0..shape.iter().product()).map(|_| self.rng.i64(lowest..TABLE_ROWS)).collect();
        if !values.is_empty() && self.fault() {
            let position = self.rng.usize(..values.len());
            values[position] = self.pick([-1, -40, TABLE_ROWS, 1000]);
        }
        let dtype = self.pick([DType::I32, DType::I64]);
        self.push(Tensor::from_ints(dtype, shape, &values).unwrap())
    }

    fn words(&mut self, shape: &[usize]) -> Input {
        let words: Vec<_> = (0..shape.iter().product()).map(|_| self.pick(WORDS)).collect();
        self.push(Tensor::from_strings(shape, words).unwrap())
    }

    pub fn mask(&mut self, shape: &[usize]) -> Input {
        let values: Vec<bool> = (0..shape.iter().product()).map(|_| self.rng.bool()).collect();
        self.push(Tensor::new(shape, &values).unwrap())
    }

    /// Returns the input and the number of entries.
    pub fn indices(&mut self) -> (Input, usize) {
        let longest = self.pick([0, 1, 4]);
        let mut rows: Vec<i64> = (0..self.batch as i64).flat_map(|row| vec![row; self.rng.usize(..=longest)]).collect();
        if self.fault() {
            self.rng.shuffle(&mut rows);
        }
        if self.fault() {
            let (position, row) = (self.rng.usize(..=rows.len()), self.pick([-1, self.batch as i64]));
            rows.insert(position, row);
        }
        let indices: Vec<i64> = rows.iter().flat_map(|&row| [row, 0]).collect();
        (self.push(Tensor::new(&[rows.len(), 2], &indices).unwrap()), rows.len())
    }

    /// `count`, or a length that does not go with it.
    pub fn length(&mut self, count: usize) -> usize {
        if self.fault() { self.pick([1, count.saturating_sub(1), count + 1]) } else { count }
    }

    pub fn dense_shape(&mut self) -> Input {
        let shape = [self.rows() as i64, if self.fault() && self.fault() { -1 } else { 4 }];
        self.push(Tensor::vector(&shape))
    }

    pub fn table(&mut self, width: usize) -> TableSpec {
        let count = self.pick([1, 1, 1, 2, 3]);
        let int8 = if width >= SCALE_BITS && self.rng.bool() { Stored::CompactInt8 } else { Stored::Int8 };
        let stored = self.pick([Stored::Float32, Stored::Float32, Stored::Float16, Stored::Bfloat16, int8]);
        let rows = |shard: i64| (shard..TABLE_ROWS).step_by(count as usize).count();
        let shards = (0..count).map(|shard| self.shard(rows(shard), width, stored)).collect();
        let div_rows = self.pick([0, TABLE_ROWS as u64]);
        TableSpec { shards, width, div_rows, max_norm: self.pick([0.0, 0.0, 1.25]), stored }
    }

    fn shard(&mut self, rows: usize, width: usize, stored: Stored) -> Input {
        if stored == Stored::CompactInt8 {
            let mut codes: Vec<u8> = (0..rows * width).map(|_| self.rng.u8(..)).collect();
            // Keeps the scales between 2⁻⁸ and 2⁻⁴, as the other tables' are.
            codes.chunks_mut(width).for_each(|row| (5..8).for_each(|at| row[at] = row[at] & !1 | u8::from(at != 6)));
            return self.push(Tensor::new(&[rows, width], &codes).unwrap());
        }
        if stored != Stored::Int8 {
            let input = self.floats(&[rows, width]);
            let cast = crate::testing::run("Cast", crate::attrs! { DstT: stored.dtype() }, &self.inputs[input..]);
            self.inputs[input] = cast.unwrap().remove(0);
            return input;
        }
        let mut bytes = Vec::new();
        for _ in 0..rows {
            bytes.extend((0..width).map(|_| self.rng.i8(..)));
            bytes.extend(self.pick([0.0_f32, 0.015625, -0.03125]).to_le_bytes().map(|byte| byte as i8));
        }
        self.push(Tensor::new(&[rows, width + 4], &bytes).unwrap())
    }

    /// Returns the input and the number of values that it covers.
    pub fn splits(&mut self) -> (Input, usize) {
        let mut splits = vec![if self.fault() { 2 } else { 0_i64 }];
        let mut count = 0;
        for row in 0..self.batch {
            let length = if self.fault() && self.fault() { -1 } else { self.rng.i64(0..5) };
            splits.push(splits[row] + length);
            count += length.max(0) as usize;
        }
        (self.push(Tensor::vector(&splits)), count)
    }

    /// A feature that a pool reads without a mask.
    fn bags(&mut self) -> Feature {
        match self.rng.usize(..3) {
            0 => Feature { distinct: true, ..self.dense(3) },
            1 => {
                let feature = self.dense(3);
                let rows = self.inputs[feature.from.values().unwrap()].shape()[0];
                let rows = self.pick([rows, rows, 1]);
                Feature { weights: Some(Weights { values: self.floats(&[rows, 3]), divide: false }), ..feature }
            }
            _ => {
                let (splits, count) = self.splits();
                let shape = [self.length(count)];
                self.encoded(&shape, 0, |_, values, _| Source::Ragged { values, splits })
            }
        }
    }

    /// Raw values of this shape, and a feature that makes ids of them. `source` gets the values and their padding.
    fn encoded(
        &mut self,
        shape: &[usize],
        lowest: i64,
        source: impl FnOnce(&mut Self, Input, Literal) -> Source,
    ) -> Feature {
        let is_text = self.rng.bool();
        let values = if is_text { self.words(shape) } else { self.ids(shape, lowest) };
        let literal = |text: &str, number| if is_text { Literal::Text(text.into()) } else { Literal::Number(number) };
        let mut feature = Feature::plain(source(self, values, literal("", -1)));
        match self.rng.usize(..if is_text { 2 } else { 4 }) {
            0 => feature.encoder = Some(Encoder::Hash { buckets: TABLE_ROWS as u64 }),
            1 => {
                let numbers = Tensor::from_ints(self.inputs[values].dtype(), &[3], &[7, 2, 5]);
                let keys = if is_text { Tensor::from_strings(&[3], ["phone", "a", "tv"]) } else { numbers };
                let (keys, ids) = (self.push(keys.unwrap()), self.push(Tensor::vector(&[2_i64, 0, 1])));
                let unknown = self.rng.bool().then_some(UnknownBuckets { buckets: 3, first: 3 });
                feature.encoder = Some(Encoder::Vocabulary { keys, ids, default: lowest.max(-1), unknown });
            }
            _ => {}
        }
        match self.rng.usize(..8) {
            0 => feature.steps = vec![IdStep::Add(vec![2]), IdStep::Limit { size: 9, default: 1 }],
            1 => feature.steps = vec![IdStep::Add(vec![-3]), IdStep::Wrap { size: TABLE_ROWS }],
            3 => feature.steps = vec![IdStep::ThroughFloat, IdStep::AtMost(6)],
            2 => feature.reserved = Some(Reserved { value: literal("b", 4), id: 0 }),
            _ => {}
        }
        feature
    }

    fn dense(&mut self, count: usize) -> Feature {
        let shape = [self.rows(), count];
        if self.rng.usize(..5) > 0 {
            return self.encoded(&shape, 0, |_, values, _| Source::Dense { values });
        }
        Feature {
            encoder: Some(Encoder::Bucketize { boundaries: vec![0.0, 0.5] }),
            steps: vec![IdStep::Add((0..count as i64).map(|position| 3 * position).collect())],
            ..Feature::plain(Source::Dense { values: self.floats(&shape) })
        }
    }

    fn padded(&mut self, weighted: bool) -> Feature {
        let shape = [self.rows(), self.pick([0, 1, 1, 3])];
        let mut feature = self.encoded(&shape, -2, |_, values, padding| Source::Padded { values, padding });
        if let (Source::Padded { values, .. }, true) = (&feature.from, weighted) {
            let values = &self.inputs[*values];
            let mut present: Vec<bool> = match values.strings() {
                Ok(texts) => texts.iter().map(|text| !text.is_empty()).collect(),
                Err(_) => values.indices().unwrap().iter().map(|id| id != -1).collect(),
            };
            match (self.fault(), self.fault(), present.first_mut()) {
                (true, _, _) => self.rng.shuffle(&mut present),
                (_, true, Some(first)) => *first = !*first,
                _ => {}
            }
            let weights: Vec<f32> =
                present.iter().map(|&is| if is { self.pick([-0.5, 0.5, 2.0]) } else { 0.0 }).collect();
            let values = self.push(Tensor::new(&shape, &weights).unwrap());
            feature.weights = Some(Weights { values, divide: false });
        }
        feature
    }

    fn sparse(&mut self, source: fn(Input, Input, Input) -> Source) -> Feature {
        let (indices, count) = self.indices();
        let shape = [self.length(count)];
        self.encoded(&shape, -2, |draw, values, _| source(indices, values, draw.dense_shape()))
    }

    fn cross(&mut self, group: &mut Group) -> Feature {
        let features = (0..self.rng.usize(1..4)).map(|_| {
            let shape = [self.rows(), 2];
            let member = match self.rng.usize(..4) {
                0 => self.dense(2),
                1 => self.padded(false),
                2 => Feature::plain(Source::Dense { values: self.words(&shape) }),
                _ => self.sparse(|indices, values, dense_shape| Source::Ordered { indices, values, dense_shape }),
            };
            group.features.push(member);
            group.features.len() - 1
        });
        Feature::plain(Source::Cross { features: features.collect(), buckets: TABLE_ROWS as u64, key: 956_888_297_470 })
    }

    /// Adds a column of an even `width`, and the features that it needs.
    pub fn column(&mut self, group: &mut Group, width: usize) -> usize {
        let add = |group: &mut Group, feature: Feature| {
            group.features.push(feature);
            group.features.len() - 1
        };
        let (count, half, rows) = (if width > 1 { 2 } else { 1 }, width.div_ceil(2), self.rows());
        let is = match self.rng.usize(..15) {
            0 | 1 => Kind::Rows { feature: add(group, self.dense(count)), table: self.table(half), count },
            2 => Kind::OneHot { feature: add(group, self.dense(count)), depth: half, count },
            3 => Kind::Counts { feature: add(group, self.padded(false)), depth: width },
            4 => Kind::Copy { values: self.floats(&[rows, width]), width },
            5 => Kind::Product { values: self.floats(&[rows, 2]), matrix: self.floats(&[2, width]), depth: 2, width },
            6 => {
                let feature = self.dense(3);
                let Source::Dense { values } = feature.from else { unreachable!() };
                let shape = self.inputs[values].shape().to_vec();
                let mask = self.rng.bool().then(|| self.mask(&shape));
                let (multiply, mean, epsilon) = (self.rng.bool(), self.rng.bool(), self.pick([0.0, 0.125]));
                Kind::Pool(Pool {
                    feature: add(group, feature),
                    table: self.table(width),
                    mask,
                    multiply,
                    mean,
                    epsilon,
                    combiner: None,
                })
            }
            12.. => {
                let combiner = self.pick([None, Some(Combiner::Sum), Some(Combiner::Mean), Some(Combiner::Sqrtn)]);
                let bags = self.bags();
                let mean = combiner.is_none() && bags.weights.is_none();
                let feature = add(group, bags);
                let table = self.table(width);
                Kind::Pool(Pool { feature, table, mask: None, multiply: true, mean, epsilon: 0.0, combiner })
            }
            choice => {
                let combiner = self.pick([Combiner::Sum, Combiner::Mean, Combiner::Sqrtn]);
                let mut feature = match choice {
                    7 => self.dense(count),
                    8 | 9 => self.padded(choice == 9),
                    10 => self.cross(group),
                    _ => self.sparse(|indices, values, dense_shape| Source::Sparse { indices, values, dense_shape }),
                };
                feature.weights.iter_mut().for_each(|weights| weights.divide = combiner != Combiner::Sum);
                Kind::Combine(Combine {
                    feature: add(group, feature),
                    table: self.table(width),
                    combiner,
                    default_id: if self.fault() { TABLE_ROWS } else { 4 },
                    zero_empty_rows: self.rng.bool(),
                    needs_rows: self.rng.bool(),
                })
            }
        };
        group.columns.push(Column { name: format!("column_{}", group.columns.len()), is });
        group.columns.len() - 1
    }
}
