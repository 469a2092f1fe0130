//! Checkpoint bundles: an index that locates each tensor, and data files that hold their bytes.

mod entry;
mod slice;
mod table;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
pub(super) use table::MAGIC as TABLE_MAGIC;

use self::entry::Entry;
use super::files::Folder;
use super::graph_def::check_versions;
use super::output::create_file;
use super::restore::Read;
use super::{proto, sniff};
use crate::error::{Error, Result, bail, ensure};
use crate::limits::Limits;
use crate::model::Checkpoint;
use crate::tensor::Constant;
use crate::wire;

/// The version of the bundle format that is understood here, and the only one so far.
const CONSUMER_VERSION: i32 = 1;
const ALIGNMENT: usize = 64;

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn shard_path(prefix: &Path, shard: i32, shards: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{shards:05}"))
}

/// Opens the checkpoint whose files start with `prefix`, if there is one. No weight is read yet.
pub(super) fn open(prefix: &Path, folder: &Folder) -> Result<Option<Checkpoint>> {
    let index_path = with_suffix(prefix, ".index");
    if index_path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let read = |path: &Path| {
        let bytes = folder.read(path)?;
        sniff::lfs_pointer(&bytes).map_or(Ok(()), |refusal| Err(Error::invalid(refusal).in_file(path)))?;
        Ok(bytes)
    };
    let open = || {
        let file = read(&index_path)?;
        let index = table::read(&file)?;
        let Some(header) = index.get(&[][..]) else { bail!("the checkpoint has no header") };
        let header: proto::BundleHeaderProto = proto::decode(header)?;
        check_versions("checkpoint", &header.version.unwrap_or_default(), CONSUMER_VERSION)?;
        ensure!(header.endianness == 0, Unsupported: "the checkpoint was written on a big-endian machine");
        let paths = (0..header.num_shards).map(|shard| shard_path(prefix, shard, header.num_shards));
        let shards = paths.map(|path| read(&path).map(|bytes| (path, bytes))).collect::<Result<_>>()?;
        Ok(Some(Checkpoint { index, index_file: (index_path.clone(), file), shards }))
    };
    open().map_err(|error: Error| error.in_file(&index_path))
}

/// The tensor that a restore op reads. Its checksum is verified when its elements are first needed.
pub(super) fn constant(checkpoint: &Checkpoint, read: &Read, limits: &Limits) -> Result<Constant> {
    let entry = Entry::find(checkpoint, &read.key, &read.key, limits)?;
    let (name, dtype) = (entry.name.clone(), entry.dtype);
    ensure!(dtype == read.dtype, "the checkpoint holds `{name}` as {dtype}, but the graph restores {}", read.dtype);
    if read.slice.is_empty() && entry.proto.slices.is_empty() {
        return Ok(entry.into_constant());
    }
    slice::constant(checkpoint, entry, read, limits).map_err(|error| error.context(format_args!("`{name}`")))
}

fn entries(checkpoint: &Checkpoint) -> impl Iterator<Item = Result<(&[u8], Entry)>> {
    let keys = checkpoint.index.keys().filter(|key| !key.is_empty());
    keys.map(|key| Ok((&key[..], Entry::find(checkpoint, key, slice::name_in_key(key), &Limits::default())?)))
}

/// Verifies the checksum of every tensor.
pub fn verify(checkpoint: &Checkpoint) -> Result<()> {
    entries(checkpoint).try_for_each(|found| found?.1.verify())
}

/// Keeps only the tensors with these keys, and their parts.
pub fn retain(checkpoint: &mut Checkpoint, keys: &BTreeSet<&[u8]>) {
    checkpoint.index.retain(|key, _| key.is_empty() || keys.contains(slice::name_in_key(key)));
}

/// A checkpoint that is ready to be written, with all tensors aligned in one data file.
pub(super) struct Layout {
    index: table::Table,
    tensors: Vec<Bytes>,
}

impl Layout {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        const NUM_SHARDS: u32 = 1;
        const SHARD: u32 = 3;
        const OFFSET: u32 = 4;
        let (mut layout, mut offset) = (Self { index: checkpoint.index.clone(), tensors: Vec::new() }, 0);
        let mut set = |key: &[u8], replaced: &[u32], (number, value): (u32, usize)| {
            layout.index.entry(key.to_vec()).and_modify(|encoded| {
                *encoded = wire::rebuilt(encoded, replaced, |message| message.int(number, value as i64));
            });
        };
        set(&[], &[NUM_SHARDS], (NUM_SHARDS, 1));
        for found in entries(checkpoint) {
            let (key, entry) = found?;
            set(key, &[SHARD, OFFSET], (OFFSET, offset));
            offset += entry.data.len().next_multiple_of(ALIGNMENT);
            layout.tensors.push(entry.data);
        }
        // Entries that overlap would let a small checkpoint fill the disk.
        let stored: usize = checkpoint.shards.iter().map(|(_, bytes)| bytes.len()).sum();
        ensure!(layout.tensors.iter().map(Bytes::len).sum::<usize>() <= stored, "the checkpoint's tensors overlap");
        Ok(layout)
    }

    pub fn write(&self, prefix: &Path) -> io::Result<()> {
        create_file(&shard_path(prefix, 0, 1), |file| {
            self.tensors.iter().try_for_each(|tensor| {
                file.write_all(tensor)?;
                file.write_all(&[0; ALIGNMENT][..tensor.len().wrapping_neg() % ALIGNMENT])
            })
        })?;
        create_file(&with_suffix(prefix, ".index"), |file| file.write_all(&table::write(&self.index)))
    }
}
