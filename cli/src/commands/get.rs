//! `get`: the traces of a request that exists, or once did.

use std::path::PathBuf;
use std::process::ExitCode;

use super::delivery::{Delivery, deliver};
use crate::client::cluster::{ClusterFlags, call};
use crate::client::large_request::Wanted;
use crate::output::Output;
use crate::target::{self, Ranks};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 when every trace arrived. Run it again to resume.")]
pub struct Get {
    /// The name of the request. It may have been deleted, as long as its traces are still stored.
    #[arg(value_parser = target::request_name)]
    name: String,

    /// Only these ranks, such as `0,4-7` [default: all; past 2048 processes, the suspects and a peer for each].
    #[arg(long, value_parser = target::ranks)]
    ranks: Option<Ranks>,

    /// Every trace, also of a request of more than 2048 processes.
    #[arg(long, conflicts_with = "ranks")]
    all: bool,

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
        let unnamed = if self.all { Wanted::All } else { Wanted::Usual };
        let wanted = self.ranks.map_or(unnamed, |Ranks(ranks)| Wanted::Ranks(ranks.into_iter().collect()));
        let delivery = Delivery { folder, wanted, output: self.output };
        deliver(&cluster, &self.name, request, &delivery).await
    }
}
