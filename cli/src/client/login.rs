//! A client that logs in once, and again when its credential has expired or is no longer accepted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::client::Body;
use kube::config::{AuthInfo, ExecConfig};
use kube::{Client, Config};
use tokio::process::Command;
use tokio::sync::Mutex;
use tower::BoxError;

use super::credential_plugin;

/// The user's choice of cluster, which can be read again, and given to kubectl.
pub trait Choice: Send + Sync + 'static {
    fn load(&self) -> anyhow::Result<Config>;
    fn kubectl_flags(&self) -> Vec<String>;
}

/// Where a new credential comes from.
enum Issuer {
    Plugin(Box<ExecConfig>),
    /// For the provider `oidc`. A refresh token may hold only once, and only kubectl saves the next one.
    Kubectl,
}

struct Login<C> {
    choice: C,
    issuer: Issuer,
    session: Mutex<Option<Arc<Session>>>,
}

/// A client with one credential.
struct Session {
    client: Client,
    expires: Option<Timestamp>,
    /// False for a new credential that the server has not accepted yet. Another would fare no better.
    is_worth_renewing: AtomicBool,
}

/// Makes the client for `config`, which came from `choice`.
pub async fn client(mut config: Config, choice: impl Choice) -> anyhow::Result<Client> {
    let user = &mut config.auth_info;
    // As in kubectl, a credential in the kubeconfig itself wins over a plugin.
    let plugin = user.exec.take().filter(|_| !has_own_credential(user));
    let namespace = config.default_namespace.clone();
    let (issuer, session) = match (plugin, &user.auth_provider) {
        (Some(plugin), _) => (Issuer::Plugin(Box::new(plugin)), None),
        (None, Some(provider)) if provider.name == "oidc" => {
            let saved = Client::try_from(config).ok();
            let session =
                saved.map(|client| Session { client, expires: None, is_worth_renewing: true.into() });
            (Issuer::Kubectl, session.map(Arc::new))
        }
        _ => return Ok(config.try_into()?),
    };
    let login = Arc::new(Login { choice, issuer, session: Mutex::new(session) });
    // Now, since a person who logs in may take longer than a call may.
    login.session(None).await?;
    Ok(Client::new(tower::service_fn(move |request| Arc::clone(&login).send(request)), namespace))
}

fn has_own_credential(user: &AuthInfo) -> bool {
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    has_certificate || user.token.is_some() || user.token_file.is_some() || user.username.is_some()
}

impl<C: Choice> Login<C> {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = || Request::from_parts(head.clone(), Body::from(body.clone()));

        let mut session = self.session(None).await?;
        let mut response = session.client.send(request()).await?;
        if response.status() == StatusCode::UNAUTHORIZED && session.is_worth_renewing.load(Ordering::Relaxed)
        {
            session = self.session(Some(session)).await?;
            response = session.client.send(request()).await?;
        }
        if response.status() != StatusCode::UNAUTHORIZED {
            session.is_worth_renewing.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    /// Gives the current session, or a new one if that has expired or is the `refused` one.
    async fn session(self: &Arc<Self>, refused: Option<Arc<Session>>) -> anyhow::Result<Arc<Session>> {
        let login = Arc::clone(self);
        // A task of its own, so that a person can finish logging in after the call that needed it has timed out.
        let task = tokio::spawn(async move {
            let mut current = login.session.lock().await;
            let usable = current.clone().filter(|session| {
                session.expires.is_none_or(|time| Timestamp::now() < time)
                    && refused.as_ref().is_none_or(|refused| !Arc::ptr_eq(refused, session))
            });
            match usable {
                Some(session) => Ok(session),
                None => Ok(Arc::clone(current.insert(Arc::new(login.log_in().await?)))),
            }
        });
        task.await?
    }

    async fn log_in(&self) -> anyhow::Result<Session> {
        let (config, expires) = match &self.issuer {
            Issuer::Plugin(plugin) => {
                let mut config = self.choice.load()?;
                config.auth_info.exec = None;
                let expires = credential_plugin::run(plugin, &mut config.auth_info).await?;
                (config, expires)
            }
            Issuer::Kubectl => {
                let mut kubectl = Command::new("kubectl");
                kubectl.args(self.choice.kubectl_flags()).args(["get", "--raw=/version"]).kill_on_drop(true);
                let output = kubectl.output().await.context("cannot run kubectl to renew the OIDC token")?;
                let errors = String::from_utf8_lossy(&output.stderr);
                anyhow::ensure!(
                    output.status.success(),
                    "kubectl cannot renew the OIDC token: {}",
                    errors.trim()
                );
                (self.choice.load()?, None)
            }
        };
        Ok(Session { client: config.try_into()?, expires, is_worth_renewing: false.into() })
    }
}
