//! One tensor of a checkpoint, or one part of a partitioned one.

use std::path::PathBuf;

use bytes::Bytes;

use crate::error::{Error, Result, bail, ensure};
use crate::format::checksum::{agree, mask, masked_crc};
use crate::format::proto;
use crate::format::tensor::{split_strings, stored_shape, take_lengths};
use crate::limits::Limits;
use crate::model::Checkpoint;
use crate::tensor::{Constant, DType, Shape, Source, Tensor, element_count};
use crate::wire;

pub struct Entry {
    pub name: String,
    pub proto: proto::BundleEntryProto,
    pub dtype: DType,
    pub shape: Shape,
    /// Empty if the tensor is stored in parts.
    pub data: Bytes,
    file: PathBuf,
}

impl Entry {
    /// The entry under `key`, which messages call `name`.
    pub fn find(checkpoint: &Checkpoint, key: &[u8], name: &[u8], limits: &Limits) -> Result<Self> {
        let name = String::from_utf8_lossy(name).into_owned();
        let Some(encoded) = checkpoint.index.get(key) else { bail!("the checkpoint lacks the tensor `{name}`") };
        let proto: proto::BundleEntryProto = proto::decode(encoded)?;
        let dtype = DType::from_code(proto.dtype);
        let sizes: Vec<i64> = proto.shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size).collect();
        let (shape, len) = stored_shape(dtype, &sizes, limits)?;
        if !proto.slices.is_empty() {
            return Ok(Self { name, proto, dtype, shape, data: Bytes::new(), file: checkpoint.index_file.0.clone() });
        }
        let Some((file, shard)) = checkpoint.shards.get(proto.shard_id as usize) else {
            bail!("`{name}` lies in the data file {}, which the checkpoint does not have", proto.shard_id)
        };
        let mut rest = &shard[..];
        let Ok(data) =
            wire::take(&mut rest, proto.offset as u64).and_then(|_| wire::take(&mut rest, proto.size as u64))
        else {
            return Err(
                Error::invalid(format_args!("the file is cut short: it ends before `{name}` does")).in_file(file)
            );
        };
        let fits = dtype.size().map_or(dtype != DType::String || len <= data.len(), |size| size * len == data.len());
        ensure!(fits, "`{name}` is {dtype}{shape:?}, but the checkpoint holds {} bytes for it", data.len());
        Ok(Self { name, proto, dtype, shape, data: shard.slice_ref(data), file: file.clone() })
    }

    pub fn into_constant(self) -> Constant {
        Constant::lazy(self.dtype, &self.shape.clone(), self)
    }

    pub fn verify(&self) -> Result<()> {
        match self.dtype {
            // A variant's checksum covers a decoded form, and nothing here reads one.
            _ if !self.proto.slices.is_empty() || self.dtype == DType::Variant => Ok(()),
            DType::String => self.strings().map(drop),
            _ => self.check(masked_crc(&self.data)),
        }
    }

    fn check(&self, checksum: u32) -> Result<()> {
        if agree(self.proto.crc32c.into(), checksum) {
            return Ok(());
        }
        let cause =
            format!("`{}` does not match its checksum, so the file is damaged or belongs to another index", self.name);
        Err(Error::invalid(cause).in_file(&self.file))
    }

    /// The lengths as varints, a checksum of them, and the bytes. The sums cover each length as a fixed-size number.
    fn strings(&self) -> Result<(Vec<u64>, &[u8])> {
        let mut rest = &self.data[..];
        let lengths =
            take_lengths(&mut rest, element_count(&self.shape)?).map_err(|error| error.in_file(&self.file))?;
        let add =
            |crc, &len: &u64| crc32c::crc32c_append(crc, &len.to_le_bytes()[..if len >> 32 == 0 { 4 } else { 8 }]);
        self.check(mask(crc32c::crc32c_append(lengths.iter().fold(0, add), rest)))?;
        wire::take(&mut rest, 4)?;
        Ok((lengths, rest))
    }
}

/// There is no `raw` form, so that nothing is derived from a weight before its checksum is verified.
impl Source for Entry {
    fn load(&self) -> Result<Tensor> {
        if self.dtype == DType::String {
            return self.strings().and_then(|(lengths, bytes)| split_strings(&self.shape, &lengths, bytes));
        }
        self.verify()?;
        Tensor::from_bytes(self.dtype, &self.shape, self.data.clone())
    }

    fn stored_bytes(&self) -> usize {
        self.data.len()
    }
}
