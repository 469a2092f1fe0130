//! The table behind a handle: one that is filled once, or one that a model may change.

use std::borrow::Cow;
use std::fmt;
use std::sync::{OnceLock, PoisonError, RwLock};

use bytes::Bytes;

use super::text_file::{FileTable, TextFileLayout};
use crate::Form;
use crate::error::{Result, bail, ensure};
use crate::kernels::hash::{Key, Vocabulary};
use crate::support::picking::{join, pick, scatter};
use crate::support::{Keys, index_tensor};
use crate::tensor::{BufferPool, DType, Shape, Tensor};

#[derive(Debug)]
pub struct HashTable {
    key_type: DType,
    value_type: DType,
    /// How many elements make up each key, if the keys are vectors.
    key_width: Option<usize>,
    /// The shape of each key's value.
    value_shape: Shape,
    store: Store,
}

#[derive(Debug)]
enum Store {
    Fixed(OnceLock<Fixed>),
    /// `reserved` holds the keys that mark a dense table's empty and deleted buckets.
    Mutable {
        rows: RwLock<Rows>,
        reserved: Vec<Tensor>,
    },
}

enum Fixed {
    Listed { positions: Box<Vocabulary>, keys: Tensor, values: Tensor },
    InFile(Form<FileTable>),
}

impl Fixed {
    fn size(&self) -> usize {
        match self {
            Self::Listed { positions, .. } => positions.len(),
            Self::InFile(table) => table.size(),
        }
    }

    fn holds(&self, key: Key) -> bool {
        match self {
            Self::Listed { positions, .. } => positions.find(key).is_some(),
            Self::InFile(table) => table.line_of(key).is_some(),
        }
    }

    fn find(&self, pool: &mut BufferPool, asked: &Tensor, default: &Tensor) -> Result<Tensor> {
        // A fixed table reads only the first default.
        let default = &default.view(0, &[default.len().min(1)])?;
        match self {
            Self::Listed { positions, values, .. } => {
                let places = Keys::of(asked)?.iter().enumerate();
                let mut found = places.filter_map(|(place, key)| Some((place, positions.find(key)?)));
                scatter(pool, asked.shape(), default, values, &mut found)
            }
            Self::InFile(table) => table.find(pool, asked, default),
        }
    }

    fn export(&self, pool: &mut BufferPool) -> Result<(Tensor, Tensor)> {
        match self {
            Self::Listed { positions, keys, values } => {
                let entries = in_order(positions);
                let mut column = |source| pick(pool, &[entries.len()], source, entries.iter().map(|entry| entry.1));
                Ok((column(keys)?, column(values)?))
            }
            Self::InFile(table) => table.export(pool),
        }
    }
}

impl fmt::Debug for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.size())
    }
}

/// Each value is a view of the tensor that it was inserted with, so an insertion copies nothing.
#[derive(Debug, Default)]
struct Rows {
    slots: Vocabulary,
    values: Vec<Tensor>,
    free: Vec<usize>,
}

/// Maps each key to its first position. As in TensorFlow, a key may repeat only with the same value.
fn index_entries(keys: &Tensor, values: &Tensor) -> Result<Vocabulary> {
    ensure!(
        keys.shape() == values.shape(),
        "the keys have the shape {:?}, but the values {:?}",
        keys.shape(),
        values.shape()
    );
    let mut positions = Vocabulary::with_room_for(Keys::of(keys)?.iter());
    for (position, key) in Keys::of(keys)?.iter().enumerate() {
        let first = positions.find_or_insert(key, position);
        let agrees = first == position || values.view(first, &[])? == values.view(position, &[])?;
        ensure!(agrees, "the key {key} is in the table twice, with different values");
    }
    Ok(positions)
}

impl HashTable {
    pub fn fixed(key_type: DType, value_type: DType) -> Self {
        Self { key_type, value_type, key_width: None, value_shape: Shape::new(), store: Store::Fixed(OnceLock::new()) }
    }

    pub fn mutable(key_type: DType, value_type: DType, value_shape: Shape) -> Self {
        let store = Store::Mutable { rows: RwLock::default(), reserved: Vec::new() };
        Self { key_type, value_type, key_width: None, value_shape, store }
    }

    /// Makes a mutable table a dense one, whose keys have the shape of those that it reserves.
    pub fn reserving(mut self, keys: &[&Tensor]) -> Result<Self> {
        let shape = keys.first().map_or(&[][..], |key| key.shape());
        let are_alike = shape.len() <= 1 && !shape.contains(&0) && keys.iter().all(|key| key.shape() == shape);
        ensure!(are_alike, "the reserved keys must be scalars, or vectors of one length");
        ensure!(keys.windows(2).all(|pair| pair[0] != pair[1]), "the empty key and the deleted key must differ");
        self.key_width = shape.first().copied();
        let reserved = keys.iter().map(|key| self.as_scalars(key).map(Cow::into_owned)).collect::<Result<_>>()?;
        Ok(Self { store: Store::Mutable { rows: RwLock::default(), reserved }, ..self })
    }

