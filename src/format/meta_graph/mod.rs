//! `MetaGraphDef`: the signatures, the init op, the assets and the saver around a graph.

mod edit;
mod object_graph;

use std::path::Path;

use bytes::Bytes;

pub use self::edit::{SavedVariable, Saver};
use super::proto::collection_def::Kind;
use super::proto::tensor_info::Encoding;
use super::{Style, graph_def, proto};
use crate::error::{Result, bail};
use crate::graph::split_tensor_name;
use crate::limits::Limits;
use crate::model::{Endpoint, Interface, MetaGraph, Model};
use crate::ops::Fact;
use crate::tensor::DType;
use crate::wire::{self, Writer, children};

const INFO: u32 = 1;
const GRAPH: u32 = 2;
const SAVER: u32 = 3;
const COLLECTION: u32 = 4;
const SIGNATURE: u32 = 5;
const OBJECT_GRAPH: u32 = 7;

// Fields of the info.
const OP_LIST: u32 = 2;
const TAGS: u32 = 4;

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const MAIN_OP: &str = "saved_model_main_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";

pub(super) fn tags(message: &[u8]) -> Vec<String> {
    let tags = children(message, INFO).flat_map(|info| children(info, TAGS));
    tags.map(|tag| String::from_utf8_lossy(tag).into_owned()).collect()
}

pub(super) fn decode(message: &Bytes, limits: &Limits) -> Result<Model> {
    let meta: proto::MetaGraphDef = proto::decode(message)?;
    let info = meta.meta_info_def.clone().unwrap_or_default();
    let ops = children(message, INFO).flat_map(|info| children(info, OP_LIST)).flat_map(|list| children(list, 1));
    let declared_ops = ops.map(|op| (wire::text(op, 1).to_owned(), message.slice_ref(op))).collect();
    let mut model = graph_def::decode(&meta.graph_def, declared_ops, limits)?;

    for (key, signature) in &meta.signature_def {
        if key != INIT_SIGNATURE && key != TRAIN_SIGNATURE {
            let mut interface = Interface::default();
            signature.inputs.iter().for_each(|(key, info)| add_endpoints(&mut interface.inputs, key.clone(), info));
            signature.outputs.iter().for_each(|(key, info)| add_endpoints(&mut interface.outputs, key.clone(), info));
            model.signatures.insert(key.clone(), interface);
        }
    }
    for name in init_ops(&meta) {
        let name = split_tensor_name(name).0;
        model.graph.require(name).map_err(|error| error.context("the init op is missing"))?;
        model.initializers.push(name.into());
    }
    let fields = wire::rebuilt(message, &[GRAPH], |_| {});
    model.envelope.meta = Some(MetaGraph { fields, tags: info.tags, tensorflow_version: info.tensorflow_version });
    Ok(model)
}

pub(super) fn encode(output: &mut Writer, model: &Model, meta: &MetaGraph) -> Result<()> {
    children(&meta.fields, INFO).for_each(|info| output.bytes(INFO, info));
    output.message(GRAPH, |graph| graph_def::encode(graph, model, Style::Exact))?;
    output.copy_except(&meta.fields, &[INFO]);
    Ok(())
}

/// A sparse or composite tensor becomes one endpoint for each of its parts.
fn add_endpoints(endpoints: &mut Vec<Endpoint>, key: String, info: &proto::TensorInfo) {
    let dtype =
        (info.dtype != 0).then(|| DType::from_code(if info.dtype > 100 { info.dtype - 100 } else { info.dtype }));
    match &info.encoding {
        Some(Encoding::Name(tensor)) => {
            let shape = info.tensor_shape.as_ref().filter(|shape| !shape.unknown_rank);
            let sizes: Option<Vec<i64>> = shape.map(|shape| shape.dim.iter().map(|dim| dim.size).collect());
            endpoints.push(Endpoint { key, tensor: tensor.clone(), declared: Fact::declared(dtype, sizes.as_deref()) });
        }
        Some(Encoding::CooSparse(sparse)) => {
            for (part, tensor, dtype) in [
                ("indices", &sparse.indices_tensor_name, Some(DType::I64)),
                ("values", &sparse.values_tensor_name, dtype),
                ("dense_shape", &sparse.dense_shape_tensor_name, Some(DType::I64)),
            ] {
                let declared = Fact::declared(dtype, None);
                endpoints.push(Endpoint { key: format!("{key}/{part}"), tensor: tensor.clone(), declared });
            }
        }
        Some(Encoding::CompositeTensor(composite)) => {
            for (index, component) in composite.components.iter().enumerate() {
                add_endpoints(endpoints, format!("{key}/{index}"), component);
            }
        }
        None => {}
    }
}

fn tensor_name(info: &proto::TensorInfo) -> Option<&str> {
    if let Some(Encoding::Name(name)) = &info.encoding { Some(name) } else { None }
}

fn collection<'a>(meta: &'a proto::MetaGraphDef, key: &str) -> Option<&'a Kind> {
    meta.collection_def.get(key)?.kind.as_ref()
}

/// The init op has had three homes, which loaders try from the newest.
fn init_ops(meta: &proto::MetaGraphDef) -> Vec<&str> {
    let signature = meta.signature_def.get(INIT_SIGNATURE).and_then(|signature| signature.outputs.get(INIT_SIGNATURE));
    if let Some(name) = signature.and_then(tensor_name) {
        return vec![name];
    }
    // A training run's meta graph has no signatures and no init op, and leaves it to the caller to fill the tables.
    let keys = [MAIN_OP, "legacy_init_op", "table_initializer"];
    let keys = &keys[..if meta.signature_def.is_empty() { 3 } else { 2 }];
    match keys.iter().find_map(|key| collection(meta, key)) {
        Some(Kind::NodeList(nodes)) => nodes.value.iter().map(String::as_str).collect(),
        _ => Vec::new(),
    }
}

impl MetaGraph {
    fn decoded(&self) -> Result<proto::MetaGraphDef> {
        proto::decode(&self.fields)
    }

    /// Each tensor that is fed an asset's path, with the file's name within `assets`.
    pub(super) fn assets(&self) -> Result<Vec<(String, String)>> {
        let meta = self.decoded()?;
        let assets = match collection(&meta, "saved_model_assets") {
            Some(Kind::AnyList(list)) if meta.asset_file_def.is_empty() => {
                list.value.iter().map(|any| proto::decode(&any.value)).collect::<Result<_>>()?
            }
            _ => meta.asset_file_def,
        };
        let entry = |asset: proto::AssetFileDef| match asset.tensor_info.as_ref().and_then(tensor_name) {
            Some(tensor) => Ok((tensor.to_owned(), asset.filename)),
            None => bail!("the asset {} names no tensor", Path::new(&asset.filename).display()),
        };
        assets.into_iter().map(entry).collect()
    }
}
