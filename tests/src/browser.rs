//! Chromium through its own driver, and the dashboard that it looks at.

use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value, json};

pub use crate::api::http;
pub use crate::command::start;
use crate::command::{Background, Program, program, until};

/// Takes a `ui` command, and gives its URL.
pub fn dashboard(ui: Program) -> (Background, String) {
    start(ui.args(["--no-browser"]), |line| Some(line.to_owned()))
}

pub struct Browser {
    session: String,
    _driver: Background,
}

impl Browser {
    pub fn start(downloads: &Path) -> Self {
        let port =
            |line: &str| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned());
        // Left to itself, it takes a port that is free for IPv6, and ends if IPv4 has that one in use.
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (driver, port) = start(program("chromedriver").args([format!("--port={free}")]), port);
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--window-size=1280,900",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"args": flags, "prefs": {"download.default_directory": downloads}});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let made = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session = format!("{}/{}", browser.session, made["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, command: &str, body: Value) -> Result<Value, Value> {
        let answer = http().post(format!("{}{command}", self.session)).send(body.to_string()).unwrap();
        let (is_ok, text) = (answer.status().is_success(), answer.into_body().read_to_string().unwrap());
        let value = serde_json::from_str::<Value>(&text).unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value) }
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).unwrap();
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({})).unwrap();
    }

    /// Goes on in the window that the page has opened.
    pub fn switch_to_new_window(&self) {
        let get = |command: &str| {
            let text =
                http().get(format!("{}{command}", self.session)).call().unwrap().into_body().read_to_string();
            serde_json::from_str::<Value>(&text.unwrap()).unwrap()["value"].take()
        };
        let own = get("/window");
        let other = until("a new window", || {
            get("/window/handles").as_array()?.iter().find(|handle| **handle != own).cloned()
        });
        self.call("/window", json!({"handle": other})).unwrap();
    }

    /// The value of an expression, which may be a promise.
    pub fn eval(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn until_shown(&self, words: &str) -> String {
        until(&format!("the page to show {words:?}"), || {
            self.eval("document.body.innerText").as_str().filter(|text| text.contains(words)).map(Into::into)
        })
    }

    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: &Value) {
        until(xpath, || {
            let found = self.call("/element", json!({"using": "xpath", "value": xpath})).ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.call(&format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    /// The first link, button or option with this text.
    #[track_caller]
    pub fn click(&self, text: &str) {
        self.act(&format!("(//a|//button|//option)[normalize-space()='{text}']"), "click", &json!({}));
    }

    /// Types into the field with this name, and presses Enter.
    #[track_caller]
    pub fn enter(&self, field: &str, text: &str) {
        self.fill(field, &format!("{text}\u{e007}"));
    }

    /// Replaces the text of the field with this name.
    #[track_caller]
    pub fn fill(&self, field: &str, text: &str) {
        self.act(&format!("//input[@name='{field}']"), "clear", &json!({}));
        self.act(&format!("//input[@name='{field}']"), "value", &json!({"text": text}));
    }

    /// The console's errors since the last call.
    pub fn errors(&self) -> Vec<Value> {
        let entries = self.call("/se/log", json!({"type": "browser"})).unwrap();
        entries.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE").cloned().collect()
    }

    /// Asserts that the page fits a laptop and a phone. With `GPUTRACE_TEST_SCREENSHOTS`, also saves
    /// it in that folder: wide and light, and narrow and dark.
    #[track_caller]
    pub fn look(&self, name: &str) {
        let tools = |cmd: &str, params: Value| {
            self.call("/goog/cdp/execute", json!({"cmd": cmd, "params": params})).unwrap()
        };
        for (width, scheme) in [(390, "dark"), (1280, "light")] {
            let resize = |height: Value| {
                tools(
                    "Emulation.setDeviceMetricsOverride",
                    json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
                )
            };
            tools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            resize(400.into());
            assert_eq!(self.eval("document.documentElement.scrollWidth"), width, "{name} is too wide");
            resize(self.eval("Math.min(document.documentElement.scrollHeight, 2200)"));
            if let Some(folder) = std::env::var_os("GPUTRACE_TEST_SCREENSHOTS") {
                let png = tools("Page.captureScreenshot", json!({}));
                let png = program("base64")
                    .args(["--decode"])
                    .input(png["data"].as_str().unwrap())
                    .bytes()
                    .unwrap();
                std::fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), png).unwrap();
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{:.3000}", self.eval("document.body.innerText").as_str().unwrap_or_default());
        }
        let _ = http().delete(&self.session).call();
    }
}
