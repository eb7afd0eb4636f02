//! `POST /call/TARGET/METHOD` and `POST /send/TARGET/METHOD`. `docs/http-api.md` describes them for users.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::errors::{Error, JSON};
use super::{CLIENT_TIME, Request, Response, Service, health, response};
use crate::actor::address::Target;
use crate::actor::envelope::{Payload, format};
use crate::actor::failure::Failure;
use crate::actor::idempotency::Keyed;
use crate::actor::limits::Size;
use crate::actor::methods::{self, JsonMessage};
use crate::node::Node;

const TOKEN: &str = "WASPNEST_HTTP_TOKEN";

const MAX_BODY_BYTES: usize = 4 << 20;

/// The most that the bodies of all requests in hand can take together.
const ALL_BODIES_BYTES: usize = 128 << 20;

pub struct Calls {
    /// Hashes are compared, so the time that this takes tells nothing of the token.
    token_hash: [u8; 32],
    /// Each request in hand has a permit for each byte of its body, and one more.
    body_bytes: Semaphore,
    node: OnceLock<&'static Node>,
}

struct Route {
    is_call: bool,
    target: String,
    method: String,
}

impl Calls {
    /// Fails unless the environment has a token.
    pub fn new() -> anyhow::Result<Self> {
        let token = std::env::var(TOKEN).ok().filter(|token| !token.trim().is_empty());
        let token = token.with_context(|| format!("--http needs a token for its clients: set {TOKEN}"))?;
        ensure!(token.trim().bytes().all(|byte| byte.is_ascii_graphic()), "{TOKEN} must be ASCII, without spaces");
        Ok(Self {
            token_hash: Sha256::digest(token.trim()).into(),
            body_bytes: Semaphore::new(ALL_BODIES_BYTES),
            node: OnceLock::new(),
        })
    }

    /// Call this before the server starts.
    pub fn connect(&self, node: &'static Node) {
        self.node.get_or_init(|| node);
    }

    /// Call this just before the process ends. It lets the answers that actors have just given reach their clients.
    pub fn finish(&self) {
        for _ in 0..100 {
            let is_idle = self.body_bytes.available_permits() == ALL_BODIES_BYTES;
            std::thread::sleep(Duration::from_millis(5));
            if is_idle {
                return;
            }
        }
    }

    async fn perform(&self, request: Request) -> Result<Response, Error> {
        let node = self.node.get().expect("it is set before the server starts");
        if let Some(response) = health::respond(node, &request) {
            return Ok(response);
        }
        self.check_token(request.headers())?;
        let Route { is_call, target: name, method } = Route::read(&request)?;
        let operator = node.operator();
        let (target, durable) = (Target::Name(&name), operator.0.delivery().router.key(&name)?);
        if !node.runtime.application().rules.exposes(&name, durable.as_ref().map(|key| key.module()), &method) {
            let cause = format!("the manifest exposes no method {method:.255} of {target}");
            return Err(Error::new(StatusCode::NOT_FOUND, "not-exposed", cause));
        }
        let key = idempotency_key(request.headers())?;
        if key.is_some() && durable.is_none() {
            return Err(Error::invalid(format!("{target} is not durable, so it cannot honour an Idempotency-Key")));
        }
        let (message, _permit) = self.read_message(request, &method).await?;
        if operator.0.stop.is_requested() {
            return Err(Failure::stopping().into());
        }
        let plain = Payload { format: format::JSON, body: &message };
        let keyed = key.map(|key| Keyed { key: &key, inner: plain }.encode()).transpose()?;
        let payload = keyed.as_ref().map_or(plain, |body| Payload { format: format::KEYED, body });
        if !is_call {
            // A message has no reply to carry a refusal.
            methods::check(&operator.in_task().methods(target).await?, &message)?;
            operator.in_task().send(target, payload).await?;
            return Ok(response(StatusCode::ACCEPTED, JSON, "null"));
        }
        match &*operator.in_task().call(target, payload).await?.body {
            [] => Ok(response(StatusCode::OK, JSON, "null")),
            reply if serde_json::from_slice::<&RawValue>(reply).is_ok() => {
                Ok(response(StatusCode::OK, JSON, reply.to_vec()))
            }
            _ => Err(Error::new(StatusCode::BAD_GATEWAY, "bad-reply", "the actor's reply is not JSON")),
        }
    }

