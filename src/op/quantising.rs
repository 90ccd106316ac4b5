//! An operation whose products quantise their factors, written out with `quantize`.

use std::sync::Arc;

use crate::error::Result;
use crate::expression::{Program, Syntax, Term};
use crate::recipe::InputRounding;

use super::definitions::library;
use super::scheme::{Granularity, InputTreatment, Scheme, Schemes};
use super::written::WrittenOperation;
use super::{Implementation, Op};

impl Op {
    /// The same operation with these schemes, and no others, along the summed axis of each product
    /// that it names or writes. `None` if it has no such product.
    pub fn quantising(&self, schemes: &Schemes) -> Option<Self> {
        let mut written = match &self.kind.implementation {
            Implementation::Expression(program) => WrittenOperation::new(program.clone()),
            _ => WrittenOperation::calling(library().get(&*self.kind.name)?, &self.parameters),
        };
        let text = &written.program.text;
        let mut program = Program::parse(text).expect("it was parsed before");
        let count: usize =
            program.statements.iter_mut().map(|it| wrap(&mut it.value, text, schemes)).sum();
        written.program = Arc::new(program);
        let (operation, schemes) = (Arc::new(written), schemes.clone());
        (count > 0).then(|| Self { operation, schemes, accepted: None, ..self.clone() })
    }

    /// The operation as `round_inputs` declares it, and the rounding that is left to a recipe.
    pub fn treated(self, how: Option<&InputTreatment>) -> Result<(Self, Option<InputRounding>)> {
        match how {
            None => Ok((self, None)),
            Some(InputTreatment::Rounded(rounding)) => Ok((self, Some(*rounding))),
            Some(how @ InputTreatment::Quantised(schemes)) => match self.quantising(schemes) {
                Some(op) => Ok((op, None)),
                None => Err(crate::error!("`{how}` quantises no factor of a product here")
                    .help("schemes apply to @, matmul, linear and dot; elsewhere write quantize(x, SCHEME)")),
            },
        }
    }
}

/// Puts `quantize` around the factors within a term of `text`, and counts them.
fn wrap(term: &mut Term, text: &str, schemes: &Schemes) -> usize {
    let mut count = term.parts.iter_mut().map(|part| wrap(part, text, schemes)).sum();
    let Syntax::Call(name) = &term.syntax else { return count };
    // For each factor, the axis that is summed unless it is transposed.
    let summed: &[i64] = match name.as_str() {
        "matmul" => &[-1, -2],
        "linear" | "dot" => &[-1, -1],
        "scaled_matmul" => &[-1],
        _ => return count,
    };
    let parameters: Vec<&str> = library()[name.as_str()].parameters().map(|it| it.0).collect();
    for (side, (axis, scheme)) in summed.iter().zip(schemes).enumerate() {
        let Some(scheme) = scheme else { continue };
        let flag = argument(term, &parameters, ["transpose_a", "transpose_b"][side])
            .map_or("False", |flag| &text[flag.span.clone()]);
        let Some(factor) = argument(term, &parameters, parameters[side]) else { continue };
        let mut axis = format!("({} if {flag} else {axis})", -3 - axis);
        if let Syntax::Name(name) = &factor.syntax {
            axis = format!("-1 if {name}.ndim == 1 else {axis}");
        }
        count += usize::from(enclose(factor, &format!("quantize(x, '{scheme}', {axis})")));
    }
    // Scales that are the same all along k may be applied after the sum has been rounded.
    let is_late = |it: &Scheme| matches!(it.granularity, Granularity::Tensor | Granularity::Row);
    if schemes.iter().flatten().any(is_late) {
        enclose(term, "x * 1");
    }
    count
}

/// Makes a term the first argument of a call or an operator, if that is well formed.
fn enclose(term: &mut Term, call: &str) -> bool {
    let Ok(mut call) = Program::parse(call) else { return false };
    let mut call = call.statements.remove(0).value;
    place(&mut call, term);
    let inner = std::mem::replace(term, call);
    term.parts[0] = inner;
    true
}

/// The argument that a call gives for one of its parameters.
fn argument<'a>(call: &'a mut Term, parameters: &[&str], name: &str) -> Option<&'a mut Term> {
    call.parts.iter_mut().enumerate().find_map(|(at, part)| match &part.syntax {
        Syntax::Keyword(own) if own == name => part.parts.first_mut(),
        Syntax::Keyword(_) => None,
        _ => (parameters.get(at) == Some(&name)).then_some(part),
    })
}

/// Makes messages about a new term point at one that the user wrote.
fn place(term: &mut Term, at: &Term) {
    term.span = at.span.clone();
    term.parts.iter_mut().for_each(|part| place(part, at));
}