    /// Turns each key that is a vector into one string.
    fn as_scalars<'a>(&self, keys: &'a Tensor) -> Result<Cow<'a, Tensor>> {
        ensure!(keys.dtype() == self.key_type, "the table's keys are {}, not {}", self.key_type, keys.dtype());
        let Some(width) = self.key_width else { return Ok(Cow::Borrowed(keys)) };
        let Some(shape) = keys.shape().strip_suffix(&[width]) else {
            bail!("each key has {width} elements, but their shape is {:?}", keys.shape())
        };
        let parts = Keys::of(keys)?;
        let spelled = |key| (0..width).map(|part| spell(parts.get(key * width + part))).collect::<Vec<_>>().join(", ");
        Tensor::from_strings(shape, (0..keys.len() / width).map(spelled)).map(Cow::Owned)
    }

    /// The types of the keys and of the values.
    pub fn types(&self) -> (DType, DType) {
        (self.key_type, self.value_type)
    }

    /// Whether this is a fixed table that has been filled.
    pub fn is_initialized(&self) -> bool {
        matches!(&self.store, Store::Fixed(fixed) if fixed.get().is_some())
    }

    pub fn size(&self) -> usize {
        match &self.store {
            Store::Fixed(fixed) => fixed.get().map_or(0, Fixed::size),
            Store::Mutable { rows, .. } => rows.read().unwrap_or_else(PoisonError::into_inner).slots.len(),
        }
    }

    pub fn find(&self, pool: &mut BufferPool, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        self.check_types(keys, default)?;
        let keys = &*self.as_scalars(keys)?;
        let shape = self.shape_for(keys);
        let fits = default.shape() == &self.value_shape[..] || default.shape() == &shape[..];
        ensure!(fits, "the default must have the shape {:?} or {shape:?}, not {:?}", self.value_shape, default.shape());
        match &self.store {
            Store::Fixed(fixed) => filled(fixed)?.find(pool, keys, default),
            Store::Mutable { rows, reserved } => {
                refuse_reserved(keys, reserved)?;
                let rows = rows.read().unwrap_or_else(PoisonError::into_inner);
                let stride = if default.rank() == self.value_shape.len() { 0 } else { self.width() };
                let value = |(place, key)| match rows.slots.find(key) {
                    Some(slot) => Ok(rows.values[slot].clone()),
                    None => default.view(place * stride, &self.value_shape),
                };
                let values = Keys::of(keys)?.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
                join(pool, self.value_type, &shape, values.iter())
            }
        }
    }

    /// Makes these the table's only entries. A fixed table that is already filled must hold the same keys.
    pub fn import(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.check_types(keys, values)?;
        let keys = &*self.as_scalars(keys)?;
        match &self.store {
            Store::Fixed(fixed) => {
                let positions = Box::new(index_entries(keys, values)?);
                let size = positions.len();
                let is_first =
                    fixed.set(Fixed::Listed { positions, keys: keys.clone(), values: values.clone() }).is_ok();
                let kept = filled(fixed)?;
                let agrees = is_first || (kept.size() == size && Keys::of(keys)?.iter().all(|key| kept.holds(key)));
                ensure!(agrees, "the table was already initialized with other entries");
            }
            Store::Mutable { rows, reserved } => {
                // A dense table is saved as its buckets, with one more axis.
                let fits = if reserved.is_empty() { values.shape() == &self.shape_for(keys)[..] } else { true };
                ensure!(fits, "the keys have the shape {:?}, but the values {:?}", keys.shape(), values.shape());
                let mut fresh = Rows::default();
                self.put(&mut fresh, keys, values, reserved)?;
                *rows.write().unwrap_or_else(PoisonError::into_inner) = fresh;
            }
        }
        Ok(())
    }

    /// Fills a fixed table from a vocabulary file's `text`, unless another run has just done so.
    pub(super) fn read_file(&self, text: Bytes, layout: TextFileLayout) -> Result<()> {
        let Store::Fixed(fixed) = &self.store else { bail!("this kind of table cannot be filled from a file") };
        _ = fixed.set(Fixed::InFile(FileTable::shared(text, layout, self.types())?));
        Ok(())
    }

    pub fn insert(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.check_types(keys, values)?;
        let keys = &*self.as_scalars(keys)?;
        let shape = self.shape_for(keys);
        ensure!(values.shape() == &shape[..], "the values must have the shape {shape:?}, not {:?}", values.shape());
        self.change(keys, |rows| self.put(rows, keys, values, &[]))
    }

    pub fn remove(&self, keys: &Tensor) -> Result<()> {
        let keys = &*self.as_scalars(keys)?;
        self.change(keys, |Rows { slots, free, .. }| {
            free.extend(Keys::of(keys)?.iter().filter_map(|key| slots.remove(key)));
            Ok(())
        })
    }

    /// The keys and their values. TensorFlow promises no order; this one is that of insertion, where nothing was removed.
    pub fn export(&self, pool: &mut BufferPool) -> Result<(Tensor, Tensor)> {
        match &self.store {
            Store::Fixed(fixed) => filled(fixed)?.export(pool),
            Store::Mutable { rows, reserved } => {
                ensure!(reserved.is_empty(), Unsupported: "exporting the buckets of a dense hash table is not supported");
                let rows = rows.read().unwrap_or_else(PoisonError::into_inner);
                let entries = in_order(&rows.slots);
                let keys = keys_tensor(pool, self.key_type, &entries)?;
                let values = entries.iter().map(|entry| &rows.values[entry.1]);
                let values = join(pool, self.value_type, &self.shape_for(&keys), values)?;
                Ok((keys, values))
            }
        }
    }

    fn change(&self, keys: &Tensor, change: impl FnOnce(&mut Rows) -> Result<()>) -> Result<()> {
        let Store::Mutable { rows, reserved } = &self.store else { bail!("this kind of table cannot be changed") };
        refuse_reserved(keys, reserved)?;
        change(&mut rows.write().unwrap_or_else(PoisonError::into_inner))
    }

    fn put(&self, rows: &mut Rows, keys: &Tensor, values: &Tensor, skipped: &[Tensor]) -> Result<()> {
        for (position, key) in Keys::of(keys)?.iter().enumerate().filter(|(_, key)| !is_among(*key, skipped)) {
            let value = values.view(position.saturating_mul(self.width()), &self.value_shape)?;
            let vacant = rows.free.last().copied().unwrap_or(rows.values.len());
            let slot = rows.slots.find_or_insert(key, vacant);
            rows.free.pop_if(|free| *free == slot);
            match rows.values.get_mut(slot) {
                Some(old) => *old = value,
                None => rows.values.push(value),
            }
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.value_shape.iter().copied().fold(1, usize::saturating_mul)
    }

    fn shape_for(&self, keys: &Tensor) -> Shape {
        keys.shape().iter().chain(&self.value_shape).copied().collect()
    }

    fn check_types(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let (found, (key, value)) = ((keys.dtype(), values.dtype()), self.types());
        ensure!(found == (key, value), "the table maps {key} to {value}, and not {} to {}", found.0, found.1);
        Ok(())
    }
}

