//! Writes a recipe's arithmetic as CUDA C++.
//!
//! An operation is an inline PTX instruction wherever the GPU has one, since no compiler option
//! changes those. Otherwise it is found in f64, to odd, and rounded by `narrow` in the prelude.

use indexmap::IndexSet;

use crate::backend::cuda::nvrtc::KernelSource;
use crate::error;
use crate::error::Result;
use crate::number::Format::{self, Bf16, F16, F32, F64, Tf32};
use crate::number::Rounding::{self, Down, NearestAway, NearestEven, TowardZero, Up};
use crate::number::arithmetic::Elementwise::{self, Add, Cast, Div, Fma, Mul, Sqrt, Sub};
use crate::number::arithmetic::Fpu;
use crate::recipe::{Stage, StageOperand};

/// An expression, and a format that holds its value.
#[derive(Clone)]
pub struct KernelValue {
    text: String,
    pub format: Format,
}

impl KernelValue {
    fn constant(x: f64, preferred: Format) -> Self {
        let format = [preferred, F32].into_iter().find(|format| format.holds(x)).unwrap_or(F64);
        Self { text: literal(x), format }
    }
}

fn literal(x: f64) -> String {
    if x.is_finite() {
        format!("{x:e}")
    } else {
        format!("__longlong_as_double({:#x}ull)", x.to_bits())
    }
}

/// The processor type that carries values of `format`.
pub fn carrier(format: Format) -> Format {
    format.accumulator()
}

fn c_type(format: Format) -> &'static str {
    if format == F64 { "double" } else { "float" }
}

/// PTX's rounding modifier.
fn modifier(direction: Rounding) -> &'static str {
    match direction {
        NearestEven => "rn",
        NearestAway => "rna",
        TowardZero => "rz",
        Up => "rp",
        Down => "rm",
    }
}

/// The size below which `unit` reads its operands as zero.
fn zero_below(unit: Fpu) -> Option<f64> {
    let is_limit = |format: &Format| unit.flushing_inputs(*format) == unit;
    Format::every().find(is_limit).map(Format::min_normal)
}

/// The definitions of one program.
pub struct Writer {
    capability: i32,
    /// Options for the compiler. With any, it is left to choose the f32 and f64 instructions.
    options: Vec<String>,
    definitions: IndexSet<String>,
    /// What carries the values of the kernel's buffers and variables.
    real: Format,
    in_software: bool,
}

impl Writer {
    /// A program for a GPU of this compute capability.
    pub fn new(capability: i32, options: Vec<String>) -> Self {
        Self { capability, options, definitions: IndexSet::new(), real: F32, in_software: false }
    }

    /// The compute capability that the program is for.
    pub fn capability(&self) -> i32 {
        self.capability
    }

    /// The format of the kernel's buffers: f64 if any input or function result needs it, else f32.
    pub fn real(&self) -> Format {
        self.real
    }

    /// Makes the buffers wide enough for `format`.
    pub fn carry(&mut self, format: Format) {
        self.real = self.real.wider(carrier(format));
    }

    /// Whether some rounding had no instruction.
    pub fn in_software(&self) -> bool {
        self.in_software
    }

    /// Adds a definition, unless it is already there.
    pub fn define(&mut self, text: impl Into<String>) {
        self.definitions.insert(text.into());
    }

    /// The whole program, ending in `kernels`.
    pub fn finish(&self, kernels: &[&str], is_specific: bool) -> KernelSource {
        let real = format!("typedef {} Real;", c_type(self.real));
        let definitions = self.definitions.iter().map(String::as_str);
        let parts = [include_str!("prelude.cu"), &real].into_iter().chain(definitions);
        let text = parts.chain(kernels.iter().copied()).collect::<Vec<_>>().join("\n");
        KernelSource { text, options: self.options.clone(), is_specific }
    }

    /// Defines a function of values in these formats, and gives the format of its result.
    pub fn function(
        &mut self,
        name: &str,
        formats: &[Format],
        body: impl FnOnce(&mut Self, Vec<KernelValue>) -> Result<KernelValue>,
    ) -> Result<Format> {
        let named = formats.iter().zip(["x", "y", "z"]);
        let values: Vec<_> =
            named.map(|(&format, name)| KernelValue { text: name.into(), format }).collect();
        let declare = |value: &KernelValue| format!("{} {}", c_type(value.format), value.text);
        let parameters = values.iter().map(declare).collect::<Vec<_>>().join(", ");
        let KernelValue { text, format } = body(self, values)?;
        self.define(format!(
            "FUNCTION {} {name}({parameters}) {{ return {text}; }}",
            c_type(format)
        ));
        Ok(format)
    }

