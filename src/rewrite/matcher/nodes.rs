//! Matches an op with its attributes and inputs.

use std::sync::Arc;

use smallvec::SmallVec;

use super::search::{Next, Search};
use super::values::describe;
use crate::graph::{Node, Port};
use crate::ops::OpDef;
use crate::rewrite::rules::tree::{Expr, Form, NodeForm, Val};
use crate::tensor::DType;

impl<'g> Search<'g> {
    pub fn node(&mut self, pattern: &'g Expr, form: &'g NodeForm, port: Port, next: Next<'_, 'g>) -> bool {
        let node = &self.graph[port.node];
        let wanted = |_: &mut Self| form.ops.iter().map(|op| op.name).collect::<Vec<_>>().join(" or ");
        let found = |search: &mut Self| (wanted(search), describe(search.graph, &Val::Port(port)));
        let Some(def) = form.ops.iter().find(|def| def.name == node.op() && port.index == 0) else {
            if !self.is_explaining {
                return false;
            }
            // Either another op stands in this one's place, or the whole branch is something else.
            let stand_in = node.def().filter(|def| def.inputs.len() == form.inputs.len() && port.index == 0);
            let mut as_stand_in = |search: &mut Self, def| {
                search.miss(&pattern.span, found, &mut |search| search.inputs(form, def, port, next))
            };
            return stand_in.is_some_and(|def| self.attempt(|search| as_stand_in(search, def)))
                || (!self.nodes.is_empty() && self.miss(&pattern.span, found, next));
        };
        // An op that a rule file declares is pure by that declaration.
        if !self.graph.is_pure(port.node) && (node.def().is_some() || node.is_fed()) {
            let cause = format_args!("`{}`, which is fed or depends on state that may change", node.name());
            return self.miss(&pattern.span, |search| (wanted(search), cause.to_string()), next);
        }
        self.nodes.push(port.node);
        self.current = port.node;
        self.other_attrs(pattern, form, def, node, &mut |search| {
            search.named_attrs(&form.attrs, def, node, &mut |search| search.inputs(form, def, port, next))
        })
    }

    fn other_attrs(
        &mut self,
        pattern: &Expr,
        form: &'g NodeForm,
        def: &OpDef,
        node: &Node,
        next: Next<'_, 'g>,
    ) -> bool {
        let is_named = |name: &str| form.attrs.iter().any(|(named, _)| named == name);
        let stray = node.attrs.iter().find(|&(name, value)| match def.attr(name) {
            _ if name.starts_with('_') => false,
            Some(attr) => {
                form.rest.is_none() && attr.matters() && attr.default.as_ref() != Some(value) && !is_named(name)
            }
            None => true,
        });
        if let Some((name, value)) = stray {
            let default = def.attr(name).and_then(|attr| attr.default.as_ref());
            let expected =
                |_: &mut Self| default.map_or(format!("no attribute `{name}`"), |default| format!("{name}={default}"));
            return self.miss(&pattern.span, |search| (expected(search), format!("{name}={value}")), next);
        }
        let Some(rest) = form.rest.as_ref().filter(|rest| !matches!(rest.form, Form::Any)) else { return next(self) };
        let others = def.attrs.iter().filter(|attr| attr.matters() && !is_named(attr.name)).filter_map(|attr| {
            let value = def.value(&node.attrs, attr.name)?;
            Some((attr.name.into(), value.clone(), attr.default.as_ref() == Some(value)))
        });
        self.pattern(rest, &Val::Rest(Arc::new(others.collect())), next)
    }

    fn named_attrs(
        &mut self,
        attrs: &'g [(smol_str::SmolStr, Expr)],
        def: &OpDef,
        node: &Node,
        next: Next<'_, 'g>,
    ) -> bool {
        let Some(((name, pattern), later)) = attrs.split_first() else { return next(self) };
        let Some(value) = def.value(&node.attrs, name) else {
            // One of several alternative ops may lack the attribute.
            return def.attr(name).is_none() && self.named_attrs(later, def, node, next);
        };
        let was_clean = self.overlooked.is_none();
        self.pattern(pattern, &value.into(), &mut |search| {
            if let Some(mismatch) =
                search.overlooked.as_mut().filter(|mismatch| was_clean && !mismatch.found.contains('='))
            {
                (mismatch.expected, mismatch.found) =
                    (format!("{name}={}", pattern.span.text()), format!("{name}={value}"));
            }
            search.named_attrs(later, def, node, next)
        })
    }

    fn inputs(&mut self, form: &'g NodeForm, def: &OpDef, port: Port, next: Next<'_, 'g>) -> bool {
        let node = &self.graph[port.node];
        let (mut arguments, mut rest) = (SmallVec::<[Val; 4]>::new(), node.inputs());
        for arg in &def.inputs {
            let Some((own, later)) = def.arg_len(arg, &node.attrs).ok().and_then(|len| rest.split_at_checked(len))
            else {
                return false;
            };
            arguments.push(if arg.length_attr().is_some() {
                Val::list(own.iter().copied().map(Val::Port))
            } else {
                Val::Port(own[0])
            });
            rest = later;
        }
        self.current = port.node;
        let commutes = def.commutative && arguments.len() == 2 && arguments[0] != arguments[1];
        if !commutes || self.graph.fact(port).dtype == Some(DType::String) {
            return rest.is_empty() && self.all(&form.inputs, &arguments, next);
        }
        let swapped = [arguments[1].clone(), arguments[0].clone()];
        rest.is_empty()
            && (self.attempt(|search| search.all(&form.inputs, &arguments, next))
                || self.all(&form.inputs, &swapped, next))
    }
}
