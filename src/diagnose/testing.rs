//! Puts a hypothesis to the test that suits the operation.

use crate::error::Result;
use crate::tensor::Tensor;

use super::fit::{Extent, Fit};
use super::hypothesis::{Hypothesis, InputReading};
use super::subject::Subject;
use super::{product, single};

impl Subject<'_> {
    /// Tests a hypothesis on the main output. Elements equal to those of `replayed` need no test.
    pub(super) fn fit(
        &self,
        hypothesis: Hypothesis,
        replayed: Option<&Tensor>,
        extent: Extent,
    ) -> Result<Fit> {
        let Some(given) = self.product() else { return single::fit(self, hypothesis) };
        let (product, reference) = match hypothesis.reading {
            InputReading::AsGiven => (given.clone(), self.main().reference.clone()),
            reading => {
                let product = reading.of_product(given);
                let estimate = product::estimate(&product, hypothesis)?;
                let reference =
                    estimate.map_or_else(|| crate::exact::product(&product, self.output()), Ok)?;
                (product, reference)
            }
        };
        product::fit(
            &product::JudgedProduct::new(&product, &self.main().result, &reference),
            hypothesis,
            replayed,
            extent,
        )
    }

    /// Whether a hypothesis explains every element. The surest outliers of another go first, each
    /// on its own, since one of them refutes most hypotheses at no cost.
    pub(super) fn admits(&self, hypothesis: Hypothesis, other: &Fit) -> Result<bool> {
        for &index in other.surest().iter().take(2) {
            let refutes = match self.product() {
                Some(product) => product::refutes(self, product, hypothesis, index)?,
                None => single::refutes(self, hypothesis, index)?,
            };
            if refutes {
                return Ok(false);
            }
        }
        Ok(self.fit(hypothesis, None, Extent::FirstOutlier)?.holds())
    }
}
