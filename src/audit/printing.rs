//! A result as text: under a variant's `print`, and element by element in the report.

use rayon::prelude::*;

use crate::diagnose::{self, Diagnosis, Measured};
use crate::measure::{self, Diff};
use crate::number::Format;
use crate::number::print::{self, Printf};
use crate::report::Element;
use crate::tensor::Tensor;

/// Replaces a result by its printed form, and adds what that lost to its diagnosis.
pub fn through_text(values: &mut Measured, print: &Printf, mut diagnosis: Diagnosis) -> Diagnosis {
    let text = printed(&values.result, print);
    if measure::diff(&text, &values.result).differing > 0 {
        diagnosis = diagnose::after_printing(diagnosis, &format!(" with {print}"));
        let (shown, computed) = (text.to_f64(), values.result.to_f64());
        let pairs = shown.iter().zip(computed.iter());
        if let hidden @ 1.. = pairs.filter(|(shown, x)| **shown == 0.0 && **x != 0.0).count() {
            diagnosis.notes.push(format!("{hidden} of its values print as zero and are not."));
        }
    }
    // A subnormal that prints as zero was not flushed.
    let error = Diff { flushed: values.error.flushed, ..measure::error(&text, &values.reference) };
    (values.error, values.result) = (error, text);
    diagnosis
}

/// The values as they read after passing through a C format.
fn printed(tensor: &Tensor, print: &Printf) -> Tensor {
    let (values, places): (Vec<f64>, _) =
        tensor.to_f64().par_iter().map(|&x| print.read_back(x)).unzip();
    Tensor::from_stored(tensor.shape(), Format::F64, values)
        .printed(places)
        .with_complex(tensor.is_complex())
}

/// Every element, as the report writes it.
pub fn elements(tensor: &Tensor, print: Option<&Printf>) -> Vec<Element> {
    if tensor.is_complex() {
        let [real, imaginary] = tensor.parts().map(|part| elements(&part, print));
        let joined = |(a, b): (Element, Element)| Element {
            text: print::complex([a.text, b.text]),
            bits: None,
        };
        return real.into_iter().zip(imaginary).map(joined).collect();
    }
    let element = |index| match (tensor.format(), print) {
        (None, _) => {
            Element { text: tensor.dtype().integer(tensor.bits(index)).to_string(), bits: None }
        }
        (Some(_), Some(print)) => Element { text: print.print(tensor.get(index)), bits: None },
        (Some(format), None) => Element {
            text: print::shortest(tensor.get(index), format),
            bits: Some(print::bits(tensor.bits(index), format.bytes())),
        },
    };
    (0..tensor.len()).map(element).collect()
}