    /// Defines a function that is one operation.
    pub fn operation(
        &mut self,
        name: &str,
        unit: Fpu,
        kind: Elementwise,
        formats: &[Format],
    ) -> Result<Format> {
        self.function(name, formats, |this, operands| this.apply(unit, kind, &operands))
    }

    /// Defines a function of a stage's value and other value.
    pub fn stage(&mut self, name: &str, stage: &Stage, formats: [Format; 2]) -> Result<Format> {
        let format = self.function(name, &formats, |this, mut values| {
            for step in &stage.0 {
                let operands = step.operands.map(|operand| match operand {
                    StageOperand::Value => values[0].clone(),
                    StageOperand::Other => values[1].clone(),
                    StageOperand::Constant(x) => KernelValue::constant(x, step.unit.format()),
                });
                values[usize::from(step.target == StageOperand::Other)] =
                    this.apply(step.unit, step.kind, &operands)?;
            }
            Ok(values.swap_remove(0))
        })?;
        formats.into_iter().chain([format]).for_each(|format| self.carry(format));
        Ok(format)
    }

    /// An operand as `unit` reads it.
    pub fn read(&mut self, unit: Fpu, operand: &KernelValue) -> KernelValue {
        let Some(limit) = zero_below(unit) else { return operand.clone() };
        self.in_software = true;
        KernelValue { text: format!("flush({}, {})", operand.text, literal(limit)), ..*operand }
    }

    /// What [`Fpu::apply`] gives.
    pub fn apply(
        &mut self,
        unit: Fpu,
        kind: Elementwise,
        operands: &[KernelValue],
    ) -> Result<KernelValue> {
        let (format, rounder) = (unit.format(), unit.rounder());
        if format.is_quantised() {
            crate::bail!("the cuda backend cannot round to {format}");
        }
        let operands = &operands[..kind.arity()];
        let fits = operands.iter().all(|operand| format.contains(operand.format));
        let is_ftz =
            format == F32 && rounder.flushes() && zero_below(unit) == Some(F32.min_normal());
        if is_ftz && fits && kind != Cast && rounder.direction() != NearestAway {
            return Ok(self.instruction(kind, rounder.direction(), ".ftz", F32, operands));
        }
        let operands: Vec<_> = operands.iter().map(|operand| self.read(unit, operand)).collect();
        let native = match kind {
            _ if rounder.flushes() => None,
            Cast if fits => Some(operands[0].clone()),
            Cast => self.conversion(format, rounder.direction(), &operands[0]),
            _ if fits => self.arithmetic(kind, format, rounder.direction(), &operands),
            _ => None,
        };
        native.map_or_else(|| self.in_steps(unit, kind, &operands), Ok)
    }

    fn arithmetic(
        &mut self,
        kind: Elementwise,
        format: Format,
        direction: Rounding,
        operands: &[KernelValue],
    ) -> Option<KernelValue> {
        let is_native = match (format, direction) {
            (F64 | F32, NearestEven) if !self.options.is_empty() => {
                return Some(self.plain(kind, format, operands));
            }
            (F64 | F32, _) => direction != NearestAway,
            (F16, NearestEven) => !matches!(kind, Div | Sqrt) && self.capability >= 53,
            (Bf16, NearestEven) => !matches!(kind, Div | Sqrt) && self.capability >= 90,
            _ => false,
        };
        is_native.then(|| self.instruction(kind, direction, "", format, operands))
    }

    fn conversion(
        &mut self,
        format: Format,
        direction: Rounding,
        operand: &KernelValue,
    ) -> Option<KernelValue> {
        let from = carrier(operand.format);
        let is_native = match (from, format, direction) {
            (F64, F32, _) => direction != NearestAway,
            (F32, F16, NearestEven | TowardZero) => true,
            (F32, Bf16, NearestEven | TowardZero) | (F32, Tf32, NearestAway) => {
                self.capability >= 80
            }
            _ => false,
        };
        let opcode = format!("cvt.{}.{format}.{from}", modifier(direction));
        let text = &operand.text;
        let text = if format == Tf32 { format!("quiet({text})") } else { text.clone() };
        is_native.then(|| self.assemble(&opcode, format, from, &[KernelValue { text, ..*operand }]))
    }

