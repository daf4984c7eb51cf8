//! The server and user that kubectl would choose from the same files.
//!
//! kube's own loader fails on a missing file in `$KUBECONFIG`, and on a `NO_PROXY` that kubectl accepts.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Config;
use kube::config::{Cluster, KubeConfigOptions, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy;

/// Reads `file`, or else the files of `$KUBECONFIG` or `~/.kube/config`. With none, it gives a pod's own cluster.
pub fn load(file: Option<&Path>, options: &KubeConfigOptions) -> anyhow::Result<Config> {
    let files = file.map_or_else(usual_files, |file| vec![file.to_owned()]);
    let merged =
        files.iter().try_fold(Kubeconfig::default(), |all, file| all.merge(Kubeconfig::read_from(file)?))?;
    if merged.clusters.is_empty() && file.is_none() && options.context.is_none() {
        return Config::incluster().ok().context("no kubeconfig names a cluster, and this is not a pod");
    }
    choose(merged, options)
}

fn usual_files() -> Vec<PathBuf> {
    let mut files: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    files.retain(|file| file.exists());
    files
}

fn choose(all: Kubeconfig, options: &KubeConfigOptions) -> anyhow::Result<Config> {
    let context = match options.context.clone().or(all.current_context).filter(|name| !name.is_empty()) {
        Some(name) => (all.contexts.into_iter().find(|context| context.name == name))
            .and_then(|named| named.context)
            .with_context(|| format!("the kubeconfig has no context {name:?}"))?,
        None if options.cluster.is_some() => kube::config::Context::default(),
        None => anyhow::bail!("the kubeconfig has no current context"),
    };
    let name = options.cluster.as_ref().unwrap_or(&context.cluster);
    let cluster = (all.clusters.into_iter().find(|cluster| cluster.name == *name))
        .and_then(|named| named.cluster)
        .with_context(|| format!("the kubeconfig has no cluster {name:?}"))?;

    let mut config = server_config(&cluster).with_context(|| format!("in the cluster {name:?}"))?;
    if let Some(namespace) = context.namespace.filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    let name = options.user.as_ref().or(context.user.as_ref());
    let user = all.auth_infos.into_iter().find(|user| Some(&user.name) == name);
    // A context's user may be absent, as for a server that needs no credentials.
    if let (None, Some(name)) = (&user, &options.user) {
        anyhow::bail!("the kubeconfig has no user {name:?}");
    }
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some((&cluster).try_into()?);
    }
    Ok(config)
}

fn server_config(cluster: &Cluster) -> anyhow::Result<Config> {
    let server = cluster.server.as_deref().context("it names no server")?;
    let mut config = Config::new(server.parse().context("its server is no URL")?);
    let authority = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) if !data.is_empty() => {
            let unwrapped: String = data.split_whitespace().collect();
            Some(BASE64_STANDARD.decode(unwrapped).context("its certificate-authority-data is not base64")?)
        }
        (_, Some(file)) => Some(std::fs::read(file).with_context(|| format!("cannot read {file}"))?),
        _ => None,
    };
    if let Some(pem) = authority {
        let roots = CertificateDer::pem_slice_iter(&pem).map(|root| root.map(|root| root.to_vec()));
        config.root_cert =
            Some(roots.collect::<Result<_, _>>().context("its certificate authority is not PEM")?);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.proxy_url = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(url.parse().context("its proxy-url is no URL")?),
        None => proxy::from_variables(&config.cluster_url, |name| env::var(name).ok())?,
    };
    Ok(config)
}
