//! The built-in functions of the rule language.

use std::cmp::Ordering;

use super::evaluate::Evaluator;
use super::values::{contents, each_element};
use super::{Evaluated, Stop};
use crate::ops::{Dim, Fact};
use crate::rewrite::rules::tree::{Expr, Function, Val};
use crate::tensor::{DType, Tensor};

impl Evaluator<'_, '_, '_> {
    pub fn call(&mut self, function: Function, arguments: &[Expr]) -> Evaluated {
        use Function::*;
        match (function, arguments) {
            (Target, _) => Ok(Val::Text(self.target.name().into())),
            (Bound, [name]) => Ok(Val::Bool(self.eval(name) != Err(Stop::Unbound))),
            (Known, [value]) => match self.plain(value) {
                Err(Stop::Unproved) => Ok(Val::Bool(false)),
                found => found.map(|val| Val::Bool(is_known(&val))),
            },
            (Choose, [condition, yes, no]) => {
                let chosen = if self.proved(condition)? { yes } else { no };
                self.eval(chosen)
            }
            (Value, [value]) => self.plain(value),
            (Cast, [value, dtype]) => match (self.eval(value)?, self.eval(dtype)?) {
                (val, Val::Type(dtype)) if self.is_building() => self.build_cast(val, dtype),
                (val, Val::Type(_)) => Ok(val),
                (_, other) => self.wrong("a type", &other),
            },
            (Len, [list]) => self.items(list).map(|items| Val::Int(items.len() as i64)),
            (Sum | Product, [list]) => {
                let (symbol, start) = if function == Sum { ("+", 0) } else { ("*", 1) };
                self.items(list)?
                    .iter()
                    .try_fold(Val::Int(start), |total, item| self.arithmetic(symbol, total, item.clone()))
            }
            (All, [list]) => self.items(list).map(|items| Val::Bool(items.iter().all(|item| *item == Val::Bool(true)))),
            (Any, [list]) => self.items(list).map(|items| Val::Bool(items.contains(&Val::Bool(true)))),
            (Min, [values]) => self.extreme(values, Ordering::Less),
            (Max, [values]) => self.extreme(values, Ordering::Greater),
            (Dim, [value, axis]) => {
                let (port, axis) = (self.port(value)?, self.int(axis)?);
                Ok(self.graph().fact(port).dim(axis).into())
            }
            (Attr, [value, name]) => match (self.port(value)?, self.eval(name)?) {
                (port, Val::Text(name)) => {
                    self.graph()[port.node].attr_value(&name).map(Val::from).ok_or(Stop::Unproved)
                }
                (_, other) => self.wrong("the name of an attribute", &other),
            },
            (SameShape | BroadcastsTo, [a, b]) => {
                let (a, b) = (self.port(a)?, self.port(b)?);
                let (a, b) = (self.graph().fact(a), self.graph().fact(b));
                let holds = if function == SameShape { a.same_shape(b) } else { broadcasts_to(a, b) };
                Ok(Val::Bool(holds))
            }
            (_, [value]) => self.property(function, value),
            _ => Err(Stop::Unbound),
        }
    }

    fn property(&mut self, function: Function, value: &Expr) -> Evaluated {
        let port = self.port(value)?;
        let (graph, fact) = (self.graph(), self.graph().fact(port));
        let val = match function {
            Function::Rank => fact.rank().map(|rank| Val::Int(rank as i64)),
            Function::Shape => fact.dims().map(|dims| Val::list(dims.iter().map(|&dim| dim.into()))),
            Function::Size => Some(fact.size().into()),
            Function::DType => fact.dtype.map(Val::Type),
            Function::IsConst => Some(Val::Bool(fact.value.is_some())),
            Function::Finite => weights(fact).and_then(is_finite).map(Val::Bool),
            Function::Op => Some(Val::Text(graph[port.node].op().into())),
            Function::Readers => Some(Val::Int(graph.readers(port).len() as i64)),
            _ => None,
        };
        val.ok_or(Stop::Unproved)
    }

    fn extreme(&mut self, values: &Expr, wanted: Ordering) -> Evaluated {
        let values = self.eval(values)?;
        let mut best: Evaluated = Err(Stop::Unproved);
        let mut offer = |item: Val| {
            let order = match &best {
                Ok(best) => self.compare(&item, best),
                Err(_) => self.compare(&item, &item).map(|_| wanted),
            };
            match order {
                Ok(order) if order == wanted => best = Ok(item),
                Ok(_) => {}
                Err(stop) => best = Err(stop),
            }
            best.is_ok()
        };
        match &values {
            Val::List(items) => drop(items.iter().cloned().all(&mut offer)),
            Val::Port(port) => drop(each_element(weights(self.graph().fact(*port)).ok_or(Stop::Unproved)?, &mut offer)),
            other => return self.wrong("a list or a constant", other),
        }
        best
    }
}

/// A constant's elements, unless they would have to be expanded from a few stored values to very many.
pub(super) fn weights(fact: &Fact) -> Option<&Tensor> {
    fact.value.as_ref().filter(|value| !value.is_large_splat())?.tensor().ok()
}

/// The one value that all the elements of a constant have.
pub(super) fn fill_value(fact: &Fact) -> Option<Val> {
    let tensor = weights(fact)?;
    let first = tensor.view(0, &[]).ok()?;
    let is_uniform = match (tensor.strings(), first.bytes()) {
        (Ok(strings), first) => strings.iter().all(|string| string == first),
        (Err(_), first) => tensor.bytes().chunks_exact(first.len()).all(|element| element == first),
    };
    contents(&Fact::of_constant(first.into())).filter(|_| is_uniform)
}

fn is_finite(tensor: &Tensor) -> Option<bool> {
    match tensor.dtype() {
        DType::F32 => Some(tensor.values::<f32>().ok()?.iter().fold(true, |finite, value| finite & value.is_finite())),
        _ => each_element(tensor, &mut |element| !matches!(element, Val::Float(value) if !value.is_finite())),
    }
}

fn is_known(val: &Val) -> bool {
    match val {
        Val::Size(_) | Val::Unknown => false,
        Val::List(items) => items.iter().all(is_known),
        _ => true,
    }
}

fn broadcasts_to(small: &Fact, large: &Fact) -> bool {
    match (small.dims(), large.dims()) {
        (Some([]), _) => true,
        (Some(small), Some(large)) if small.len() <= large.len() => small
            .iter()
            .rev()
            .zip(large.iter().rev())
            .all(|(small, large)| *small == Dim::Known(1) || small.same(*large)),
        _ => false,
    }
}
