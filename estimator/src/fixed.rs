use crate::{Amount, Estimate, Estimator, Sample, Unknown};

/// Lends what the operator said, whatever the host does.
#[derive(Clone, Copy, Debug)]
pub struct Fixed(pub Amount);

impl Estimator for Fixed {
    fn observe(&mut self, _: &Sample<'_>) -> Result<Estimate, Unknown> {
        Ok(Estimate {
            pool: self.0,
            predicted_peak: None,
            horizons: None,
        })
    }

    fn largest_pool(&self) -> Amount {
        self.0
    }
}
