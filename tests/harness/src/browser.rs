//! A page in headless Chromium, by way of WebDriver.

use std::os::unix::fs::MetadataExt;

use crate::{Server, Value, curl, json, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
     --disable-sync --no-proxy-server --disable-dev-shm-usage";

/// A web page, with a browser of its own.
pub struct Page {
    session: String,
    _driver: Server,
}

#[track_caller]
fn post(url: &str, body: Value) -> Value {
    let mut answer: Value = serde_json::from_str(&curl(&[url, "--data-raw", &body.to_string()])).unwrap();
    assert!(answer["value"]["error"].is_null(), "{answer}");
    answer["value"].take()
}

impl Page {
    pub fn open(url: &str, width: u32, height: u32) -> Self {
        let driver = Server::chromedriver();
        // Chromium's sandbox does not start as root.
        let is_root = driver.path("").metadata().unwrap().uid() == 0;
        let flags: Vec<_> = FLAGS.split(' ').chain(is_root.then_some("--no-sandbox")).collect();
        let screen = json!({"width": width, "height": height, "pixelRatio": 1, "mobile": width < 600, "touch": false});
        let options = json!({"args": flags, "mobileEmulation": {"deviceMetrics": screen}});
        let sessions = format!("http://{}/session", driver.address());
        let made = post(&sessions, json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}));
        let page = Self { session: format!("{sessions}/{}", made["sessionId"].as_str().unwrap()), _driver: driver };
        page.post("url", json!({"url": url}));
        page
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the elements that match have these texts.
    #[track_caller]
    pub fn await_texts(&self, selector: &str, texts: &[&str]) {
        let found = format!("[...document.querySelectorAll('{selector}')].map((found) => found.textContent)");
        wait_until(&format!("{selector} to be {texts:?}"), || self.evaluate(&found) == json!(texts));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let found = self.post("element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{id}/click"), json!({}));
    }

    /// Types in a field, and presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        self.click(selector);
        self.post("goog/cdp/execute", json!({"cmd": "Input.insertText", "params": {"text": text}}));
        let keys = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": "\u{e007}"}));
        self.post("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": keys}]}));
    }

    /// Takes a screenshot, as a PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let shot = self.post("goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": {}}));
        data_encoding::BASE64.decode(shot["data"].as_str().unwrap().as_bytes()).unwrap()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        curl(&["--request", "DELETE", &self.session]);
    }
}
