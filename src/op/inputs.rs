//! An operation's inputs, by name.

use std::ops::Index;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{CHUNK, Tensor};

/// How formats apply to an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Rounded to the declared format.
    Operand,
    /// Rounded to the output's format.
    Addend,
    /// A mask or indices: left alone.
    Selector,
    /// A name in an expression: an operand if it is floating point, and otherwise left alone.
    Variable,
    /// A factor that may be quantised: left alone if it holds integers or floats of one byte.
    Code,
}

impl Role {
    /// Whether a tensor in this role is rounded to the declared format.
    pub fn rounds(self, tensor: &Tensor) -> bool {
        match self {
            Self::Operand => true,
            Self::Variable => tensor.format().is_some(),
            Self::Code => tensor.format().is_some_and(|format| format.bytes() > 1),
            Self::Addend | Self::Selector => false,
        }
    }
}

/// An input that an operation takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Input {
    /// Its name in scenarios.
    pub name: &'static str,
    /// How formats apply to it.
    pub role: Role,
    /// Whether it may be left out.
    pub optional: bool,
}

impl Input {
    /// A required operand.
    pub const fn operand(name: &'static str) -> Self {
        Self::new(name, Role::Operand)
    }

    /// A required input.
    pub const fn new(name: &'static str, role: Role) -> Self {
        Self { name, role, optional: false }
    }

    /// The same input, which may be left out.
    pub const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }
}

/// The tensors given to an operation, in its own order. Indexing by a missing name panics.
#[derive(Debug, Clone, Default)]
pub struct Inputs(pub Vec<(Input, Tensor)>);

impl Inputs {
    /// The input with this name, if it was given.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|(input, _)| input.name == name).map(|(_, tensor)| tensor)
    }

    /// Every input.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.0.iter().map(|(_, tensor)| tensor)
    }

    /// The inputs that hold numbers to compute with: all but masks and indices.
    pub fn numbers(&self) -> impl Iterator<Item = &Tensor> {
        self.0.iter().filter(|(input, _)| input.role != Role::Selector).map(|(_, tensor)| tensor)
    }

    /// Each input replaced by `change` of it.
    pub fn map(&self, change: impl Fn(&Input, &Tensor) -> Tensor) -> Self {
        Self(self.0.iter().map(|(input, tensor)| (*input, change(input, tensor))).collect())
    }

    /// Each operand replaced by `change` of it.
    pub fn map_operands(&self, change: impl Fn(&Tensor) -> Tensor) -> Self {
        self.map(
            |input, tensor| if input.role.rounds(tensor) { change(tensor) } else { tensor.clone() },
        )
    }

    /// The narrowest format that holds every floating-point input; f64 if there is none. Codes have
    /// no say, and where there is nothing else they are computed on in f32.
    pub fn widest_format(&self) -> Format {
        let is_code =
            |(input, x): &(Input, Tensor)| input.role == Role::Code && !input.role.rounds(x);
        let numbers = self.0.iter().filter(|it| it.0.role != Role::Selector && !is_code(it));
        let widest = numbers.filter_map(|(_, tensor)| tensor.format()).reduce(Format::wider);
        widest.unwrap_or(if self.0.iter().any(is_code) { Format::F32 } else { Format::F64 })
    }

    /// Fails if an operand holds an integer that f64 would round.
    pub fn check_integers(&self) -> Result<()> {
        let is_long = |(input, tensor): &&(Input, Tensor)| {
            input.role != Role::Selector
                && tensor.format().is_none()
                && tensor.dtype().bytes() == 8
                && tensor.sparse().is_none()
        };
        for (input, tensor) in self.0.iter().filter(is_long) {
            let chunk = |start: usize| {
                let mut bits = vec![0; CHUNK.min(tensor.len() - start)];
                tensor.read_bits(start, &mut bits);
                bits
            };
            if let Some(rounded) = (0..tensor.len())
                .step_by(CHUNK)
                .flat_map(chunk)
                .map(|bits| tensor.dtype().integer(bits))
                .find(|&whole| whole as f64 as i128 != whole)
            {
                let error = crate::error!(
                    "{} holds the integer {rounded}, which no floating-point format here can",
                    input.name
                );
                return Err(error.help("convert it to f64 first, as the computation would"));
            }
        }
        Ok(())
    }

    /// The inputs as a computation in these formats receives them. Without `dtype`, operands keep
    /// their own formats, and integers take the widest of those.
    pub fn in_formats(&self, dtype: Option<Format>, output: Format) -> Self {
        self.map(|input, tensor| match input.role {
            Role::Variable | Role::Code if !input.role.rounds(tensor) => tensor.clone(),
            Role::Operand | Role::Variable | Role::Code => {
                tensor.read_as(dtype.or(tensor.format()).unwrap_or_else(|| self.widest_format()))
            }
            Role::Addend => tensor.read_as(output),
            Role::Selector => tensor.clone(),
        })
    }
}

impl Index<&str> for Inputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).expect("required inputs were checked")
    }
}
