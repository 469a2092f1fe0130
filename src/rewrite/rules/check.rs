//! Holds a parsed rule against the op table, and works out where it starts and which targets it serves.

use super::Rule;
use super::items::Parsed;
use super::tree::{Expr, Form, Function, NodeForm, Statement, Variable};
use crate::error::suggest;
use crate::ops::Target;

pub(super) fn complete(mut rule: Rule, targets_given: bool) -> Parsed<Rule> {
    let mut checker =
        Checker { variables: &rule.variables, bound: vec![false; rule.variables.len()], values: Vec::new() };
    checker.statements(&rule.pattern)?;
    for value in std::mem::take(&mut checker.values) {
        checker.value(value, false)?;
    }
    let mut replaces = false;
    for (names, value) in &rule.result {
        checker.value(value, true)?;
        for name in names.iter().filter(|name| !matches!(name.form, Form::Any)) {
            let Form::Name(slot) = name.form else { return name.span.mistake("expected a plain name") };
            replaces |= std::mem::replace(&mut checker.bound[slot], true);
        }
    }
    if !replaces {
        return rule.result[0].0[0].span.mistake("the result replaces nothing: it binds no name of the pattern again");
    }

    let root = rule.pattern.iter().enumerate().rev().find_map(|(position, statement)| match statement {
        Statement::Define(_, pattern) => Some((position, pattern)),
        _ => None,
    });
    let Some((root, pattern)) = root else {
        return rule.span.mistake("the pattern needs a statement such as `y = Op(x)`");
    };
    let Some(mut root_ops) = root_ops(pattern, &rule.pattern[..root]) else {
        return pattern.span.mistake("matching starts at the last definition, so that must be an op");
    };
    root_ops.sort_unstable();
    root_ops.dedup();
    (rule.root, rule.root_ops, rule.size) = (root, root_ops, fewest_nodes_of(&rule.pattern));

    if !targets_given {
        let mut needed = Target::Tensorflow;
        for (_, value) in &rule.result {
            value.walk(&mut |part| {
                if let Form::Node(node) = &part.form {
                    needed = node.ops.iter().fold(needed, |needed, op| needed.max(op.target));
                }
            });
        }
        rule.targets = Target::ALL.iter().copied().filter(|&target| target >= needed).collect();
    }
    Ok(rule)
}

/// The ops of the nodes that `pattern` can match, unless it can match any.
fn root_ops(pattern: &Expr, statements: &[Statement]) -> Option<Vec<&'static str>> {
    match &pattern.form {
        Form::Node(node) => Some(node.ops.iter().map(|op| op.name).collect()),
        Form::Either(options) => {
            Some(options.iter().map(|option| root_ops(option, statements)).collect::<Option<Vec<_>>>()?.concat())
        }
        Form::Both(pair) => root_ops(&pair[0], statements).or_else(|| root_ops(&pair[1], statements)),
        Form::Typed(parts) => root_ops(&parts[0], statements),
        Form::Index(pair) => root_ops(&pair[0], statements),
        Form::Block(own, result) => root_ops(result, own),
        Form::Name(slot) => statements.iter().enumerate().find_map(|(position, statement)| match statement {
            Statement::Define(names, pattern) if names.iter().any(|name| name.name() == Some(*slot)) => {
                root_ops(pattern, &statements[..position])
            }
            _ => None,
        }),
        _ => None,
    }
}

fn fewest_nodes_of(statements: &[Statement]) -> usize {
    let of_statement = |statement: &Statement| match statement {
        Statement::Define(_, pattern) => fewest_nodes(pattern),
        Statement::Either(branches) => branches.iter().map(|branch| fewest_nodes_of(branch)).min().unwrap_or(0),
        Statement::If(_) | Statement::Let(..) => 0,
    };
    statements.iter().map(of_statement).sum()
}

fn fewest_nodes(pattern: &Expr) -> usize {
    match &pattern.form {
        Form::Either(options) => options.iter().map(fewest_nodes).min().unwrap_or(0),
        Form::Block(statements, result) => fewest_nodes_of(statements) + fewest_nodes(result),
        form => {
            usize::from(matches!(form, Form::Node(_))) + pattern.children().into_iter().map(fewest_nodes).sum::<usize>()
        }
    }
}

struct Checker<'a> {
    variables: &'a [Variable],
    bound: Vec<bool>,
    /// The pattern's computed parts, which are checked once all its names are known.
    values: Vec<&'a Expr>,
}

impl<'a> Checker<'a> {
    fn statements(&mut self, statements: &'a [Statement]) -> Parsed<()> {
        for statement in statements {
            match statement {
                Statement::Define(names, pattern) => {
                    check_output_count(names, pattern)?;
                    names.iter().chain([pattern]).try_for_each(|part| self.pattern(part))?;
                }
                Statement::If(condition) => self.values.push(condition),
                Statement::Let(name, value) => self.pattern(name).map(|()| self.values.push(value))?,
                Statement::Either(branches) => branches.iter().try_for_each(|branch| self.statements(branch))?,
            }
        }
        Ok(())
    }

