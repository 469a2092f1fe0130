//! Works through a pattern's statements, each as soon as enough is bound.

use smallvec::SmallVec;

use super::Stop;
use super::search::{Deferred, Next, Search};
use super::values::describe;
use crate::graph::{NodeId, Port};
use crate::rewrite::rules::tree::{Expr, Form, Statement, Val};

type Pending<'g> = SmallVec<[&'g Statement; 16]>;

impl<'g> Search<'g> {
    /// Matches the whole rule with its last definition at `root`.
    pub fn start(&mut self, root: NodeId, next: Next<'_, 'g>) -> bool {
        let rule = self.rule;
        let Statement::Define(names, pattern) = &rule.pattern[rule.root] else { return false };
        self.current = root;
        self.define_at(names, pattern, root, &mut |search| {
            let others: Pending =
                rule.pattern.iter().enumerate().filter(|other| other.0 != rule.root).map(|other| other.1).collect();
            search.statements(&others, &mut |search| search.settle(0, next))
        })
    }

    fn define_at(&mut self, names: &'g [Expr], pattern: &'g Expr, node: NodeId, next: Next<'_, 'g>) -> bool {
        let is_plain = names.len() > 1 || matches!(pattern.form, Form::Node(_));
        let mut ports = self.graph.outputs(node).take(if is_plain { 1 } else { usize::MAX });
        ports.any(|port| self.attempt(|search| search.define(names, pattern, Val::Port(port), next)))
    }

    /// With several names, `subject` is the first output of their node.
    fn define(&mut self, names: &'g [Expr], pattern: &'g Expr, subject: Val, next: Next<'_, 'g>) -> bool {
        self.pattern(pattern, &subject, &mut |search| match subject {
            Val::Port(port) if names.len() > 1 => {
                let outputs: SmallVec<[Val; 4]> =
                    search.graph.outputs(port.node).take(names.len()).map(Val::Port).collect();
                outputs.len() == names.len() && search.all(names, &outputs, next)
            }
            _ => search.all(names, std::slice::from_ref(&subject), next),
        })
    }

    /// What a definition must match, once one of its names is bound.
    fn subject_of(&self, names: &[Expr]) -> Option<Val> {
        match names.iter().find_map(|name| self.bindings[name.name()?].clone())? {
            Val::Port(port) if names.len() > 1 => Some(Val::Port(port.node.port(0))),
            other => Some(other),
        }
    }

    pub fn statements(&mut self, pending: &[&'g Statement], next: Next<'_, 'g>) -> bool {
        self.bounded(|search| search.next_statement(pending, next))
    }

    /// The graph's shape comes first and conditions after it, which is also the order in which a miss is best explained.
    fn next_statement(&mut self, pending: &[&'g Statement], next: Next<'_, 'g>) -> bool {
        let without = |at: usize| -> Pending<'g> { pending[..at].iter().chain(&pending[at + 1..]).copied().collect() };
        for (at, statement) in pending.iter().enumerate().rev() {
            if let Statement::Define(names, pattern) = statement
                && let Some(subject) = self.subject_of(names)
            {
                return self.define(names, pattern, subject, &mut |search| search.statements(&without(at), next));
            }
        }
        let is_ready = |statement: &Statement| match statement {
            Statement::Either(branches) => branches.iter().flatten().any(|inner| self.follows_from_bound(inner)),
            _ => false,
        };
        let ready = pending.iter().rposition(|statement| is_ready(statement));
        if let Some(at) =
            ready.or_else(|| pending.iter().position(|statement| matches!(statement, Statement::Either(_))))
            && let Statement::Either(branches) = pending[at]
        {
            let with = |branch: &'g Vec<Statement>| {
                pending[..at].iter().copied().chain(branch).chain(pending[at + 1..].iter().copied())
            };
            return branches
                .iter()
                .any(|branch| self.attempt(|search| search.statements(&with(branch).collect::<Pending>(), next)));
        }
        for (at, statement) in pending.iter().enumerate().rev() {
            if let Statement::Define(names, pattern) = statement
                && let Some(mut candidates) = self.candidates(pattern).filter(|found| !found.is_empty())
            {
                candidates.sort_unstable();
                candidates.dedup();
                let rest = without(at);
                let mut at_node =
                    |node| self.define_at(names, pattern, node, &mut |search| search.statements(&rest, next));
                return candidates.into_iter().map(|port| port.node).any(&mut at_node);
            }
        }
        let Some((&first, rest)) = pending.split_first() else { return next(self) };
        self.check(first, false, &mut |search| search.statements(rest, next))
    }

    fn follows_from_bound(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Define(names, _) => self.subject_of(names).is_some(),
            Statement::Either(branches) => branches.iter().flatten().any(|inner| self.follows_from_bound(inner)),
            _ => false,
        }
    }

