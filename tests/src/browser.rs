//! Headless Chromium, through ChromeDriver.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};

use crate::server::Server;
use crate::{WAIT_TIMEOUT, free_addresses, wait_for, wait_until, web};

/// WebDriver's name for a reference to an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const PHONE_WIDTH: u32 = 390;
/// The resolver's rule keeps it from reaching anything but loopback.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--hide-scrollbars",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--window-size=1400,1000",
];

pub struct Browser {
    session: String,
    _driver: Server,
}

impl Browser {
    pub fn start() -> Self {
        let [address] = free_addresses();
        let folder = Server::new_folder();
        let port = format!("--port={}", address.rsplit(':').next().unwrap());
        // Chromium does not start as root with its sandbox on.
        let as_root = (folder.metadata().unwrap().uid() == 0).then_some("--no-sandbox");
        let profile = format!("--user-data-dir={}", folder.join("profile").display());
        let flags = Vec::from_iter(FLAGS.into_iter().chain(as_root).chain([&*profile]));
        let driver = Server::start(folder, &["chromedriver", &port]);
        wait_until("ChromeDriver", || web::get(&address, "/status", &[]).is_some());
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let url = format!("http://{address}/session");
        let session = send(Method::POST, &url, &json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        Self { session: format!("{url}/{}", session["sessionId"].as_str().unwrap()), _driver: driver }
    }

    pub fn open(&self, url: &str) {
        self.post("/url", &json!({ "url": url })).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).unwrap()
    }

    /// Waits until the page shows all of them.
    #[track_caller]
    pub fn expect(&self, texts: &[&str]) {
        for text in texts {
            wait_until(&format!("the page to show `{text}`"), || self.text().contains(text));
        }
    }

    /// Clicks the first link or button whose text contains this.
    #[track_caller]
    pub fn press(&self, text: &str) {
        let pressed = format!("[self::a or self::button][contains(., '{text}')]");
        self.act(&format!("//dialog//*{pressed} | //body[not(dialog)]//*{pressed}"), "click", &json!({}));
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.act(xpath, "click", &json!({}));
    }

    /// The text replaces what the field holds.
    #[track_caller]
    pub fn fill(&self, xpath: &str, text: &str) {
        self.act(xpath, "clear", &json!({}));
        self.act(xpath, "value", &json!({ "text": text }));
    }

    /// Fails if some part of the page is off to the side on a phone.
    ///
    /// With `NIXIE_SCREENSHOTS=FOLDER` it also saves the page under `name`, narrow and wide, light and dark.
    #[track_caller]
    pub fn assert_fits_a_phone(&self, name: &str) {
        for width in [PHONE_WIDTH, 1400] {
            let metrics = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
            self.devtools("Emulation.setDeviceMetricsOverride", &metrics);
            if let Some(folder) = std::env::var_os("NIXIE_SCREENSHOTS") {
                for scheme in ["dark", "light"] {
                    self.save_screenshot(scheme, &Path::new(&folder).join(format!("{name}-{width}-{scheme}.png")));
                }
            }
            let outside = "[...document.querySelectorAll('body *')].filter((it) => !it.closest('.clipped'))\
                .filter((it) => it.getBoundingClientRect().right > innerWidth).map((it) => it.outerHTML.slice(0, 80))";
            assert_eq!(self.evaluate(outside), json!([]), "{name} at {width} px");
        }
    }

    pub fn cookies(&self) -> Value {
        self.devtools("Network.getCookies", &json!({}))["cookies"].take()
    }

    fn save_screenshot(&self, scheme: &str, file: &Path) {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools("Emulation.setEmulatedMedia", &json!({ "features": features }));
        let image = self.devtools("Page.captureScreenshot", &json!({ "captureBeyondViewport": true }));
        std::fs::write(file, BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.post("/goog/cdp/execute", &json!({ "cmd": command, "params": parameters })).unwrap()
    }

    /// What its console has had since the last call: exceptions, and whatever the page's policy has blocked.
    pub fn errors(&self) -> Vec<String> {
        let log = self.post("/se/log", &json!({ "type": "browser" })).unwrap();
        let errors = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network");
        errors.map(|entry| entry["message"].to_string()).collect()
    }

    pub fn text(&self) -> String {
        self.try_evaluate("document.body.innerText").ok().and_then(|it| Some(it.as_str()?.into())).unwrap_or_default()
    }

    /// This retries, since the page may still be loading, or be drawn anew in between.
    #[track_caller]
    fn act(&self, xpath: &str, verb: &str, body: &Value) {
        wait_for(&format!("{xpath} on the page"), || {
            let found = self.post("/element", &json!({ "using": "xpath", "value": xpath })).ok()?;
            self.post(&format!("/element/{}/{verb}", found[ELEMENT].as_str()?), body).ok()
        });
    }

    fn try_evaluate(&self, expression: &str) -> Result<Value, Value> {
        self.post("/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    fn post(&self, path: &str, body: &Value) -> Result<Value, Value> {
        send(Method::POST, &format!("{}{path}", self.session), body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the page:\n{}", self.text());
        }
        // Ending the driver alone would leave Chromium running.
        let _ = send(Method::DELETE, &self.session, &json!({}));
    }
}

fn send(method: Method, url: &str, body: &Value) -> Result<Value, Value> {
    let request = web::client().request(method, url).timeout(WAIT_TIMEOUT).body(body.to_string());
    let response = request.send().map_err(|error| error.to_string())?;
    let is_success = response.status().is_success();
    let value = serde_json::from_str::<Value>(&response.text().unwrap_or_default()).unwrap_or_default()["value"].take();
    if is_success { Ok(value) } else { Err(value) }
}
