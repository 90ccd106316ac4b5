//! The text of an expression, as a tree. The grammar is a subset of Python's.

use std::ops::Range;

use crate::error;
use crate::error::{Error, Result};

/// The longest text, in bytes.
const LONGEST: usize = 1 << 20;
/// The most brackets and signs around a term.
const DEEPEST: usize = 100;
/// The most operators above a term. Trees are walked by recursion, so this bounds the stack.
const TALLEST: usize = 250;

/// Binary operators with their precedence and function. Longer spellings come first.
const OPERATORS: &[(&str, u8, &str)] = &[
    ("**", 9, "pow"),
    ("//", 7, "floor_divide"),
    ("<<", 5, "left_shift"),
    (">>", 5, "right_shift"),
    ("<=", 1, "less_equal"),
    (">=", 1, "greater_equal"),
    ("==", 1, "equal"),
    ("!=", 1, "not_equal"),
    ("<", 1, "less"),
    (">", 1, "greater"),
    ("|", 2, "bitwise_or"),
    ("^", 3, "bitwise_xor"),
    ("&", 4, "bitwise_and"),
    ("+", 6, "add"),
    ("-", 6, "sub"),
    ("*", 7, "mul"),
    ("/", 7, "div"),
    ("%", 7, "remainder"),
    ("@", 7, "matmul"),
];
const COMPARISON: u8 = 1;
const SIGN: u8 = 8;
const POWER: u8 = 9;

/// Statements, of which the last gives the result.
#[derive(Debug)]
pub struct Program {
    /// The text that spans refer to.
    pub text: String,
    /// At least one statement.
    pub statements: Vec<Statement>,
}

/// `name = value`, or a value alone.
#[derive(Debug)]
pub struct Statement {
    pub name: Option<String>,
    pub value: Term,
    /// The comment that ends its line.
    pub label: Option<String>,
}

/// A part of an expression, and where it is written.
#[derive(Debug)]
pub struct Term {
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// What it says.
    pub syntax: Syntax,
    /// The terms that it is made of.
    pub parts: Vec<Term>,
    height: usize,
}

/// The kinds of term.
#[derive(Debug, PartialEq)]
pub enum Syntax {
    /// A number, and whether it was written as an integer.
    Number(f64, bool),
    /// A quoted string.
    Text(String),
    /// A variable, an input or a constant such as `None`.
    Name(String),
    /// A tuple or a list of the parts.
    List,
    /// A function or an operator applied to the parts.
    Call(String),
    /// An argument given by name.
    Keyword(String),
    /// `part.name`.
    Attribute(String),
    /// The first part, indexed by the others.
    Index,
    /// `start:stop:step`, with `None` for what is left out.
    Slice,
    /// `first if second else third`.
    Conditional,
}

impl Program {
    /// Parses `text`. An error shows the place.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > LONGEST {
            return Err(error!("an expression has at most {LONGEST} bytes"));
        }
        let mut parser = ExpressionParser { text, at: 0, brackets: 0, depth: 0 };
        Ok(Self { statements: parser.statements()?, text: text.into() })
    }

    /// The same error, showing a place in the text.
    pub fn pointing(&self, span: &Range<usize>, error: Error) -> Error {
        pointing(&self.text, span, error)
    }
}

fn pointing(text: &str, span: &Range<usize>, mut error: Error) -> Error {
    /// The characters shown on each side of the place.
    const CONTEXT: usize = 40;
    let start = text[..span.start].rfind('\n').map_or(0, |end| end + 1);
    let end = text[span.start..].find('\n').map_or(text.len(), |end| span.start + end);
    let before: Vec<char> = text[start..span.start].chars().collect();
    let shown: String = before[before.len().saturating_sub(CONTEXT)..].iter().collect();
    let rest: String = text[span.start..end].chars().take(2 * CONTEXT).collect();
    let width = text[span.start..span.end.min(end)].chars().count().clamp(1, 2 * CONTEXT);
    let line = match text.contains('\n') {
        true => format!("line {}, ", text[..start].matches('\n').count() + 1),
        false => String::new(),
    };
    error.message = format!(
        "{}, at {line}column {}:\n    {shown}{rest}\n    {}{}",
        error.message,
        before.len() + 1,
        " ".repeat(shown.chars().count()),
        "^".repeat(width)
    );
    error
}

struct ExpressionParser<'a> {
    text: &'a str,
    at: usize,
    /// Inside brackets, a line's end is only a space.
    brackets: usize,
    depth: usize,
}