    /// The values that could match a second root, found from a bound value within it. A constant has too many readers.
    fn candidates(&self, pattern: &Expr) -> Option<Vec<Port>> {
        match &pattern.form {
            Form::Name(slot) => match self.bindings[*slot] {
                Some(Val::Port(port)) if self.graph[port.node].op() != "Const" => Some(vec![port]),
                _ => None,
            },
            Form::Node(node) => {
                let fan_out =
                    |ports: &Vec<Port>| ports.iter().map(|&port| self.graph.readers(port).len()).sum::<usize>();
                let inputs = node.inputs.iter().filter_map(|input| self.candidates(input)).min_by_key(fan_out)?;
                let readers = inputs.into_iter().flat_map(|port| self.graph.readers(port)).map(|reader| reader.node);
                Some(
                    readers
                        .filter(|&id| node.ops.iter().any(|op| op.name == self.graph[id].op()))
                        .map(|id| id.port(0))
                        .collect(),
                )
            }
            Form::Either(options) => {
                options.iter().filter_map(|option| self.candidates(option)).reduce(|a, b| [a, b].concat())
            }
            Form::Index(pair) => {
                Some(self.candidates(&pair[0])?.iter().flat_map(|port| self.graph.outputs(port.node)).collect())
            }
            Form::Block(_, result) => self.candidates(result),
            Form::Typed(parts) => self.candidates(&parts[0]),
            Form::Both(_) | Form::List(_) | Form::Const(_) => {
                pattern.children().into_iter().find_map(|part| self.candidates(part))
            }
            _ => None,
        }
    }

    /// A condition, a `let`, or a definition that nothing has led to.
    fn check(&mut self, statement: &'g Statement, is_last_chance: bool, next: Next<'_, 'g>) -> bool {
        let (expr, outcome) = match statement {
            Statement::If(expr) => (expr, self.evaluator().truth(expr).map(Val::Bool)),
            Statement::Let(_, expr) => (expr, self.eval(expr)),
            Statement::Define(names, pattern) => match self.subject_of(names) {
                Some(subject) => return self.define(names, pattern, subject, next),
                None => (pattern, Err(Stop::Unbound)),
            },
            Statement::Either(_) => return false,
        };
        match (statement, outcome) {
            (Statement::Let(name, _), Ok(val)) => self.pattern(name, &val, next),
            (_, Ok(Val::Bool(true))) => self.pass(next),
            (_, Err(Stop::Unbound)) if !is_last_chance => {
                self.deferred.push(Deferred::Statement(statement));
                next(self)
            }
            (_, Err(Stop::Unbound)) if self.overlooked.is_some() => next(self),
            (_, outcome) => {
                // The miss is shown at a node that the condition is about.
                expr.walk(&mut |part| {
                    if let Some(Some(Val::Port(port))) = part.name().map(|slot| &self.bindings[slot]) {
                        self.current = port.node;
                    }
                });
                let found = |search: &mut Self| match (statement, outcome) {
                    (_, Err(Stop::Mistake(cause))) => format!("a mistake in the rule: {cause}"),
                    (Statement::Define(..), _) => "no such node among the readers".into(),
                    (_, Err(Stop::Unproved)) => format!("no proof of it, with {}", search.names_in(expr)),
                    _ => search.names_in(expr),
                };
                self.miss(&expr.span, |search| (format!("`{}`", expr.span.text()), found(search)), next)
            }
        }
    }

    /// What the names within an expression stand for.
    fn names_in(&self, expr: &Expr) -> String {
        let mut slots = Vec::new();
        expr.walk(&mut |part| slots.extend(part.name().filter(|slot| !slots.contains(slot))));
        let entry = |&slot: &usize| {
            let val = self.bindings[slot].as_ref().map_or("nothing".into(), |val| describe(self.graph, val));
            format!("{} = {val}", self.rule.variables[slot].name)
        };
        slots.iter().map(entry).collect::<Vec<_>>().join(", ")
    }

    /// Runs the deferred checks from `first` on.
    pub fn settle(&mut self, first: usize, next: Next<'_, 'g>) -> bool {
        let mut later = |search: &mut Self| search.bounded(|search| search.settle(first + 1, next));
        match self.deferred.get(first).cloned() {
            Some(Deferred::Value(pattern, subject, node)) => {
                self.current = node;
                self.value(pattern, &subject, true, &mut later)
            }
            Some(Deferred::Statement(statement)) => self.check(statement, true, &mut later),
            None => next(self),
        }
    }
}