    fn check_token(&self, headers: &HeaderMap) -> Result<(), Error> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let cause = match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) if Sha256::digest(token.trim())[..] == self.token_hash => return Ok(()),
            Some(_) => "the token is wrong",
            None => "the request has no `Authorization: Bearer TOKEN`",
        };
        Err(Error::new(StatusCode::UNAUTHORIZED, "unauthorized", cause))
    }

    /// Reads the body, and makes it the arguments of a message in the JSON format.
    async fn read_message(&self, request: Request, method: &str) -> Result<(Vec<u8>, SemaphorePermit<'_>), Error> {
        let too_large = || {
            let cause = format!("the body is over the limit of {}", Size(MAX_BODY_BYTES));
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "limit", cause)
        };
        let declared = request.body().size_hint().exact().unwrap_or(MAX_BODY_BYTES as u64);
        if declared > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let mut permit = self.body_bytes.try_acquire_many(declared as u32 + 1).map_err(|_| {
            Error::new(StatusCode::SERVICE_UNAVAILABLE, "limit", "the server has too many large requests in hand")
        })?;
        // Each chunk is copied at once, since tiny ones would cost many times their size to keep.
        let (mut chunks, mut body) = (request.into_body(), Vec::new());
        let read = async {
            while let Some(frame) = chunks.frame().await {
                let frame = frame.map_err(|error| Error::invalid(format!("cannot read the body: {error}")))?;
                body.extend_from_slice(&frame.into_data().unwrap_or_default());
                if body.len() > MAX_BODY_BYTES {
                    return Err(too_large());
                }
            }
            Ok(())
        };
        let too_slow = |_| Error::new(StatusCode::REQUEST_TIMEOUT, "too-slow", "the body has not come in time");
        timeout(CLIENT_TIME, read).await.map_err(too_slow)??;
        drop(permit.split((declared as usize).saturating_sub(body.len())));
        let list = if body.trim_ascii().is_empty() { b"[]" } else { &body[..] };
        let message = serde_json::from_slice::<Vec<IgnoredAny>>(list)
            .and_then(|_| JsonMessage::encode(method, serde_json::from_slice(list)?))
            .map_err(|error| Error::invalid(format!("the body must be a JSON list of arguments: {error}")))?;
        Ok((message, permit))
    }
}

impl Service for Calls {
    const THREAD: &str = "http";
    const MAX_CONNECTIONS: usize = 4096;
    const KEEPS_ALIVE: bool = true;

    async fn respond(&self, request: Request) -> Response {
        self.perform(request).await.unwrap_or_else(Error::into_response)
    }
}

impl Route {
    /// A target can have slashes, so the method is what follows the last.
    fn read(request: &Request) -> Result<Self, Error> {
        let split = || {
            let (verb, rest) = request.uri().path().strip_prefix('/')?.split_once('/')?;
            Some((verb, rest.rsplit_once('/')?)).filter(|_| ["call", "send"].contains(&verb))
        };
        let Some((verb, (target, method))) = split() else {
            let cause = "there are only /call/TARGET/METHOD and /send/TARGET/METHOD";
            return Err(Error::new(StatusCode::NOT_FOUND, "not-found", cause));
        };
        if request.method() != Method::POST {
            return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", "only POST works here"));
        }
        let decode = |text| {
            percent_decode_str(text)
                .decode_utf8()
                .map(String::from)
                .map_err(|_| Error::invalid("the path is not UTF-8"))
        };
        Ok(Self { is_call: verb == "call", target: decode(target)?, method: decode(method)? })
    }
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<Vec<u8>>, Error> {
    let mut values = headers.get_all("idempotency-key").into_iter();
    match (values.next(), values.next()) {
        (first, None) => Ok(first.map(|key| key.as_bytes().into())),
        _ => Err(Error::invalid("the request has more than one Idempotency-Key")),
    }
}
