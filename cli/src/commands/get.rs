//! `get`: the traces of a request that exists, or once did.

use std::path::PathBuf;
use std::process::ExitCode;

use super::delivery::{Delivery, deliver};
use crate::client::cluster::{ClusterFlags, call};
use crate::output::Output;
use crate::target::{self, Ranks};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 when every trace arrived. Run it again to resume.")]
pub struct Get {
    /// The request. Its traces can outlive it.
    #[arg(value_parser = target::request_name)]
    name: String,

    /// Only these ranks, such as `0,4-7`.
    #[arg(long, value_parser = target::ranks)]
    ranks: Option<Ranks>,

    /// Where to put the traces [default: a folder with the request's name].
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,

    #[command(flatten)]
    output: Output,
}

impl Get {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
        let cluster = flags.connect().await?;
        let request = call(cluster.api().get_opt(&self.name)).await?;
        let folder = Some(self.output_dir.unwrap_or_else(|| self.name.clone().into()));
        let delivery = Delivery { folder, ranks: self.ranks.unwrap_or_default().0, output: self.output };
        deliver(&cluster, &self.name, request, &delivery).await
    }
}