fn filled(fixed: &OnceLock<Fixed>) -> Result<&Fixed> {
    let Some(fixed) = fixed.get() else { bail!("the table is not initialized: no init op of the model fills it") };
    Ok(fixed)
}

/// Distinct keys are spelled differently, and no spelling holds a bare comma.
fn spell(key: Key) -> String {
    match key {
        Key::Int(number) => number.to_string(),
        Key::Bytes(bytes) => format!("'{}'", bytes.escape_ascii()),
    }
}

fn is_among(key: Key, scalars: &[Tensor]) -> bool {
    scalars.iter().flat_map(Keys::of).flat_map(Keys::iter).any(|other| other == key)
}

fn refuse_reserved(keys: &Tensor, reserved: &[Tensor]) -> Result<()> {
    match Keys::of(keys)?.iter().find(|&key| is_among(key, reserved)) {
        Some(key) => bail!("the key {key} marks the table's empty or deleted buckets"),
        None => Ok(()),
    }
}

fn in_order(vocabulary: &Vocabulary) -> Vec<(Key<'_>, usize)> {
    let mut entries: Vec<_> = vocabulary.iter().collect();
    entries.sort_unstable_by_key(|entry| entry.1);
    entries
}

fn keys_tensor(pool: &mut BufferPool, dtype: DType, entries: &[(Key, usize)]) -> Result<Tensor> {
    let (mut ints, mut strings) = (Vec::new(), Vec::new());
    entries.iter().for_each(|entry| match entry.0 {
        Key::Int(value) => ints.push(value),
        Key::Bytes(bytes) => strings.push(bytes),
    });
    match dtype {
        DType::String => Tensor::from_strings(&[entries.len()], strings),
        _ => index_tensor(pool, dtype, &[entries.len()], ints),
    }
}
