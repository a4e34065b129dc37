//! `rotate-key`: asks the controller for a new slurm.key, and follows its work.

use std::time::Duration;

use anyhow::{Context, ensure};
use sna_controller::key_request::{KeyRequest, KeyStep};

use crate::args::{KubeArgs, RotateKeyArgs};
use crate::outcome;
use crate::output::{self, StatusLines};

const POLL: Duration = Duration::from_secs(1);

pub async fn run(kube: &KubeArgs, args: &RotateKeyArgs) -> anyhow::Result<()> {
    let (client, wanted) = (super::connect(kube).await?, args.cluster.controller.as_deref());
    let asked = match args.cancel {
        true => KeyRequest::cancel(&client, wanted).await?.map(|cluster| (cluster, true)),
        false => Some(KeyRequest::start(&client, wanted).await?),
    };
    let Some((cluster, is_new)) = asked else {
        output::line("No change of slurm.key is under way.");
        return Ok(());
    };
    outcome::changed(is_new);
    if args.no_wait {
        output::line("The controller will change slurm.key. To follow its work, run this command again.");
        return Ok(());
    }
    let follow = async {
        let mut lines = StatusLines::default();
        loop {
            match KeyRequest::get(&client, &cluster).await {
                Err(error) => lines.show("Kubernetes", &error.to_string()),
                Ok(request) => {
                    let request =
                        request.context("the request was deleted while this command was waiting")?;
                    if request.progress.step.is_over() {
                        return Ok(request.progress);
                    }
                    lines.show(&cluster, &request.progress.message);
                }
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let end = outcome::within(args.timeout, None, follow).await?;
    ensure!(
        args.cancel || end.step == KeyStep::Done,
        "someone cancelled the change, and slurm.key is as it was"
    );
    output::line(&end.message);
    Ok(())
}
