//! Adding, moving and removing edges. These keep both ends in step, and check nothing else: rewrites use a patch.

use super::{Graph, NodeId, Port, Reader};
use crate::error::{Result, ensure};

impl Graph {
    /// Where a value is read, in no fixed order.
    #[inline]
    pub fn readers(&self, port: Port) -> &[Reader] {
        self[port.node].outputs.get(port.index as usize).map_or(&[], |output| &output.readers)
    }

    /// Checks that a port exists. An op outside the table has whatever outputs are asked of it.
    pub fn ensure_port(&mut self, port: Port) -> Result<()> {
        let (node, index) = (&self[port.node], port.index as usize);
        let count = node.output_count();
        if index >= count {
            ensure!(node.def.is_none(), "`{}:{index}` does not exist: {} has {count} outputs", node.name, node.op);
            self.reserve_outputs(index + 1 - count)?;
            self[port.node].outputs.resize_with(index + 1, Default::default);
        }
        Ok(())
    }

    pub fn ensure_ports(&mut self, ports: impl IntoIterator<Item = Port>) -> Result<()> {
        ports.into_iter().try_for_each(|port| self.ensure_port(port))
    }

    pub fn push_input(&mut self, node: NodeId, source: Port) -> Result<()> {
        self.ensure_port(source).map_err(|error| self[node].blame(error))?;
        let slot = self.link(source, Reader { node, input: self[node].inputs.len() as u32 });
        self[node].inputs.push(source);
        self[node].input_slots.push(slot);
        Ok(())
    }

    /// Makes one reader read `source`, an existing port, instead.
    pub fn set_input(&mut self, reader: Reader, source: Port) {
        self.unlink(reader);
        let (slot, input) = (self.link(source, reader), reader.input as usize);
        self[reader.node].inputs[input] = source;
        self[reader.node].input_slots[input] = slot;
    }

    /// Makes every reader of `old` read `new`.
    pub fn move_readers(&mut self, old: Port, new: Port) {
        while let Some(&reader) = self.readers(old).last().filter(|_| old != new) {
            self.set_input(reader, new);
        }
    }

    /// Makes `node` wait for `source`, unless it has that control input already.
    pub fn add_control(&mut self, node: NodeId, source: NodeId) {
        let (controls, readers) = (&self[node].controls, &self[source].control_readers);
        let exists = match controls.len() < readers.len() {
            true => controls.contains(&source),
            false => readers.iter().any(|reader| reader.node == node),
        };
        if !exists {
            let (input, slot) = (controls.len() as u32, readers.len() as u32);
            self[source].control_readers.push(Reader { node, input });
            self[node].controls.push(source);
            self[node].control_slots.push(slot);
        }
    }

    /// Removes the control input at `position`. The last one takes its place.
    pub fn remove_control(&mut self, node: NodeId, position: usize) {
        let (source, slot) = (self[node].controls[position], self[node].control_slots[position] as usize);
        self[source].control_readers.swap_remove(slot);
        if let Some(&moved) = self[source].control_readers.get(slot) {
            self[moved.node].control_slots[moved.input as usize] = slot as u32;
        }
        self[node].controls.swap_remove(position);
        self[node].control_slots.swap_remove(position);
        if let Some(&moved) = self[node].controls.get(position) {
            let slot = self[node].control_slots[position] as usize;
            self[moved].control_readers[slot].input = position as u32;
        }
    }

    /// Puts a node's control inputs in order of name.
    pub fn sort_controls(&mut self, node: NodeId) {
        let mut controls = self[node].controls.clone();
        controls.sort_by(|&a, &b| self[a].name.cmp(&self[b].name));
        if controls != self[node].controls {
            (0..controls.len()).rev().for_each(|position| self.remove_control(node, position));
            controls.into_iter().for_each(|source| self.add_control(node, source));
        }
    }

    /// Makes every node that waits for `old` wait for all of `new` instead.
    pub fn move_control_readers(&mut self, old: NodeId, new: &[NodeId]) {
        while let Some(&reader) = self[old].control_readers.last().filter(|_| !new.contains(&old)) {
            self.remove_control(reader.node, reader.input as usize);
            new.iter().for_each(|&source| self.add_control(reader.node, source));
        }
    }

    /// Removes a node's inputs and control inputs.
    pub fn disconnect(&mut self, node: NodeId) {
        for input in 0..self[node].inputs.len() as u32 {
            self.unlink(Reader { node, input });
        }
        self[node].inputs.clear();
        self[node].input_slots.clear();
        for position in (0..self[node].controls.len()).rev() {
            self.remove_control(node, position);
        }
    }

    fn link(&mut self, source: Port, reader: Reader) -> u32 {
        let readers = &mut self[source.node].outputs[source.index as usize].readers;
        readers.push(reader);
        readers.len() as u32 - 1
    }

    fn unlink(&mut self, Reader { node, input }: Reader) {
        let (source, slot) = (self[node].inputs[input as usize], self[node].input_slots[input as usize]);
        let readers = &mut self[source.node].outputs[source.index as usize].readers;
        readers.swap_remove(slot as usize);
        if let Some(&moved) = readers.get(slot as usize) {
            self[moved.node].input_slots[moved.input as usize] = slot;
        }
    }
}
