//! Batch jobs that run until the test lets them end.

use crate::host::Host;
use crate::lab::Lab;
use crate::wait::wait_for;

/// The job and the test signal each other through files in the folder that all hosts share.
const SCRIPT: &str = "touch /lab/tmp/job-$SLURM_JOB_ID.started; \
                      until [ -e /lab/tmp/job-$SLURM_JOB_ID.released ]; do sleep 0.1; done";

/// A one-CPU batch job with a time limit of an hour.
#[derive(Debug)]
pub struct Job {
    id: u32,
    ctl: Host,
}

impl Lab {
    /// Submits a job for `node`, and returns once its script runs there.
    #[track_caller]
    pub fn start_job(&self, node: &str) -> Job {
        let job = self.submit_job(node);
        job.wait_until_running();
        job
    }

    /// Submits a job for `node`, which may leave it pending.
    #[track_caller]
    pub fn submit_job(&self, node: &str) -> Job {
        let record = self.wait_for_node(node, "to be in a partition", |node| !node.partitions.is_empty());
        self.submit_job_with(&format!("-w {node} -p {}", record.partitions[0]))
    }

    /// Submits a job with these options of `sbatch`.
    #[track_caller]
    pub fn submit_job_with(&self, options: &str) -> Job {
        let ctl = self.ctl();
        // Without --mem, a job takes all of the node's memory.
        let id = ctl.sh(format!(
            "sbatch --parsable {options} --mem 1 --time 60 -D /tmp -o /dev/null --wrap '{SCRIPT}'"
        ));
        Job { id: id.parse().expect("sbatch prints a job id"), ctl }
    }
}

impl Job {
    pub fn id(&self) -> u32 {
        self.id
    }

    /// `PENDING`, `RUNNING`, `COMPLETING`, `COMPLETED`, and so on.
    #[track_caller]
    pub fn state(&self) -> String {
        field(&self.show(), "JobState").to_owned()
    }

    /// How often the job was requeued.
    #[track_caller]
    pub fn restarts(&self) -> u32 {
        field(&self.show(), "Restarts").parse().expect("Restarts is a number")
    }

    #[track_caller]
    pub fn wait_until_running(&self) {
        let script = format!("scontrol --oneliner show job {0}; test -e /lab/tmp/job-{0}.started", self.id);
        wait_for(&format!("job {} to run", self.id), || {
            let output = self.ctl.try_sh(&script);
            if output.success() && field(&output.stdout, "JobState") == "RUNNING" {
                Ok(())
            } else {
                Err(output.to_string())
            }
        });
    }

    /// Lets the job end, without waiting for it.
    #[track_caller]
    pub fn release(&self) {
        self.ctl.sh(format!("touch /lab/tmp/job-{}.released", self.id));
    }

    /// Lets the job end, and checks that it completes with status 0 and was never requeued.
    #[track_caller]
    pub fn finish(&self) {
        self.release();
        let record = wait_for(&format!("job {} to end", self.id), || {
            let record = self.show();
            let going = matches!(field(&record, "JobState"), "PENDING" | "RUNNING" | "COMPLETING");
            if going && field(&record, "Restarts") == "0" { Err(record) } else { Ok(record) }
        });
        let outcome = ["JobState", "ExitCode", "Restarts"].map(|key| field(&record, key));
        assert_eq!(outcome, ["COMPLETED", "0:0", "0"], "job {} was harmed: {record}", self.id);
    }

    #[track_caller]
    fn show(&self) -> String {
        self.ctl.sh(format!("scontrol --oneliner show job {}", self.id))
    }
}

fn field<'a>(record: &'a str, key: &str) -> &'a str {
    record
        .split_whitespace()
        .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        .unwrap_or_else(|| panic!("no {key} in: {record}"))
}
