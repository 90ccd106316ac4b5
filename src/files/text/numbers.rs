//! Gathers printed numbers into a tensor, with the interval that each stands for.

use crate::error;
use crate::error::Result;
use crate::files::{excerpt, room};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};

use super::batch::CellBatch;
use super::decimal;
use super::scan::{self, EXACTLY, Number, NumberStyle, form};

/// From here on, f64 cannot hold every integer.
const INTEGER_LIMIT: f64 = (1u64 << 53) as f64;

#[derive(Default)]
pub struct Numbers {
    values: Vec<f64>,
    places: Vec<i16>,
    digits: Vec<u8>,
    /// Every [`form`] that occurred.
    forms: u8,
    /// The integers that f64 cannot hold, with their positions.
    wide: Vec<(usize, i128)>,
}

impl Numbers {
    /// With room for about as many as this much text holds.
    pub fn for_text(bytes: usize) -> Result<Self> {
        let mut numbers = Self::default();
        numbers.reserve(bytes / 8).map(|()| numbers)
    }

    /// Makes room for `more`.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        const BYTES: usize = size_of::<f64>() + size_of::<i16>() + size_of::<u8>();
        room::reserve(&mut self.values, more, BYTES)?;
        room::reserve(&mut self.places, more, BYTES)?;
        room::reserve(&mut self.digits, more, BYTES)
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Takes the first `count` numbers of a batch.
    pub fn extend(&mut self, batch: &CellBatch, count: usize) -> Result<()> {
        self.reserve(count)?;
        self.values.extend(&batch.values[..count]);
        self.places.extend(&batch.places[..count]);
        self.digits.extend(&batch.digits[..count]);
        self.forms = batch.forms[..count].iter().fold(self.forms, |all, form| all | form);
        Ok(())
    }

    /// Reads a number in any form, which is to be at position `at` in the next batch.
    pub fn field(&mut self, at: usize, field: &str, style: NumberStyle) -> Result<Number> {
        let plain = decimal::whole(field, style.mark).filter(|&number| !is_wide(number));
        if let Some(number) = plain.or_else(|| scan::word(field)) {
            return Ok(number);
        }
        let text = scan::plain(field, style.mark);
        let number = scan::field(&text, style)?;
        if is_wide(number) {
            let is = |form: String| form == text.trim_start_matches(['+', '-', '0']);
            match text.parse::<i128>() {
                Ok(integer) if integer.unsigned_abs() >> 64 == 0 => {
                    self.wide.extend(
                        (integer != number.value as i128).then_some((self.len() + at, integer)),
                    );
                }
                // No integer type is this wide, but a float may be printed so: in full, or padded
                // with zeros.
                _ if is(format!("{:.0}", number.value.abs()))
                    || is(number.value.abs().to_string()) => {}
                _ => return Err(too_wide(&text)),
            }
        }
        Ok(number)
    }

    /// Takes the numbers that follow these, and leaves `later` empty.
    pub fn append(&mut self, later: &mut Self) -> Result<()> {
        self.reserve(later.len())?;
        let before = self.len();
        self.wide.extend(later.wide.drain(..).map(|(index, integer)| (before + index, integer)));
        self.values.append(&mut later.values);
        self.places.append(&mut later.places);
        self.digits.append(&mut later.digits);
        self.forms |= later.forms;
        Ok(())
    }

    /// The values as f64, and their printed places.
    pub fn into_floats(mut self) -> Result<(Vec<f64>, Vec<i16>)> {
        if let Some((_, integer)) = self.wide.first() {
            return Err(error!("the integer {integer} would change as an f64")
                .help("end it with `.0` if it is a float"));
        }
        self.restore_dropped_zeros();
        Ok((self.values, self.places))
    }

    pub fn has_bit_patterns(&self) -> bool {
        self.forms & form::BIT_PATTERN != 0
    }

    pub fn all_integers(&self) -> bool {
        self.forms & !form::INTEGER == 0
    }

