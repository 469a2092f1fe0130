//! Finding nodes and tensors by name, and making new names.

use smol_str::{SmolStr, format_smolstr};

use super::{Graph, NodeId, Port};
use crate::error::{Result, bail, ensure, suggest};

/// Splits `name:1` into the node's name and the output's index, which is 0 where it is left out.
pub fn split_tensor_name(name: &str) -> (&str, usize) {
    let index = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
    name.rsplit_once(':').and_then(|(node, digits)| Some((node, index(digits)? as usize))).unwrap_or((name, 0))
}

impl Graph {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied().filter(|&id| self.get(id).is_some())
    }

    /// Like [`Self::find`], with an error that lists the near names.
    pub fn require(&self, name: &str) -> Result<NodeId> {
        let Some(id) = self.find(name) else {
            bail!("the graph has no node named `{name}`{}", suggest(name, self.nodes().map(|(_, n)| n.name.as_str())))
        };
        Ok(id)
    }

    /// The port that `name` or `name:1` stands for. On an op outside the table it may need [`Self::ensure_port`].
    pub fn tensor(&self, name: &str) -> Result<Port> {
        let (node_name, index) = split_tensor_name(name);
        let id = self.require(node_name)?;
        let (node, count) = (&self[id], self[id].output_count());
        ensure!(index < count || node.def.is_none(), "`{name}` does not exist: {} has {count} outputs", node.op);
        Ok(id.port(index))
    }

    /// `name` for a first output, and `name:1` for the next.
    pub fn tensor_name(&self, port: Port) -> String {
        let name = &self[port.node].name;
        if port.index == 0 { name.to_string() } else { format!("{name}:{}", port.index) }
    }

    /// `wanted`, or `wanted_1` and so on if that is taken.
    pub fn unused_name(&mut self, wanted: &str) -> SmolStr {
        if self.find(wanted).is_none() {
            return wanted.into();
        }
        let suffix = self.suffixes.entry(wanted.into()).or_default();
        loop {
            *suffix += 1;
            let name = format_smolstr!("{wanted}_{suffix}");
            if self.by_name.get(&name).is_none_or(|id| self.nodes[id.index()].is_none()) {
                return name;
            }
        }
    }

    /// Gives every node a new name. No two may be equal.
    pub fn set_names(&mut self, names: impl IntoIterator<Item = (NodeId, SmolStr)>) {
        self.by_name.clear();
        for (id, name) in names {
            self.by_name.insert(name.clone(), id);
            self[id].name = name;
        }
    }

    /// Gives a node the name `wanted`, or that with a suffix if another node has it.
    pub fn rename(&mut self, id: NodeId, wanted: &str) {
        let old = self[id].name.clone();
        self.by_name.remove(&old);
        let name = self.unused_name(wanted);
        self.by_name.insert(name.clone(), id);
        self[id].name = name;
    }
}
