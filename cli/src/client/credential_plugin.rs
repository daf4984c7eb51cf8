//! A kubeconfig's `exec` plugin. kube would run it three times for one client, and never renew a certificate.

use std::io::IsTerminal;
use std::process::Stdio;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Runs the plugin, and puts its token or certificate into `user`. Gives the time at which that expires.
pub async fn run(plugin: &ExecConfig, user: &mut AuthInfo) -> anyhow::Result<Option<Timestamp>> {
    let program = plugin.command.as_deref().context("the kubeconfig's credential plugin has no command")?;
    let is_interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut question = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &plugin.cluster {
        question["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let variables =
        plugin.env.iter().flatten().filter_map(|pair| Some((pair.get("name")?, pair.get("value")?)));
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", question.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| {
            let hint = plugin.install_hint.as_deref().unwrap_or("Install it, or correct the kubeconfig");
            format!("cannot run the credential plugin {program}. {}", hint.trim())
        })?;
    let output = child.wait_with_output().await?;
    anyhow::ensure!(
        output.status.success(),
        "the credential plugin {program} failed ({}); log in again",
        output.status
    );

    // kubectl takes YAML too. The parser's error is left out, since it would quote the secret.
    let ExecCredential { status } = serde_saphyr::from_slice(&output.stdout).ok().with_context(|| {
        format!("the credential plugin {program} printed no ExecCredential with a status")
    })?;
    user.token = status.token.map(Into::into);
    if let (Some(certificate), Some(key)) = (status.client_certificate_data, status.client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(status.expiration_timestamp)
}
