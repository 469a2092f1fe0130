//! The few fields of TensorFlow's messages that are read here. Whatever is only passed on stays as bytes.

use bytes::Bytes;
use graphfuse::{Error, Result};
use prost::Message;

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(Error::invalid)
}

/// A graph without its functions, of which Grappler shows a plugin only stubs.
#[derive(Message)]
pub struct GraphDef {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub node: Vec<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub versions: Option<Bytes>,
}

/// The rest of such a graph. Two messages end to end read as one.
#[derive(Message)]
pub struct GraphFunctions {
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub library: Option<Bytes>,
}

#[derive(Message)]
pub struct NodeDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    #[prost(string, repeated, tag = "3")]
    pub input: Vec<String>,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub attr: Vec<Bytes>,
}

#[derive(Message)]
pub struct OpDef {
    #[prost(message, repeated, tag = "4")]
    pub attr: Vec<AttrDef>,
    #[prost(bool, tag = "17")]
    pub is_stateful: bool,
}

#[derive(Message)]
pub struct AttrDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub default_value: Option<Bytes>,
}

#[derive(Message)]
pub struct ConfigProto {
    #[prost(int32, tag = "2")]
    pub intra_op_parallelism_threads: i32,
}
