//! Parses patterns and values, from the loosest operator to the tightest.

use smol_str::SmolStr;

use super::Span;
use super::items::{Parsed, Parser};
use super::lexer::Kind;
use super::tree::{Each, Expr, FUNCTIONS, Form, Function, NodeForm, Val};
use crate::error::suggest;
use crate::ops::{self, OpDef};
use crate::tensor::DType;

/// Binary operators, loosest first.
const LEVELS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">", "in"], &["+", "-"], &["*", "/", "//", "%"]];

/// `def`s that use one another can double a rule with each level.
const MOST_EXPRESSIONS: usize = 100_000;

fn is_op_name(word: &str) -> bool {
    word.trim_start_matches('_').starts_with(|c: char| c.is_ascii_uppercase())
}

impl Parser<'_> {
    fn make(&mut self, form: Form, start: &Span) -> Parsed<Expr> {
        self.grow(1)?;
        Ok(Expr { form, span: self.since(start) })
    }

    fn grow(&mut self, count: usize) -> Parsed<()> {
        self.size += count;
        if self.size > MOST_EXPRESSIONS {
            self.here().mistake("the rule grows too large as its defs expand")
        } else {
            Ok(())
        }
    }

    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        let start = self.here();
        let mut alternatives = vec![self.nested(Self::both)?];
        while self.accept("|") {
            alternatives.push(self.nested(Self::both)?);
        }
        if alternatives.len() == 1 { Ok(alternatives.remove(0)) } else { self.make(Form::Either(alternatives), &start) }
    }

    fn both(&mut self) -> Parsed<Expr> {
        let (start, left) = (self.here(), self.binary(0)?);
        if !self.accept("@") {
            return Ok(left);
        }
        let right = self.nested(Self::both)?;
        self.make(Form::Both(Box::new([left, right])), &start)
    }

    fn binary(&mut self, level: usize) -> Parsed<Expr> {
        let (start, depth) = (self.here(), self.depth);
        let mut left = self.constrained()?;
        let find =
            |text: &str| (level..LEVELS.len()).find_map(|at| Some((at, *LEVELS[at].iter().find(|&&s| s == text)?)));
        while let Some((found, symbol)) = find(self.peek(0)) {
            self.advance();
            let right = self.nested(|parser| parser.binary(found + 1))?;
            left = self.make(Form::Operator(symbol, vec![left, right]), &start)?;
            // A long sum is as deep a tree as a nested one.
            self.depth += 1;
        }
        self.depth = depth;
        Ok(left)
    }

    /// A term with its prefixes, indices and type.
    pub(super) fn constrained(&mut self) -> Parsed<Expr> {
        let (start, depth) = (self.here(), self.depth);
        if let Some(prefix) = ["-", "!", "const"].into_iter().find(|prefix| self.accept(prefix)) {
            let inner = self.nested(Self::constrained)?;
            let form =
                if prefix == "const" { Form::Const(Box::new(inner)) } else { Form::Operator(prefix, vec![inner]) };
            return self.make(form, &start);
        }
        let mut term = self.term()?;
        while self.accept("[") {
            let index = self.expression()?;
            self.expect("]")?;
            term = self.make(Form::Index(Box::new([term, index])), &start)?;
            self.depth += 1;
        }
        self.depth = depth;
        if self.accept(":") {
            let dtype = self.term()?;
            let sizes = if self.peek(0) == "[" { self.term()? } else { self.make(Form::Any, &start)? };
            term = self.make(Form::Typed(Box::new([term, dtype, sizes])), &start)?;
        }
        Ok(term)
    }

    fn term(&mut self) -> Parsed<Expr> {
        let start = self.here();
        let form = match (self.token(0).kind, self.peek(0)) {
            (Kind::Number, text) => {
                let number = text.parse().map(Val::Int).or_else(|_| text.parse().map(Val::Float));
                let number = number.or_else(|_| start.mistake(format!("`{text}` is not a number")))?;
                self.advance();
                Form::Literal(number)
            }
            (Kind::Text, _) => Form::Literal(Val::Text(self.advance().trim_matches('"').into())),
            (_, "true" | "false") => Form::Literal(Val::Bool(self.advance() == "true")),
            (_, "_") => self.expect("_").map(|()| Form::Any)?,
            (_, "(") => {
                self.advance();
                let inner = self.expression()?;
                return self.expect(")").map(|()| inner);
            }
            (_, "[") => self.list()?,
            (Kind::Word, word) if is_op_name(word) => self.node()?,
            (Kind::Word, _) if self.peek(1) == "(" => return self.call(),
            _ => return self.name(),
        };
        self.make(form, &start)
    }

    fn name(&mut self) -> Parsed<Expr> {
        let (span, name) = (self.here(), self.word("a pattern or a value")?);
        let form = match (self.scope.get(&name), DType::from_name(&name)) {
            (Some(Expr { form: Form::Name(slot), .. }), _) => Form::Name(*slot),
            (Some(argument), _) => {
                let (argument, mut size) = (argument.clone(), 0);
                argument.walk(&mut |_| size += 1);
                return self.grow(size).map(|()| argument);
            }
            (None, Some(dtype)) if !matches!(dtype, DType::Other(_)) => Form::Literal(Val::Type(dtype)),
            (None, _) => {
                let form = Form::Name(self.new_variable(&name));
                self.scope.insert(name, Expr { form: form.clone(), span: span.clone() });
                form
            }
        };
        self.make(form, &span)
    }

    fn list(&mut self) -> Parsed<Form> {
        self.expect("[")?;
        if let Some(index) = self.loop_index() {
            return self.each(&index);
        }
        let item = |parser: &mut Self| match parser.spread()? {
            Some(rest) => Ok(Expr { span: rest.span.clone(), form: Form::Spread(Box::new(rest)) }),
            None => parser.expression(),
        };
        self.separated("]", item).map(Form::List)
    }

    /// `..` or `..pattern`, if that is what comes next.
    fn spread(&mut self) -> Parsed<Option<Expr>> {
        let start = self.here();
        if !self.accept("..") {
            return Ok(None);
        }
        if matches!(self.peek(0), "," | "]" | ")") { self.make(Form::Any, &start) } else { self.expression() }.map(Some)
    }

    /// The name after the `for` of the list that has just been opened, if it has one.
    fn loop_index(&self) -> Option<SmolStr> {
        let mut depth = 0usize;
        for ahead in 0.. {
            match self.peek(ahead) {
                "for" if depth == 0 => return Some(self.peek(ahead + 1).into()),
                "," if depth == 0 => break,
                "" => break,
                "(" | "[" => depth += 1,
                ")" | "]" => depth = depth.checked_sub(1)?,
                _ => {}
            }
        }
        None
    }

    fn each(&mut self, index_name: &SmolStr) -> Parsed<Form> {
        let index = self.new_variable(index_name);
        let shadowed = self.scope.insert(index_name.clone(), Expr { form: Form::Name(index), span: self.here() });
        let item = self.expression()?;
        let is_visible = |slot| self.scope.values().any(|expr| matches!(expr.form, Form::Name(seen) if seen == slot));
        let locals = (index + 1..self.variables.len()).filter(|&slot| !is_visible(slot)).collect();
        self.scope.remove(index_name);
        self.scope.extend(shadowed.map(|expr| (index_name.clone(), expr)));
        self.expect("for")?;
        self.word("the name of an index")?;
        self.expect("<")?;
        let count = self.expression()?;
        self.expect("]")?;
        Ok(Form::Each(Box::new(Each { item, index, count, locals })))
    }

    fn op(&mut self) -> Parsed<&'static OpDef> {
        let (span, name) = (self.here(), self.advance());
        if let Some(def) = self.definitions.ops.get(name.as_str()).copied().or_else(|| ops::find(&name)) {
            return Ok(def);
        }
        let known = ops::all().into_iter().map(|def| def.name).chain(self.definitions.ops.keys().copied());
        span.mistake(format!("{name} is no known op, and no `op` line declares it{}", suggest(&name, known)))
    }

    fn node(&mut self) -> Parsed<Form> {
        let mut ops = vec![self.op()?];
        while self.accept("|") {
            ops.push(self.op()?);
        }
        self.node_arguments(ops)
    }

    fn node_arguments(&mut self, ops: Vec<&'static OpDef>) -> Parsed<Form> {
        let mut node = NodeForm { ops, inputs: Vec::new(), attrs: Vec::new(), rest: None };
        self.expect("(")?;
        self.separated(")", |parser| {
            if let Some(rest) = parser.spread()? {
                node.rest = Some(rest);
            } else if parser.token(0).kind == Kind::Word && parser.peek(1) == "=" {
                let (span, name) = (parser.here(), parser.advance());
                if let Some(op) = node.ops.first().filter(|_| node.ops.iter().all(|op| op.attr(&name).is_none())) {
                    let near = suggest(&name, op.attrs.iter().map(|attr| attr.name));
                    return span.mistake(format!("{} has no attribute `{name}`{near}", op.name));
                }
                parser.advance();
                node.attrs.push((name, parser.expression()?));
            } else {
                node.inputs.push(parser.expression()?);
            }
            Ok(())
        })?;
        Ok(Form::Node(Box::new(node)))
    }

    fn call(&mut self) -> Parsed<Expr> {
        let (start, name) = (self.here(), self.advance());
        if name == "like" {
            let form = self.node_arguments(Vec::new())?;
            return self.make(form, &start);
        }
        self.expect("(")?;
        let mut arguments = self.separated(")", Self::expression)?;
        let (span, given) = (self.since(&start), arguments.len());
        let check_arity = |arity| match given == arity {
            true => Ok(()),
            false => span.mistake(format!("`{name}` takes {arity} arguments, but has {given}")),
        };
        if let Some(dtype) = DType::from_name(&name) {
            check_arity(1)?;
            arguments.push(self.make(Form::Literal(Val::Type(dtype)), &start)?);
            return self.make(Form::Call(Function::Cast, arguments), &start);
        }
        // A def wins, since a later release may add a function of any name.
        let built_in =
            FUNCTIONS.iter().find(|function| function.1 == name && !self.definitions.defs.contains_key(&name));
        if let Some(&(function, _, arity)) = built_in {
            check_arity(arity)?;
            return self.make(Form::Call(function, arguments), &start);
        }
        let Some(defs) = self.definitions.defs.get(&name).cloned() else {
            let known =
                self.definitions.defs.keys().map(SmolStr::as_str).chain(FUNCTIONS.iter().map(|function| function.1));
            let known = known.chain(ops::all().into_iter().map(|def| def.name));
            return start
                .mistake(format!("`{name}` is no function, and no def above has that name{}", suggest(&name, known)));
        };
        check_arity(defs[0].parameters.len())?;
        let arguments: Vec<Expr> = arguments.into_iter().map(|argument| self.shared(argument)).collect();
        let mut bodies = defs.iter().map(|def| self.expand(def, &arguments)).collect::<Parsed<Vec<_>>>()?;
        if bodies.len() == 1 { Ok(bodies.remove(0)) } else { self.make(Form::Either(bodies), &start) }
    }

    /// Names an argument that could match more than one thing, so that each use of the parameter is the same thing.
    fn shared(&mut self, argument: Expr) -> Expr {
        let mut is_open = false;
        argument.walk(&mut |part| {
            is_open |=
                matches!(part.form, Form::Any | Form::Node(_) | Form::Either(_) | Form::Call(Function::Filled, _));
        });
        if !is_open || argument.name().is_some() {
            return argument;
        }
        let (span, slot) = (argument.span.clone(), self.new_variable(&argument.span.text()));
        Expr { form: Form::Both(Box::new([Expr { form: Form::Name(slot), span: span.clone() }, argument])), span }
    }
}
