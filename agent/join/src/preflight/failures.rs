//! The checks before a join that have failed, which are reported together.

#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    pub fn add(&mut self, failure: impl std::fmt::Display) {
        self.0.push(format!("{failure:#}").trim_end_matches('.').to_owned());
    }

    /// Returns the value of a check that has passed.
    pub fn note<T>(&mut self, outcome: Result<T, impl std::fmt::Display>) -> Option<T> {
        outcome.map_err(|failure| self.add(failure)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_error(self) -> anyhow::Error {
        if let [only] = &self.0[..] {
            return anyhow::anyhow!("{only}");
        }
        let numbered = self.0.iter().zip(1..).map(|(failure, number)| format!("({number}) {failure}"));
        anyhow::anyhow!("{} checks have failed. {}", self.0.len(), numbered.collect::<Vec<_>>().join(". "))
    }
}
