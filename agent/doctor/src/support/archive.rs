//! A tar.gz with one folder, and a list of what it holds and lacks.

use flate2::Compression;
use flate2::write::GzEncoder;

pub struct SupportArchive {
    folder: String,
    tar: tar::Builder<GzEncoder<Vec<u8>>>,
    contents: String,
}

impl SupportArchive {
    pub fn new(node: &str) -> Self {
        let contents = format!(
            "Support bundle of {node}, made at {} by slurm-node-agent {}.\n\n",
            sna_api::format_time(sna_api::now()),
            env!("CARGO_PKG_VERSION")
        );
        let tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        Self { folder: format!("{node}-support"), tar, contents }
    }

    /// A part that could not be had is listed with the cause.
    pub fn add(&mut self, name: &str, what: &str, text: anyhow::Result<String>) -> std::io::Result<()> {
        match text {
            Ok(text) => {
                self.contents += &format!("{name}: {what}\n");
                self.append(name, &text)
            }
            Err(error) => {
                self.contents +=
                    &format!("{name} is missing: {}\n", sna_plan::one_line(&format!("{error:#}"), 200));
                Ok(())
            }
        }
    }

    fn append(&mut self, name: &str, text: &str) -> std::io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(sna_api::now());
        self.tar.append_data(&mut header, format!("{}/{name}", self.folder), text.as_bytes())
    }

    pub fn finish(mut self) -> std::io::Result<Vec<u8>> {
        let contents = std::mem::take(&mut self.contents);
        self.append("README.txt", &contents)?;
        self.tar.into_inner()?.finish()
    }
}
