//! A GraphDef has no place for a signature, so a frozen one is written as a NoOp that nothing depends on.
//!
//! TensorFlow passes it by. Here it lets the frozen graph take the same requests as the SavedModel did.

use crate::graph::Node;
use crate::model::{Endpoint, Interface, Model};
use crate::ops::Attrs;

const NAME: &str = "graphfuse/signature";

pub(super) fn node(model: &Model) -> Option<Node> {
    let (key, interface) = model.signatures.first_key_value().filter(|_| model.envelope.meta.is_none())?;
    let mut attrs = Attrs::new().with("_key", key.as_str());
    for (side, endpoints) in [("input", &interface.inputs), ("output", &interface.outputs)] {
        attrs.set(format!("_{side}_keys"), Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.key.as_str())));
        attrs
            .set(format!("_{side}_tensors"), Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.tensor.as_str())));
    }
    Some(Node::new(NAME, "NoOp", attrs))
}

/// Takes the node out of the graph. Its signature is dropped if another tool has since removed a tensor of it.
pub(super) fn extract(model: &mut Model) {
    let Some(id) = model.graph.find(NAME).filter(|&id| model.graph[id].dependents().next().is_none()) else { return };
    let node = model.graph.remove(id);
    let endpoints = |side: &str| {
        let names = |part: &str| node.attr::<Vec<&str>>(&format!("_{side}_{part}")).ok();
        let endpoint = |(key, tensor): (&str, &str)| {
            model.graph.tensor(tensor).is_ok().then(|| Endpoint { key: key.to_owned(), ..Endpoint::named(tensor) })
        };
        names("keys")?.into_iter().zip(names("tensors")?).map(endpoint).collect()
    };
    if let (Ok(key), Some(inputs), Some(outputs)) = (node.attr::<&str>("_key"), endpoints("input"), endpoints("output"))
    {
        model.signatures.insert(key.to_owned(), Interface { inputs, outputs });
    }
}
