//! The proxy that kubectl would take from the environment.

use anyhow::Context;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Go never sends these through a proxy.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.0/8", "::1"];

/// Gives the proxy for `server`, if there is one. `read` gives a variable's value.
pub fn from_variables(server: &Uri, read: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Uri>> {
    let variable =
        |name: &str| [read(name), read(&name.to_lowercase())].into_iter().flatten().find(|v| !v.is_empty());
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let Some(proxy) = variable(name) else { return Ok(None) };
    if is_exempt(server, server.port_u16().unwrap_or(usual_port), &variable("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The error leaves the value out, since it may hold a password.
    url.parse().map(Some).with_context(|| format!("${name} is no URL"))
}

fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    // The matcher follows curl. Go also knows `*.domain` and `host:port`, and its `*` covers addresses.
    let own_port = format!(":{port}");
    let entries: Vec<_> = no_proxy.split(',').map(str::trim).collect();
    let hosts: Vec<_> = entries
        .iter()
        .map(|entry| entry.strip_suffix(&own_port).unwrap_or(entry).trim_matches(['*', '[', ']']))
        .chain(LOOPBACK)
        .collect();
    // Any proxy will do: the question is only whether the list exempts the server.
    entries.contains(&"*")
        || Matcher::builder().all("proxy").no(hosts.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let read = |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.to_owned());
        from_variables(&server.parse().unwrap(), read).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_exempts_what_it_exempts_for_kubectl() {
        for (server, no_proxy, is_exempt) in [
            ("https://api.corp.example", "", false),
            ("https://api.corp.example", "other.example,", false),
            ("https://api.corp.example", ", ,<local>,corp.example", true),
            ("https://api.corp.example", ".corp.example", true),
            ("https://api.corp.example", "*.corp.example", true),
            ("https://api.corp.example", "rp.example", false),
            ("https://api.corp.example", "api.corp.example:443", true),
            ("https://api.corp.example:6443", "api.corp.example:443", false),
            ("https://10.1.2.3:6443", "10.0.0.0/8", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "*", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://127.0.0.1:6443", "", true),
            ("https://localhost:6443", "", true),
        ] {
            let found = proxy(server, &[("HTTPS_PROXY", "http://p:1"), ("no_proxy", no_proxy)]);
            assert_eq!(found.is_none(), is_exempt, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_servers_scheme_chooses_the_variable_and_a_proxy_needs_no_scheme() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "me:pw@secure:1"), ("HTTP_PROXY", "socks5://plain:2")];
        assert_eq!(proxy("https://api", &variables).unwrap(), "http://me:pw@secure:1/");
        assert_eq!(proxy("http://api", &variables).unwrap(), "socks5://plain:2/");
        assert_eq!(proxy("https://api", &[("HTTP_PROXY", "p:1"), ("ALL_PROXY", "p:1")]), None);
    }
}
