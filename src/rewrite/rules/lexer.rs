//! Splits a rule file into tokens.

use std::sync::Arc;

use super::source::{Mistake, RuleFile, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    Number,
    /// With its quotes.
    Text,
    Symbol,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
}

const PAIRS: [&str; 10] = ["=>", "->", "==", "!=", "<=", ">=", "&&", "||", "..", "//"];

/// The last token is [`Kind::End`].
pub(super) fn tokenize(file: &Arc<RuleFile>) -> Result<Vec<Token>, Mistake> {
    let (text, mut tokens, mut start) = (file.text.as_str(), Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let until = |stop: &dyn Fn(char) -> bool| rest.find(stop).unwrap_or(rest.len());
        let mistake =
            |message: String| Span { file: file.clone(), start, end: start + first.len_utf8() }.mistake(message);
        let (kind, len) = match first {
            '#' => (None, until(&|c| c == '\n')),
            _ if first.is_whitespace() => (None, first.len_utf8()),
            'a'..='z' | 'A'..='Z' | '_' => (Some(Kind::Word), until(&|c| !c.is_ascii_alphanumeric() && c != '_')),
            '0'..='9' => (Some(Kind::Number), number_len(rest.as_bytes())),
            '"' => match rest[1..].find(['"', '\n']) {
                Some(inner) if rest[1 + inner..].starts_with('"') => (Some(Kind::Text), inner + 2),
                _ => return mistake("this string does not end on its line".into()),
            },
            _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => (Some(Kind::Symbol), 2),
            _ if "()[]{},:=@|+-*/%<>!?&".contains(first) => (Some(Kind::Symbol), 1),
            '\'' | '“' | '”' | '‘' | '’' => {
                return mistake("a string is written in plain double quotes".into());
            }
            _ => return mistake(format!("`{}` has no meaning in a rule", first.escape_debug())),
        };
        tokens.extend(kind.map(|kind| Token { kind, start, end: start + len }));
        start += len;
    }
    tokens.push(Token { kind: Kind::End, start, end: start });
    Ok(tokens)
}

fn number_len(text: &[u8]) -> usize {
    let continues = |at: usize| match text[at] {
        b'.' => text.get(at + 1) != Some(&b'.'),
        b'+' | b'-' => matches!(text[at - 1], b'e' | b'E'),
        other => other.is_ascii_alphanumeric(),
    };
    (1..text.len()).find(|&at| !continues(at)).unwrap_or(text.len())
}
