//! A request's failure, as a status and a JSON body.

use hyper::StatusCode;
use hyper::header::{ALLOW, HeaderValue, WWW_AUTHENTICATE};

use super::{Response, response};
use crate::actor::failure::{Failure, Status};

pub const JSON: &str = "application/json";

pub struct Error {
    status: StatusCode,
    /// For programs to branch on. `docs/http-api.md` lists them.
    kind: &'static str,
    cause: String,
}

impl Error {
    pub fn new(status: StatusCode, kind: &'static str, cause: impl ToString) -> Self {
        Self { status, kind, cause: cause.to_string() }
    }

    pub fn invalid(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", cause)
    }

    pub fn into_response(self) -> Response {
        let body = serde_json::json!({"error": self.cause, "kind": self.kind}).to_string();
        let mut response = response(self.status, JSON, body);
        let header = match self.status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST")),
            _ => None,
        };
        response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (status, kind) = match failure.status() {
            Status::BAD_ARGUMENTS => (StatusCode::BAD_REQUEST, "bad-arguments"),
            Status::INVALID => (StatusCode::BAD_REQUEST, "invalid"),
            Status::DENIED => (StatusCode::FORBIDDEN, "suspended"),
            Status::NO_SUCH_ACTOR => (StatusCode::NOT_FOUND, "no-such-actor"),
            Status::UNKNOWN_METHOD => (StatusCode::NOT_FOUND, "unknown-method"),
            Status::FAILED => (StatusCode::UNPROCESSABLE_ENTITY, "failed"),
            Status::MAILBOX_FULL => (StatusCode::TOO_MANY_REQUESTS, "mailbox-full"),
            Status::DIED => (StatusCode::INTERNAL_SERVER_ERROR, "died"),
            Status::REPLY_DROPPED => (StatusCode::INTERNAL_SERVER_ERROR, "reply-dropped"),
            Status::LIMIT => (StatusCode::SERVICE_UNAVAILABLE, "limit"),
            Status::NODE_DOWN => (StatusCode::SERVICE_UNAVAILABLE, "node-down"),
            Status::STOPPING => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
            Status::UNAVAILABLE => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Status::STORE => (StatusCode::SERVICE_UNAVAILABLE, "store"),
            Status::OUTCOME_UNKNOWN => (StatusCode::SERVICE_UNAVAILABLE, "outcome-unknown"),
            Status::TIMED_OUT => (StatusCode::GATEWAY_TIMEOUT, "timed-out"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "other"),
        };
        Self::new(status, kind, failure)
    }
}