    fn pattern(&mut self, pattern: &'a Expr) -> Parsed<()> {
        match &pattern.form {
            Form::Name(slot) => self.bound[*slot] = true,
            Form::Each(each) => self.bound[each.index] = true,
            Form::Block(statements, result) => return self.statements(statements).and_then(|()| self.pattern(result)),
            Form::Call(Function::Filled, _) => {}
            Form::Call(..) | Form::Operator(..) => {
                self.values.push(pattern);
                return Ok(());
            }
            Form::Node(node) if node.ops.is_empty() => return pattern.span.mistake("`like` belongs in a result"),
            Form::Node(node) => check_node(pattern, node)?,
            Form::List(items) if items.iter().filter(|item| matches!(item.form, Form::Spread(_))).count() > 1 => {
                return pattern.span.mistake("a list pattern can have only one `..`");
            }
            _ => {}
        }
        pattern.children().into_iter().try_for_each(|child| self.pattern(child))
    }

    fn value(&mut self, value: &'a Expr, may_build: bool) -> Parsed<()> {
        match &value.form {
            Form::Name(slot) if !self.bound[*slot] => {
                let known =
                    self.variables.iter().zip(&self.bound).filter(|pair| *pair.1).map(|pair| pair.0.name.as_str());
                let name = &self.variables[*slot].name;
                return value.span.mistake(format!("nothing binds `{name}`{}", suggest(name, known)));
            }
            // A def's argument stands for what it has matched.
            Form::Both(_) | Form::Typed(_) | Form::Const(_) if value.name().is_some_and(|slot| self.bound[slot]) => {
                return Ok(());
            }
            Form::Both(pair) if may_build && value.name().is_some() => return self.value(&pair[1], true),
            Form::Any
            | Form::Either(_)
            | Form::Both(_)
            | Form::Typed(_)
            | Form::Const(_)
            | Form::Call(Function::Filled, _) => {
                return value.span.mistake("this is a pattern, where a value is needed");
            }
            Form::Node(_) if !may_build => return value.span.mistake("an op cannot be part of a computed value"),
            Form::Node(node) if node.ops.len() > 1 => return value.span.mistake("a result needs one op; see `like`"),
            Form::Node(node) if node.ops.is_empty() && node.inputs.is_empty() => {
                return value.span.mistake("`like` needs a value");
            }
            Form::Node(node) => check_node(value, node)?,
            Form::Each(each) => self.bound[each.index] = true,
            Form::Block(statements, result) => {
                for statement in statements {
                    let (names, part) = match statement {
                        Statement::Define(names, part) => (names.as_slice(), part),
                        Statement::Let(name, part) => (std::slice::from_ref(name), part),
                        _ => {
                            return value
                                .span
                                .mistake("a def with `if` or `either` is a pattern, where a value is needed");
                        }
                    };
                    self.value(part, may_build)?;
                    names.iter().filter_map(Expr::name).for_each(|slot| self.bound[slot] = true);
                }
                return self.value(result, may_build);
            }
            _ => {}
        }
        value.children().into_iter().try_for_each(|child| self.value(child, may_build))
    }
}

fn check_node(expr: &Expr, node: &NodeForm) -> Parsed<()> {
    for op in &node.ops {
        if op.inputs.len() != node.inputs.len() {
            let names: Vec<_> = op.inputs.iter().map(|input| input.name).collect();
            return expr.span.mistake(format!(
                "{} takes ({}), but has {} inputs here",
                op.name,
                names.join(", "),
                node.inputs.len()
            ));
        }
        let mut required =
            op.attrs.iter().filter(|attr| attr.default.is_none() && !attr.is_derived && node.rest.is_none());
        if let Some(missing) = required.find(|attr| node.attrs.iter().all(|(name, _)| name != attr.name)) {
            return expr.span.mistake(format!(
                "{}'s attribute `{}` has no default, so it must be mentioned",
                op.name, missing.name
            ));
        }
    }
    Ok(())
}

fn check_output_count(names: &[Expr], pattern: &Expr) -> Parsed<()> {
    let Form::Node(node) = &pattern.form else { return Ok(()) };
    let is_fixed = |op: &&&crate::ops::OpDef| op.outputs.iter().all(|output| output.length_attr().is_none());
    match node.ops.iter().filter(is_fixed).find(|op| op.outputs.len() < names.len()) {
        Some(op) => names[op.outputs.len()].span.mistake(format!("{} has only {} outputs", op.name, op.outputs.len())),
        None => Ok(()),
    }
}