impl<'a> ExpressionParser<'a> {
    /// The text from the next token on.
    fn rest(&self) -> &'a str {
        let mut rest = &self.text[self.at..];
        loop {
            rest = rest.trim_start_matches(|c: char| {
                c.is_whitespace() && (c != '\n' || self.brackets > 0)
            });
            match rest.strip_prefix('#').filter(|_| self.brackets > 0) {
                Some(comment) => rest = comment.trim_start_matches(|c| c != '\n'),
                None => return rest,
            }
        }
    }

    fn next_start(&self) -> usize {
        self.text.len() - self.rest().len()
    }

    fn take(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token);
        if is_next {
            self.at = self.next_start() + token.len();
        }
        is_next
    }

    /// The name that comes next, if one does.
    fn word(&self) -> Option<&'a str> {
        let rest = self.rest();
        let length = rest.len() - rest.trim_start_matches(is_in_name).len();
        (length > 0 && !rest.starts_with(char::is_numeric)).then(|| &rest[..length])
    }

    fn fail<T>(&self, error: Error) -> Result<T> {
        Err(pointing(self.text, &(self.next_start()..self.next_start()), error))
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { self.fail(error!("expected `{token}`")) }
    }

    fn term(&self, start: usize, syntax: Syntax, parts: Vec<Term>) -> Result<Term> {
        let height = 1 + parts.iter().map(|part| part.height).max().unwrap_or(0);
        if height > TALLEST {
            let error = error!("a term is under more than {TALLEST} operators");
            return self.fail(error.help("name parts of it in statements of their own"));
        }
        Ok(Term { span: start..self.at.max(start), syntax, parts, height })
    }

    /// `name =`, which begins a statement or a keyword argument.
    fn target(&mut self) -> Option<String> {
        let (name, before) = (self.word()?, self.at);
        self.take(name);
        if !self.rest().starts_with("==") && self.take("=") {
            return Some(name.into());
        }
        self.at = before;
        None
    }

    fn statements(&mut self) -> Result<Vec<Statement>> {
        let (mut statements, mut line_start) = (Vec::<Statement>::new(), 0);
        let mut is_separated = true;
        while !self.rest().is_empty() {
            if self.take("#") {
                let comment = self.rest().split('\n').next().unwrap_or_default();
                self.take(comment);
                let label = Some(comment.trim()).filter(|label| (1..=200).contains(&label.len()));
                statements[line_start..].iter_mut().for_each(|it| it.label = label.map(Into::into));
            } else if self.take("\n") {
                (line_start, is_separated) = (statements.len(), true);
            } else if self.take(";") {
                is_separated = true;
            } else if std::mem::take(&mut is_separated) {
                let name = self.target();
                statements.push(Statement { name, value: self.conditional()?, label: None });
            } else {
                return self.fail(error!("expected an operator, or the end of the statement"));
            }
        }
        if statements.is_empty() {
            return Err(error!("the expression is empty"));
        }
        Ok(statements)
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<Term>) -> Result<Term> {
        if self.depth == DEEPEST {
            return self.fail(error!("terms are nested more than {DEEPEST} deep"));
        }
        self.depth += 1;
        let term = parse(self)?;
        self.depth -= 1;
        Ok(term)
    }

    fn conditional(&mut self) -> Result<Term> {
        let start = self.next_start();
        let chosen = self.binary(COMPARISON)?;
        if self.word() != Some("if") {
            return Ok(chosen);
        }
        self.take("if");
        let condition = self.binary(COMPARISON)?;
        self.expect("else")?;
        let other = self.nested(Self::conditional)?;
        self.term(start, Syntax::Conditional, vec![chosen, condition, other])
    }

    /// Operators of at least this precedence.
    fn binary(&mut self, least: u8) -> Result<Term> {
        let start = self.next_start();
        let signs = [("-", "neg"), ("~", "invert"), ("+", "positive")];
        let mut left = match signs.into_iter().find(|(sign, _)| self.take(sign)) {
            Some((_, name)) => {
                let operand = self.nested(|this| this.binary(SIGN))?;
                self.term(start, Syntax::Call(name.into()), vec![operand])?
            }
            None => self.postfix()?,
        };
        let mut has_compared = false;
        while let Some(&(token, precedence, name)) =
            OPERATORS.iter().find(|(token, ..)| self.rest().starts_with(token))
            && precedence >= least
        {
            if precedence == COMPARISON && std::mem::replace(&mut has_compared, true) {
                let error = error!("comparisons cannot be chained");
                return self.fail(error.help("write (a < b) & (b < c)"));
            }
            self.take(token);
            let right = match precedence {
                POWER => self.nested(|this| this.binary(SIGN))?,
                _ => self.binary(precedence + 1)?,
            };
            left = self.term(start, Syntax::Call(name.into()), vec![left, right])?;
        }
        Ok(left)
    }

    fn postfix(&mut self) -> Result<Term> {
        let start = self.next_start();
        let mut term = self.atom()?;
        loop {
            term = if self.take("[") {
                let mut parts = vec![term];
                parts.extend(self.items("]", Self::subscript)?.0);
                self.term(start, Syntax::Index, parts)?
            } else if self.take(".") {
                let Some(name) = self.word() else { return self.fail(error!("expected a name")) };
                self.take(name);
                if self.rest().starts_with('(') {
                    let error = error!("there are no methods or modules");
                    return self
                        .fail(error.help(format!("call `{name}(...)` as a plain function")));
                }
                self.term(start, Syntax::Attribute(name.into()), vec![term])?
            } else {
                return Ok(term);
            };
        }
    }

    /// Items up to a closing bracket, and whether a comma was among them.
    fn items(
        &mut self,
        closing: &str,
        item: fn(&mut Self) -> Result<Term>,
    ) -> Result<(Vec<Term>, bool)> {
        let (mut items, mut has_comma) = (Vec::new(), false);
        self.brackets += 1;
        while !self.rest().starts_with(closing) {
            items.push(self.nested(item)?);
            if !self.take(",") {
                break;
            }
            has_comma = true;
        }
        self.expect(closing)?;
        self.brackets -= 1;
        Ok((items, has_comma))
    }

    fn argument(&mut self) -> Result<Term> {
        let (start, name) = (self.next_start(), self.target());
        let value = self.conditional()?;
        match name {
            Some(name) => self.term(start, Syntax::Keyword(name), vec![value]),
            None => Ok(value),
        }
    }

    fn subscript(&mut self) -> Result<Term> {
        let start = self.next_start();
        if self.take("...") {
            return self.term(start, Syntax::Name("Ellipsis".into()), Vec::new());
        }
        let none = |this: &Self| this.term(this.at, Syntax::Name("None".into()), Vec::new());
        let bound = |this: &mut Self| match this.rest().starts_with([':', ',', ']']) {
            true => none(this),
            false => this.conditional(),
        };
        let first = if self.rest().starts_with(':') { none(self)? } else { self.conditional()? };
        if !self.take(":") {
            return Ok(first);
        }
        let stop = bound(self)?;
        let step = if self.take(":") { bound(self)? } else { none(self)? };
        self.term(start, Syntax::Slice, vec![first, stop, step])
    }

    fn atom(&mut self) -> Result<Term> {
        let (start, rest) = (self.next_start(), self.rest());
        let (syntax, parts) = if let Some(name) = self.word() {
            self.take(name);
            match self.take("(") {
                true => (Syntax::Call(name.into()), self.items(")", Self::argument)?.0),
                false => (Syntax::Name(name.into()), Vec::new()),
            }
        } else if self.take("(") {
            match self.items(")", Self::conditional)? {
                (mut items, false) if items.len() == 1 => return Ok(items.remove(0)),
                (items, _) => (Syntax::List, items),
            }
        } else if self.take("[") {
            (Syntax::List, self.items("]", Self::conditional)?.0)
        } else if rest.starts_with(['"', '\'']) {
            let Some((text, _)) = rest[1..].split_once(&rest[..1]) else {
                return self.fail(error!("the string is not closed"));
            };
            self.at = start + text.len() + 2;
            (Syntax::Text(text.into()), Vec::new())
        } else if rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            let number = self.number()?;
            match self.text[self.at..].starts_with('j') && self.take("j") {
                true => {
                    let part = |syntax| self.term(start, syntax, Vec::new());
                    (
                        Syntax::Call("complex".into()),
                        vec![part(Syntax::Number(0.0, false))?, part(number)?],
                    )
                }
                false => (number, Vec::new()),
            }
        } else {
            return self.fail(error!("expected a name, a number or a bracket"));
        };
        self.term(start, syntax, parts)
    }

    fn number(&mut self) -> Result<Syntax> {
        let (rest, mut last) = (self.rest(), ' ');
        let is_hexadecimal = rest.starts_with("0x");
        let is_past = |c: char| {
            let follows_exponent = matches!(std::mem::replace(&mut last, c), 'e' | 'E');
            !(is_in_name(c) || c == '.' || "+-".contains(c) && follows_exponent && !is_hexadecimal)
        };
        let written = &rest[..rest.find(is_past).unwrap_or(rest.len())];
        let written = written.strip_suffix('j').unwrap_or(written);
        let digits = written.replace('_', "");
        let value = match is_hexadecimal {
            true => u64::from_str_radix(&digits[2..], 16).ok().map(|whole| whole as f64),
            false => digits.parse().ok(),
        };
        let Some(value) = value else { return self.fail(error!("`{written}` is not a number")) };
        self.take(written);
        Ok(Syntax::Number(value, is_hexadecimal || digits.bytes().all(|c| c.is_ascii_digit())))
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
