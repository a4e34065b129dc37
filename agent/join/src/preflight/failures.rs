//! The checks before a join that have failed, which are reported together.

#[derive(Default)]
pub struct Failures(Vec<anyhow::Error>);

impl Failures {
    pub fn add(&mut self, failure: impl std::fmt::Display) {
        self.0.push(anyhow::anyhow!("{failure:#}"));
    }

    /// Returns the value of a check that has passed.
    pub fn note<T>(&mut self, outcome: anyhow::Result<T>) -> Option<T> {
        outcome.map_err(|failure| self.0.push(failure)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A single failure keeps its type, which says whether another try may help.
    pub fn into_error(self) -> anyhow::Error {
        let all = match <[_; 1]>::try_from(self.0) {
            Ok([only]) => return only,
            Err(all) => all,
        };
        let numbered = |(failure, number)| format!("({number}) {failure:#}").trim_end_matches('.').to_owned();
        let text = all.iter().zip(1..).map(numbered).collect::<Vec<_>>().join(". ");
        anyhow::anyhow!("{} checks have failed. {text}", all.len())
    }
}
