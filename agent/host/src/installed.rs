//! The version of the slurmd on disk, asked again only when that file changes.

use std::os::unix::fs::MetadataExt;

use sna_slurm::version::{self, Release};

use crate::programs;
use crate::settings::Settings;

#[derive(Clone, Default)]
pub struct InstalledSlurmd {
    file: Option<[i64; 3]>,
    /// Such as `26.05.5`, or why it is not known.
    version: Option<Result<String, String>>,
}

impl InstalledSlurmd {
    pub async fn refresh(&mut self, settings: &Settings) {
        let found = programs::slurmd(settings).ok().and_then(|path| path.metadata().ok());
        let file = found.map(|meta| [meta.ino().cast_signed(), meta.ctime(), meta.ctime_nsec()]);
        // A failure may be a library that is being replaced.
        if file == self.file && matches!(self.version, Some(Ok(_))) {
            return;
        }
        let said = programs::slurmd_version(settings).await.map_err(|error| format!("{error:#}"));
        let version = said.and_then(|said| {
            let word = said.split(' ').find(|word| Release::find(word).is_some());
            word.map(|word| sna_plan::one_line(word, 32))
                .ok_or_else(|| format!("`slurmd -V` names no version: {said}"))
        });
        (self.file, self.version) = (file, Some(version));
    }

    pub fn version(&self) -> &str {
        self.version.as_ref().and_then(|version| version.as_deref().ok()).unwrap_or_default()
    }

    /// Why this slurmd would not come back into the cluster.
    pub fn objection(&self, slurmctld: Option<&str>) -> Option<String> {
        match &self.version {
            None => Some("slurmd's version has not been read".to_owned()),
            Some(Err(cause)) => Some(cause.clone()),
            Some(Ok(found)) => version::check(Release::find(found)?, slurmctld.and_then(Release::find)).err(),
        }
    }
}