    fn instruction(
        &mut self,
        kind: Elementwise,
        direction: Rounding,
        flushing: &str,
        format: Format,
        operands: &[KernelValue],
    ) -> KernelValue {
        let opcode = format!("{}.{}{flushing}.{format}", kind.name(), modifier(direction));
        self.assemble(&opcode, format, format, operands)
    }

    /// One PTX instruction, from registers in the format `from` to one in the format `to`.
    fn assemble(
        &mut self,
        opcode: &str,
        to: Format,
        from: Format,
        operands: &[KernelValue],
    ) -> KernelValue {
        let register = |format| match format {
            F64 => ("double", 'd'),
            F32 => ("float", 'f'),
            Tf32 => ("unsigned", 'r'),
            _ => ("unsigned short", 'h'),
        };
        let through = |format, suffix, name: &str| match format {
            F64 | F32 => name.to_string(),
            _ => format!("{format}_{suffix}({name})"),
        };
        let each = |text: &dyn Fn(usize) -> String| {
            (1..=operands.len()).map(text).collect::<Vec<_>>().join(", ")
        };
        let (name, (result, constraint)) = (opcode.replace('.', "_"), register(to));
        self.define(format!(
            "FUNCTION {} {name}({}) {{\n    {result} result;\n    asm(\"{opcode} %0, {};\" : \
             \"={constraint}\"(result) : {});\n    return {};\n}}",
            c_type(to),
            each(&|at| format!("{} x{at}", c_type(from))),
            each(&|at| format!("%{at}")),
            each(&|at| format!(
                "\"{}\"({})",
                register(from).1,
                through(from, "bits", &format!("x{at}"))
            )),
            through(to, "value", "result"),
        ));
        KernelValue {
            text: format!("{name}({})", each(&|at| operands[at - 1].text.clone())),
            format: to,
        }
    }

    /// The operation in ordinary C++, for the compiler's options to act on.
    fn plain(&self, kind: Elementwise, format: Format, operands: &[KernelValue]) -> KernelValue {
        let x = |at: usize| format!("({}){}", c_type(format), operands[at].text);
        let suffix = if format == F32 { "f" } else { "" };
        let text = match kind {
            Add => format!("({} + {})", x(0), x(1)),
            Sub => format!("({} - {})", x(0), x(1)),
            Mul => format!("({} * {})", x(0), x(1)),
            Div => format!("({} / {})", x(0), x(1)),
            Sqrt => format!("sqrt{suffix}({})", x(0)),
            Fma => format!("fma{suffix}({}, {}, {})", x(0), x(1), x(2)),
            Cast => x(0),
        };
        KernelValue { text, format }
    }

    /// An operation that has no instruction.
    fn in_steps(
        &mut self,
        unit: Fpu,
        kind: Elementwise,
        operands: &[KernelValue],
    ) -> Result<KernelValue> {
        let (format, direction, flushes) =
            (unit.format(), unit.rounder().direction(), unit.rounder().flushes());
        if format == F64 {
            let (key, lack) = if flushes {
                ("subnormals", "flush f64")
            } else {
                ("rounding", "round f64 ties away")
            };
            return Err(error!("no NVIDIA GPU can {lack}").help("use the cpu backend").at(key));
        }
        self.in_software = true;
        let wide = match kind {
            Cast => operands[0].text.clone(),
            _ => {
                let sides = if direction == Down { [Down, Up] } else { [Up, Down] };
                let [preferred, other] =
                    sides.map(|side| self.instruction(kind, side, "", F64, operands).text);
                format!("to_odd({preferred}, {other})")
            }
        };
        // One more binade at full precision detects tininess after rounding.
        let (precision, min_exponent) =
            (format.precision(), format.min_exponent() - i32::from(flushes));
        let (largest, infinity) =
            (literal(format.max_finite()), literal(format.round(f64::INFINITY)));
        let text = format!(
            "narrow({wide}, {direction:?}, {precision}, {min_exponent}, {largest}, {infinity})"
        );
        let text =
            if flushes { format!("flush({text}, {})", literal(format.min_normal())) } else { text };
        Ok(KernelValue { text, format })
    }
}
