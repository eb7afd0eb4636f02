//! A guest made with stock `wit-bindgen`, and without the SDK. It answers a request after a timer, with
//! the request in capitals and its own address. A request that starts with `?` asks for a variable.

#![cfg(target_family = "wasm")]
// The generated bindings are unsafe code.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, clippy::too_many_arguments)]

use std::cell::RefCell;
use std::collections::BTreeMap;

use waspnest::actor::types::Target;
use waspnest::actor::{actors, mail, system, timers};

wit_bindgen::generate!({ path: "../../../wit", world: "full-actor" });

const REQUEST: u32 = 2;
const TIMER: u32 = 5;
const RAW: u32 = 0;
const INFO: u32 = 3;

thread_local! {
    static WAITING: RefCell<BTreeMap<u64, String>> = const { RefCell::new(BTreeMap::new()) };
}

struct Shouter;

impl Guest for Shouter {
    fn init(_format: u32, args: Vec<u8>) {
        let status = mail::send(&Target::Name("nobody".into()), RAW, &[]);
        system::log(INFO, &format!("{} {status} {:?}", String::from_utf8_lossy(&args), system::last_error()));
    }

    fn handle(envelope: Envelope) {
        let text = String::from_utf8_lossy(&envelope.body);
        match (envelope.kind, text.strip_prefix('?')) {
            (REQUEST, Some(name)) => _ = mail::reply(envelope.id, RAW, system::variable(name).1.as_bytes()),
            (REQUEST, None) => {
                WAITING.with_borrow_mut(|waiting| waiting.insert(envelope.id, text.to_uppercase()));
                timers::start(1_000_000, 0, envelope.id);
            }
            (TIMER, _) => {
                let text = WAITING.with_borrow_mut(|waiting| waiting.remove(&envelope.id)).unwrap_or_default();
                mail::reply(envelope.id, RAW, format!("{text} :{:016x}", actors::me()).as_bytes());
            }
            _ => {}
        }
    }

    fn stop() {
        system::log(INFO, "stop");
    }

    fn signal(number: u32) {
        system::log(INFO, &format!("signal {number}"));
    }
}

export!(Shouter);