    /// The tensor: f64 with printed places, unless the text settles more. `named` is the type that
    /// it names, and `style` gives the format of its bit patterns.
    pub fn into_tensor(
        mut self,
        shape: &[usize],
        named: Option<Dtype>,
        style: NumberStyle,
    ) -> Result<Tensor> {
        if self.forms == form::BOOLEAN {
            return Ok(Tensor::from_values(shape, Dtype::Bool, &self.values));
        }
        if let Some(format) = style.patterns.filter(|_| self.forms == form::BIT_PATTERN) {
            return Ok(Tensor::from_values(shape, format, &self.values));
        }
        let integer = named.filter(|dtype| dtype.format().is_none());
        if let Some(tensor) = self.integers(shape, integer)? {
            return Ok(tensor);
        }
        self.restore_dropped_zeros();
        Ok(match named.and_then(Dtype::format).and_then(|format| self.recovered(shape, format)) {
            Some(tensor) => tensor,
            None => Tensor::from_stored(shape, Format::F64, self.values).printed(self.places),
        })
    }

    /// Integers, where the text names their type or f64 would change one.
    fn integers(&self, shape: &[usize], named: Option<Dtype>) -> Result<Option<Tensor>> {
        if self.all_integers() && (named.is_some() || !self.wide.is_empty()) {
            let mut exact: Vec<i128> = self.values.iter().map(|&value| value as i128).collect();
            self.wide.iter().for_each(|&(index, integer)| exact[index] = integer);
            let stored = |x: i128, dtype: Dtype| x as u64 & (u64::MAX >> (64 - dtype.bits()));
            let holds =
                |dtype: &Dtype| exact.iter().all(|&x| dtype.integer(stored(x, *dtype)) == x);
            if let Some(dtype) =
                named.into_iter().chain([Dtype::Int(8), Dtype::Uint(8)]).find(holds)
            {
                let bytes = exact
                    .iter()
                    .flat_map(|&x| stored(x, dtype).to_le_bytes().into_iter().take(dtype.bytes()));
                return Ok(Some(Tensor::from_stored(shape, dtype, bytes.collect())));
            }
        }
        self.wide.first().map_or(Ok(None), |(_, integer)| Err(too_wide(&integer.to_string())))
    }

    /// `%g` prints 0.500000 as 0.5, and NumPy drops such zeros too. The writer kept either a number
    /// of decimals or a number of digits, at least as many as the file shows anywhere; each number
    /// takes the coarser of the two.
    fn restore_dropped_zeros(&mut self) {
        /// What NumPy prints by default.
        const DECIMALS: i16 = 8;
        let decimals = self.forms & (form::BARE_POINT | form::PADDED | form::DECIMAL);
        if decimals == 0 {
            return self.places.fill(EXACTLY);
        }
        // The mark of exactness wraps round to the largest value.
        let finest = self
            .places
            .iter()
            .map(|place| place.wrapping_sub(1))
            .min()
            .map_or(0, |place| place.wrapping_add(1));
        let most = self.digits.iter().copied().max().unwrap_or(0);
        for (place, &digits) in self.places.iter_mut().zip(&self.digits) {
            let by_digits =
                if digits == 0 { EXACTLY } else { place.saturating_sub((most - digits).into()) };
            *place = match decimals {
                _ if *place == EXACTLY => EXACTLY,
                form::BARE_POINT => *place - DECIMALS,
                _ if decimals & form::PADDED != 0 && *place != 0 => *place,
                _ => by_digits.max(finest),
            };
        }
    }

    /// The values of `format` that were printed, if each interval holds exactly one.
    fn recovered(&self, shape: &[usize], format: Format) -> Option<Tensor> {
        let only = |(&printed, &place): (&f64, &i16)| {
            let value = format.round(printed);
            if place == EXACTLY {
                return format.holds(printed).then_some(value);
            }
            // A hair over half a unit, so that a tie in printing still counts as inside.
            let (half, gap) =
                (0.500_000_1 * 10f64.powi(place.into()), format.ulp(value.abs().next_down()));
            let distance = (value - printed).abs();
            (distance <= half && gap - distance > half).then_some(value)
        };
        let values: Option<Vec<f64>> = self.values.iter().zip(&self.places).map(only).collect();
        Some(Tensor::from_values(shape, format, &values.filter(|_| format != Format::F64)?))
    }
}

/// Whether it is an integer that f64 may have changed.
fn is_wide(number: Number) -> bool {
    number.form == form::INTEGER && number.value.abs() >= INTEGER_LIMIT
}

fn too_wide(text: &str) -> crate::error::Error {
    error!(
        "the integer {} would change as an f64, and no integer type holds all the numbers",
        excerpt(text)
    )
    .help("end it with `.0` if it is a float")
}
