//! Adds a rule's result to a patch.

use super::evaluate::{Access, Evaluator};
use super::values::{to_attr, to_tensor};
use super::{Evaluated, Stop};
use crate::graph::{NodeId, Port};
use crate::ops::signature::{ArgDef, ArgType};
use crate::ops::{self, Attrs, Builder, FromAttr, OpDef, attrs};
use crate::rewrite::rules::tree::{Expr, NodeForm, Val};
use crate::rewrite::{Patch, Refusal, Rewriter, Rule};
use crate::tensor::DType;

/// Builds the result of a match at `root`, in a patch that the caller may commit.
pub(super) fn build<'p, 'a>(
    rewriter: &'p mut Rewriter<'a>,
    rule: &'p Rule,
    root: NodeId,
    found: super::Found,
) -> Result<Patch<'p, 'a>, Refusal> {
    let (target, mut bindings) = (rewriter.target, found.bindings.clone());
    let mut patch = rewriter.patch(&rule.name, root);
    found.nodes.iter().for_each(|&node| patch.absorb(node));
    for (names, value) in &rule.result {
        let mut evaluator = Evaluator { access: Access::Build(&mut patch), bindings: &mut bindings, target };
        let val = evaluator.eval(value)?;
        evaluator.assign(names, val)?;
        for slot in names.iter().filter_map(Expr::name) {
            let (Some(Val::Port(old)), Some(new)) = (&found.bindings[slot], bindings[slot].clone()) else { continue };
            let dtype = patch.fact(*old).dtype;
            let new = Evaluator { access: Access::Build(&mut patch), bindings: &mut bindings, target }
                .port_for(new, dtype)?;
            if !found.nodes.contains(&old.node) && !patch.is_pure(old.node) {
                return Err(Refusal::Pinned(patch[old.node].name().clone()));
            }
            patch.replace(*old, new);
        }
    }
    Ok(patch)
}

impl<'p, 'a> Evaluator<'_, 'p, 'a> {
    fn patch(&mut self) -> Result<&mut Patch<'p, 'a>, Stop> {
        match &mut self.access {
            Access::Build(patch) => Ok(patch),
            Access::Read(_) => Err(Stop::Unbound),
        }
    }

    fn port_for(&mut self, val: Val, dtype: Option<DType>) -> Result<Port, Stop> {
        if let Val::Port(port) = val {
            return Ok(port);
        }
        let tensor = to_tensor(self.graph(), &val, dtype)?;
        Ok(self.patch()?.constant(tensor)?)
    }

    pub fn build_cast(&mut self, val: Val, dtype: DType) -> Evaluated {
        let port = self.port_for(val, Some(dtype))?;
        let is_done = self.graph().fact(port).dtype == Some(dtype);
        Ok(Val::Port(if is_done { port } else { self.patch()?.op_with("Cast", &[port], attrs! { DstT: dtype })? }))
    }

    pub fn build_operator(&mut self, symbol: &str, operands: Vec<Val>) -> Evaluated {
        let op = match symbol {
            "-" if operands.len() == 1 => "Neg",
            "+" => "AddV2",
            "-" => "Sub",
            "*" => "Mul",
            "/" => "RealDiv",
            "//" => "FloorDiv",
            _ => "FloorMod",
        };
        self.add(ops::find(op).ok_or(Stop::Unbound)?, operands, Attrs::new())
    }

    pub fn build_node(&mut self, node: &NodeForm) -> Evaluated {
        let (def, inputs, mut attrs) = match node.ops[..] {
            [def] => (def, &node.inputs[..], Attrs::new()),
            _ => {
                let model = self.port(&node.inputs[0])?.node;
                let (model, inputs) = (&self.graph()[model], &node.inputs[1..]);
                let def = model.def().filter(|def| def.inputs.len() == inputs.len());
                let def = def.ok_or_else(|| {
                    Stop::mistake(format_args!("{} does not take {} inputs", model.op(), inputs.len()))
                })?;
                let mut attrs = model.attrs.clone();
                attrs.retain(|name, _| def.attr(name).is_some_and(|attr| !attr.is_derived));
                (def, inputs, attrs)
            }
        };
        let inputs = inputs.iter().map(|input| self.eval(input)).collect::<Result<Vec<_>, _>>()?;
        if let Some(rest) = &node.rest {
            let carried = match self.eval(rest)? {
                Val::Rest(carried) => carried,
                other => return self.wrong("what a `..name` of the pattern took", &other),
            };
            for (name, value, is_default) in
                carried.iter().filter(|(name, ..)| node.attrs.iter().all(|own| own.0 != *name))
            {
                match def.attr(name) {
                    Some(_) => attrs.set(name.clone(), value.clone()),
                    None if *is_default => {}
                    None => return Err(Stop::mistake(format_args!("{} has no place for {name}={value}", def.name))),
                }
            }
        }
        for (name, value) in &node.attrs {
            let attr =
                def.attr(name).ok_or_else(|| Stop::mistake(format_args!("{} has no attribute `{name}`", def.name)))?;
            // An attribute is a number even where it is computed from tensors.
            let val =
                Evaluator { access: Access::Read(self.access.graph()), bindings: self.bindings, target: self.target }
                    .eval(value)?;
            attrs.set(name.clone(), to_attr(self.graph(), val, attr, attr.is_list)?);
        }
        self.add(def, inputs, attrs)
    }

    /// Adds a node with one value for each argument of `def`.
    fn add(&mut self, def: &'static OpDef, arguments: Vec<Val>, mut attrs: Attrs) -> Evaluated {
        let mut groups: Vec<Vec<Val>> = Vec::new();
        for (arg, val) in def.inputs.iter().zip(arguments) {
            groups.push(match val {
                Val::List(items) if arg.length_attr().is_some() => items.to_vec(),
                other if arg.length_attr().is_some() => {
                    return self.wrong(&format!("a list for `{}`", arg.name), &other);
                }
                other => vec![other],
            });
        }
        let mut inputs = Vec::new();
        for (arg, group) in def.inputs.iter().zip(&groups) {
            let dtype = self.literal_type(def, arg, &groups, &attrs);
            let ports = group.iter().map(|val| self.port_for(val.clone(), dtype)).collect::<Result<Vec<_>, _>>()?;
            if let Some(count) = arg.count {
                attrs.set(count, ports.len());
            }
            if let ArgType::List(name) = arg.dtype {
                let dtypes: Option<Vec<DType>> = ports.iter().map(|&port| self.graph().fact(port).dtype).collect();
                attrs.set(name, dtypes.ok_or(Stop::Unproved)?);
            }
            inputs.extend(ports);
        }
        Ok(Val::Port(self.patch()?.node_of(def, &inputs, attrs)?.port(0)))
    }

    /// The type that a number takes as the argument `arg`: that of a tensor which shares its type attribute.
    fn literal_type(&self, def: &OpDef, arg: &ArgDef, groups: &[Vec<Val>], attrs: &Attrs) -> Option<DType> {
        let siblings =
            def.inputs.iter().zip(groups).filter(|(other, _)| other.dtype == arg.dtype).flat_map(|(_, group)| group);
        let mut dtypes =
            siblings.filter_map(|val| if let Val::Port(port) = val { self.graph().fact(*port).dtype } else { None });
        match arg.dtype {
            ArgType::Fixed(dtype) => Some(dtype),
            ArgType::Attr(name) => dtypes.next().or_else(|| DType::from_attr(def.value(attrs, name)?)),
            ArgType::List(_) => None,
        }
    }
}
