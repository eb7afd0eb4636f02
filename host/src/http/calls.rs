//! `POST /call/TARGET/METHOD` and `POST /send/TARGET/METHOD`. `docs/http-api.md` describes them for users.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::ensure;
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::errors::{Error, JSON};
use super::{CLIENT_TIME, Request, Response, Service, health, response};
use crate::actor::address::Target;
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{Payload, format};
use crate::actor::failure::Failure;
use crate::actor::idempotency::Keyed;
use crate::actor::limits::Size;
use crate::actor::methods::{self, JsonMessage};
use crate::actor::scope;
use crate::admin::Operator;
use crate::application::Tenant;
use crate::manifest::OPERATOR_TOKEN;
use crate::manifest::{hash_token, is_token};
use crate::node::Node;

const MAX_BODY_BYTES: usize = 4 << 20;

/// The most that the bodies of all requests in hand can take together.
const ALL_BODIES_BYTES: usize = 128 << 20;

/// One tenant's requests can take this much of that. Each counts as at least `MIN_TENANT_BYTES`, which bounds their number.
const TENANT_BYTES: usize = ALL_BODIES_BYTES / 4;
const MIN_TENANT_BYTES: usize = TENANT_BYTES / 512;

pub struct Calls {
    /// Hashes are compared, so the time that this takes tells nothing of the token.
    token_hash: Option<String>,
    /// Each request in hand has a permit for each byte of its body, and one more.
    body_bytes: Semaphore,
    /// The same for each tenant that has sent a request.
    of_tenants: Mutex<HashMap<Arc<str>, Arc<Budget>>>,
    node: OnceLock<&'static Node>,
}

struct Route {
    is_call: bool,
    target: String,
    method: String,
}

impl Calls {
    /// Fails unless the environment has a token, or the node is for tenants.
    pub fn new(has_tenants: bool) -> anyhow::Result<Self> {
        let token = std::env::var(OPERATOR_TOKEN).ok().filter(|token| !token.trim().is_empty());
        ensure!(token.is_some() || has_tenants, "--http needs a token for its clients: set {OPERATOR_TOKEN}");
        ensure!(token.as_deref().is_none_or(is_token), "{OPERATOR_TOKEN} must be ASCII, without spaces");
        Ok(Self {
            token_hash: token.as_deref().map(hash_token),
            body_bytes: Semaphore::new(ALL_BODIES_BYTES),
            of_tenants: Mutex::default(),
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
        let (runtime, tenant) = (node.runtime, self.find_owner(node, request.headers())?);
        let Route { is_call, target: name, method } = Route::read(&request)?;
        tenant.check_is_running()?;
        let (operator, qualified) = (Operator { runtime, tenant }, tenant.qualify(&name));
        let (target, durable) = (Target::Name(&qualified), runtime.delivery().router.key(&qualified)?);
        if !tenant.application().rules.exposes(&name, durable.as_ref().map(|key| scope::local(key.module())), &method) {
            let cause = format!("the manifest exposes no method {method:.255} of {target}");
            return Err(Error::new(StatusCode::NOT_FOUND, "not-exposed", cause));
        }
        let key = idempotency_key(request.headers())?;
        if key.is_some() && durable.is_none() {
            return Err(Error::invalid(format!("{target} is not durable, so it cannot honour an Idempotency-Key")));
        }
        let _part = self.charge_tenant(tenant, &request)?;
        let (message, _permit) = self.read_message(request, &method).await?;
        if runtime.stop.is_requested() {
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

    fn charge_tenant(&self, tenant: &Tenant, request: &Request) -> Result<Option<Charge>, Error> {
        if tenant.is_operator() {
            return Ok(None);
        }
        let new = || Budget::new("requests in hand", TENANT_BYTES, None);
        let budget = self.of_tenants.lock().entry(tenant.name.clone()).or_insert_with(new).clone();
        let bytes = request.body().size_hint().exact().map_or(MAX_BODY_BYTES, |declared| declared as usize);
        let too_many =
            |_| Error::new(StatusCode::TOO_MANY_REQUESTS, "limit", "the tenant has too many requests in hand");
        Charge::new(&budget, bytes.clamp(MIN_TENANT_BYTES, MAX_BODY_BYTES)).map(Some).map_err(too_many)
    }

    /// Whose token the request has. If a tenant had the operator's, it would still reach only that tenant.
    fn find_owner(&self, node: &Node, headers: &HeaderMap) -> Result<&'static Tenant, Error> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let hash =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| hash_token(token));
        let tenants = &node.runtime.tenants;
        let cause = match hash.as_deref().map(|hash| tenants.with_token_hash(hash)) {
            Some(Some(tenant)) => return Ok(tenant),
            Some(None) if hash == self.token_hash => return Ok(tenants.operator),
            Some(None) => "the token is wrong",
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
