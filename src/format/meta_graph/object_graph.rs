//! The object graph of a TF2 export, from which `tf.saved_model.load` rebuilds its Python objects.

use std::collections::BTreeSet;

use prost::Message;

use super::{COLLECTION, INIT_SIGNATURE, MAIN_OP, OBJECT_GRAPH, SIGNATURE, init_ops};
use crate::error::Result;
use crate::format::proto;
use crate::format::proto::collection_def::{Kind, NodeList};
use crate::model::MetaGraph;
use crate::wire::{self, Writer, children};

const OBJECT: u32 = 1;
const CONCRETE_FUNCTION: u32 = 2;

// Fields of an object, and of a reference to one.
const CHILD: u32 = 1;
const CHILD_ID: u32 = 1;
const CHILD_NAME: u32 = 2;

impl MetaGraph {
    fn object_graph(&self) -> Option<&[u8]> {
        children(&self.fields, OBJECT_GRAPH).last()
    }

    pub fn has_object_graph(&self) -> bool {
        self.object_graph().is_some()
    }

    /// Makes this a TF1 export. `tf.saved_model.load` takes each signature of one for a function, the init op's too,
    /// so the init op moves to its older home.
    pub fn drop_object_graph(&mut self) -> Result<()> {
        let init_ops: Vec<String> = init_ops(&self.decoded()?).into_iter().map(String::from).collect();
        let (mut signatures, mut collections) = (self.map(SIGNATURE)?, self.map(COLLECTION)?);
        if signatures.remove(INIT_SIGNATURE).is_some() {
            let kind = Some(Kind::NodeList(NodeList { value: init_ops }));
            collections.insert(MAIN_OP.into(), proto::CollectionDef { kind }.encode_to_vec().into());
        }
        self.set_map(SIGNATURE, &signatures);
        self.set_map(COLLECTION, &collections);
        self.fields = wire::rebuilt(&self.fields, &[OBJECT_GRAPH], |_| {});
        Ok(())
    }

    /// The functions that the object graph names.
    pub fn object_functions(&self) -> BTreeSet<&str> {
        let entries = self.object_graph().into_iter().flat_map(|graph| children(graph, CONCRETE_FUNCTION));
        entries.map(|entry| wire::text(entry, 1)).collect()
    }

    /// Takes every other key out of the loaded object's `signatures`.
    pub fn retain_object_signatures(&mut self, keep: impl Fn(&str) -> bool) {
        let Some(graph) = self.object_graph() else { return };
        let mut members = children(graph, OBJECT).take(1).flat_map(|root| children(root, CHILD));
        let Some(map) = members.find(|child| wire::text(child, CHILD_NAME) == "signatures") else { return };
        let (map_id, mut ids) = (wire::int(map, CHILD_ID), 0..);
        let is_kept = |member: &wire::Field| {
            member.number != CHILD || member.bytes().is_ok_and(|child| keep(wire::text(child, CHILD_NAME)))
        };
        let write = |output: &mut Writer| {
            for field in wire::fields(graph).flatten() {
                match field.bytes() {
                    Ok(object) if field.number == OBJECT && ids.next() == Some(map_id) => {
                        output.message(OBJECT, |output| {
                            wire::fields(object).flatten().filter(is_kept).for_each(|member| output.raw(member.raw));
                        })
                    }
                    _ => output.raw(field.raw),
                }
            }
        };
        let fields = wire::rebuilt(&self.fields, &[OBJECT_GRAPH], |output| output.message(OBJECT_GRAPH, write));
        drop(members);
        self.fields = fields;
    }
}
