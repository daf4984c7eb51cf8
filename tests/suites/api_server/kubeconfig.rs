//! The plugin works with each kubeconfig and proxy that kubectl works with.

use std::fs;
use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread::spawn;

use gputrace_tests::browser::{dashboard, http};
use gputrace_tests::{Program, Sandbox, kubectl, merged, program};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with a kubeconfig for the test's API server.
struct Home {
    folder: TempDir,
    config: Value,
}

impl Home {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            config: kubectl("config view --minify --flatten --raw").json(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn set_user(&mut self, user: Value) {
        self.config["users"][0]["user"] = user;
        fs::write(self.path("config"), self.config.to_string()).unwrap();
    }

    /// Logs in with a plugin that prints the file `credential`, and counts its runs.
    fn use_plugin(&mut self, status: &Value) {
        self.issue(status);
        let script = "echo \"$KUBERNETES_EXEC_INFO\" >>runs; cat \"$FILE\"";
        self.set_user(json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "provideClusterInfo": true,
            "command": "sh", "args": ["-c", script], "env": [{"name": "FILE", "value": "credential"}]}}));
    }

    fn issue(&self, status: &Value) {
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        fs::write(self.path("credential"), credential.to_string()).unwrap();
    }

    fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.path("runs")).unwrap().lines().map(Into::into).collect()
    }

    fn kubectl(&self, words: &str) -> Program {
        let mut kubectl = kubectl(words);
        kubectl.command.current_dir(self.folder.path()).env("KUBECONFIG", self.path("config"));
        kubectl
    }

    /// An administrator's certificate and key, from the authority that the API server trusts.
    fn certificate(&self) -> Value {
        let authority =
            PathBuf::from(std::env::var_os("GPUTRACE_TEST_KUBECONFIG").unwrap()).with_file_name("clients");
        let mut openssl = program("openssl")
            .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key".split(' '));
        openssl.command.current_dir(self.folder.path()).args(["-subj", "/CN=me/O=system:masters"]);
        openssl
            .command
            .arg("-CA")
            .arg(authority.with_extension("crt"))
            .arg("-CAkey")
            .arg(authority.with_extension("key"));
        json!({"clientCertificateData": openssl.run() + "\n", "clientKeyData": fs::read_to_string(self.path("key")).unwrap()})
    }
}

fn admin_token() -> Value {
    json!({"token": Home::new().config["users"][0]["user"]["token"]})
}

/// Serves on loopback. `answer` gets each connection with its request's first line.
fn serve(answer: impl Fn(&str, BufReader<TcpStream>) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<_> =
                (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            answer(head.first().map_or("", String::as_str), stream);
        }
    });
    address
}

#[test]
fn missing_files_are_skipped_and_the_others_are_merged() {
    let mut home = Home::new();
    let users = json!({"users": home.config["users"].take()});
    fs::write(home.path("users"), users.to_string()).unwrap();
    fs::write(home.path("config"), home.config.to_string()).unwrap();
    let with = |files: &str, words| {
        let mut kubectl = home.kubectl(words);
        kubectl.command.env("KUBECONFIG", files);
        kubectl
    };
    with("absent::config:users", "get gtr").run();
    with("absent::config:users", "gputrace list --user=admin --cluster=local").run();
    with("config:users", "gputrace list --user=nobody").fails_with("has no user \"nobody\"");
    with("absent", "gputrace list").fails_with("no kubeconfig names a cluster");
    with("config:users", "gputrace list --kubeconfig=absent").fails_with("absent");
}

#[test]
fn a_proxy_is_used_whatever_else_no_proxy_holds() {
    let mut home = Home::new();
    let server =
        home.config["clusters"][0]["cluster"]["server"].as_str().unwrap()["https://".len()..].to_owned();
    // Only the proxy knows this name.
    let changes = json!({"server": "https://api.invalid", "tls-server-name": "kubernetes"});
    home.config["clusters"][0]["cluster"] = merged(home.config["clusters"][0]["cluster"].take(), changes);
    home.set_user(admin_token());
    let proxy = serve(move |line, mut from_client| {
        assert!(line.starts_with("CONNECT api.invalid:443"));
        let (mut to_client, mut to_server) =
            (from_client.get_ref().try_clone().unwrap(), TcpStream::connect(&server).unwrap());
        let mut from_server = to_server.try_clone().unwrap();
        to_client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        spawn(move || copy(&mut from_client, &mut to_server));
        spawn(move || copy(&mut from_server, &mut to_client));
    });
    for words in ["get gtr", "gputrace list"] {
        let mut kubectl = home.kubectl(words);
        kubectl.command.env("HTTPS_PROXY", &proxy).env("NO_PROXY", "<local>, other.invalid,");
        kubectl.run();
    }
}

