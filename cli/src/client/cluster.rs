//! The user's cluster and namespace, chosen as kubectl chooses them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::kubeconfig;
use super::login::{self, Choice};
use super::refusal::{Refusal, RefusalKind};

/// How long to wait for the API server. kube's client has no timeout of its own.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The namespace, in place of the context's.
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,

    /// The kubeconfig context.
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file, in place of $KUBECONFIG and ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig cluster, in place of the context's.
    #[arg(long, global = true)]
    cluster: Option<String>,

    /// The kubeconfig user, in place of the context's.
    #[arg(long, global = true)]
    user: Option<String>,

    /// Act as this user.
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,

    /// With --as, act as a member of this group. Repeat it for several groups.
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,

    /// With --as, act with this user id.
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,

    /// The namespace that gputrace is installed in. You need this only if it is not `gputrace` and you may not read
    /// `GpuNode`s.
    #[arg(long, global = true, env = "GPUTRACE_NAMESPACE", value_name = "NAMESPACE")]
    gputrace_namespace: Option<String>,
}

/// A client of the API server, and the namespace to work in.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// gputrace's own namespace, if the user named it.
    pub installed_in: Option<String>,
    /// The flags that reach this cluster again, for hints.
    pub hint_flags: String,
}

impl ClusterFlags {
    /// Reads the kubeconfig, logs in, and makes a client.
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let config = self.load()?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let hints = self.kubectl_flags().into_iter().map(|word| format!(" {}", crate::output::quoted(&word)));
        Ok(Cluster {
            namespace: crate::target::name(&namespace).map_err(|error| anyhow!("the namespace: {error}"))?,
            client: login::client(config, self.clone()).await?,
            installed_in: self.gputrace_namespace.clone(),
            hint_flags: hints.collect::<Vec<_>>().concat(),
        })
    }
}

impl Choice for ClusterFlags {
    fn load(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        let mut config = kubeconfig::load(self.kubeconfig.as_deref(), &options)
            .context("no cluster to talk to: check --kubeconfig, $KUBECONFIG and --context")?;
        let user = &mut config.auth_info;
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        anyhow::ensure!(
            user.impersonate.is_some() || (self.as_group.is_empty() && self.as_uid.is_none()),
            "--as-group and --as-uid need a user: add --as"
        );
        // It would go on for minutes when the operator is down.
        config.default_retry = false;
        Ok(config)
    }

    fn kubectl_flags(&self) -> Vec<String> {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        let given = [
            ("--kubeconfig", kubeconfig.as_slice()),
            ("--context", self.context.as_slice()),
            ("--cluster", self.cluster.as_slice()),
            ("--user", self.user.as_slice()),
            ("--as", self.as_user.as_slice()),
            ("--as-group", &self.as_group),
            ("--as-uid", self.as_uid.as_slice()),
            ("-n", self.namespace.as_slice()),
        ];
        let words =
            given.into_iter().flat_map(|(flag, values)| values.iter().flat_map(move |value| [flag, value]));
        words.map(str::to_owned).collect()
    }
}

impl Cluster {
    /// The objects of a kind in the namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// Waits for the API server, and says what to do about its usual refusals.
pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let result =
        tokio::time::timeout(CALL_TIMEOUT, call).await.context("the API server did not answer in time")?;
    result.map_err(|error| match error {
        // An object or a namespace that is not there is named in the details, and a kind is not.
        kube::Error::Api(status)
            if status.code == 404 && status.details.as_ref().is_none_or(|d| d.name.is_empty()) =>
        {
            let message = "gputrace is not installed in this cluster, or is older than this plugin. Ask an \
                           administrator to install its chart.";
            Refusal::new(404, message).of_kind(RefusalKind::NotInstalled).into()
        }
        kube::Error::Api(status) if status.code == 403 => {
            let remedy = "The role `view` sees a namespace's status, and `edit` traces and downloads there.";
            Refusal::new(403, format!("{}. {remedy}", status.message)).into()
        }
        kube::Error::Api(status) if status.code == 401 => {
            Refusal::new(401, "The API server does not accept your credentials. Log in again.").into()
        }
        kube::Error::Api(status) => Refusal::new(status.code, in_plain_words(&status)).into(),
        error => anyhow::Error::from(error).context("cannot reach the API server"),
    })
}

/// Of a spec that breaks a rule, gives only the fields and the rules' own messages. The API server puts the
/// value's type before each, as in `Invalid value: "string": `.
fn in_plain_words(status: &kube::core::Status) -> String {
    let causes = status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .filter(|cause| cause.field.starts_with("spec"));
    let plain = causes.map(|cause| {
        let rule = cause.message.strip_prefix("Invalid value: ").and_then(|rest| rest.split_once(": "));
        format!("{}: {}", cause.field, rule.map_or(cause.message.as_str(), |(_, rule)| rule))
    });
    Some(plain.collect::<Vec<_>>().join("; "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| status.message.clone())
}

/// Lists objects, newest first and without their managed fields.
pub async fn newest_first<K>(api: &Api<K>, label_selector: Option<String>) -> anyhow::Result<Vec<K>>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    let mut items = call(api.list(&ListParams { label_selector, ..ListParams::default() })).await?.items;
    for item in &mut items {
        item.meta_mut().managed_fields = None;
    }
    items.sort_by_key(|item| std::cmp::Reverse(item.creation_timestamp()));
    Ok(items)
}