#[test]
fn a_credential_plugin_runs_once_for_a_command() {
    let expiry = json!({"expirationTimestamp": "2100-01-01T00:00:00Z"});
    for (status, is_accepted) in [
        (admin_token(), true),
        (merged(admin_token(), expiry.clone()), true),
        (merged(Home::new().certificate(), expiry), true),
        (json!({"token": "wrong"}), false),
    ] {
        let mut home = Home::new();
        home.use_plugin(&status);
        let said = home.kubectl("gputrace doctor").attempt().unwrap_err();
        assert!(said.contains(if is_accepted { "ok       rights" } else { "Log in again" }), "{said}");
        let [asked] = &home.runs()[..] else { panic!("{:?}", home.runs()) };
        assert!(asked.contains(r#""server":"https://127.0.0.1:"#), "{asked}");
    }
    let mut home = Home::new();
    home.set_user(json!({"exec": {"command": "absent-plugin", "installHint": "Get it from the wiki."}}));
    home.kubectl("gputrace list").fails_with("Get it from the wiki.");
}

#[test]
fn the_dashboard_outlives_its_certificate() {
    let mut home = Home::new();
    home.use_plugin(&json!({"token": "spent", "expirationTimestamp": "2020-01-01T00:00:00Z"}));
    let (_server, url) = dashboard(home.kubectl("gputrace ui"));
    let status = || http().get(format!("{url}api/traces")).call().unwrap().status().as_u16();
    assert_eq!(status(), 401);
    home.issue(&merged(home.certificate(), json!({"expirationTimestamp": "2020-01-01T00:00:00Z"})));
    assert_eq!(status(), 200);
    home.issue(&merged(home.certificate(), json!({"expirationTimestamp": "2100-01-01T00:00:00Z"})));
    let before = home.runs().len();
    assert_eq!(([status(), status()], home.runs().len() - before), ([200, 200], 1));
}

#[test]
fn an_oidc_refresh_leaves_kubectl_logged_in() {
    let (team, mut home) = (Sandbox::create(), Home::new());
    team.kubectl("create serviceaccount me").run();
    team.kubectl(&format!(
        "create rolebinding me --clusterrole=gputrace-view --serviceaccount={}:me",
        team.name
    ))
    .run();
    // A service account's token stands in for the issuer's, since the API server accepts it.
    let token = team.kubectl("create token me").run();
    let issuer = serve(move |_, stream| {
        let mut stream = stream.into_inner();
        let endpoint = format!("http://{}/token", stream.local_addr().unwrap());
        let body = json!({"token_endpoint": endpoint, "access_token": "a", "id_token": token, "refresh_token": "second"}).to_string();
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        spawn(move || copy(&mut stream, &mut std::io::sink()));
    });
    // Its middle part is {"exp":1}.
    let expired = "e30.eyJleHAiOjF9.e30";
    let config = json!({"idp-issuer-url": format!("http://{issuer}"), "client-id": "c", "id-token": expired, "refresh-token": "first"});
    home.set_user(json!({"auth-provider": {"name": "oidc", "config": config}}));
    home.kubectl(&format!("gputrace list --namespace={}", team.name)).run();
    assert!(fs::read_to_string(home.path("config")).unwrap().contains("refresh-token: second"));
}

#[test]
fn a_group_can_be_impersonated() {
    let team = Sandbox::create();
    team.kubectl("create rolebinding readers --clusterrole=gputrace-view --group=readers").run();
    let list = |flags: &str| kubectl(&format!("gputrace list --namespace={} {flags}", team.name));
    list("--as=me").fails_with("forbidden");
    list("--as=me --as-group=others --as-group=readers --as-uid=7").run();
    list("--as-group=readers").fails_with("add --as");
}
