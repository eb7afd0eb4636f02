//! What each path leads to.

use waspnest_sdk::http::{HeaderValue, Method, Request, Response, StatusCode, header, query, response, text};

use crate::seat::Visit;

const FILES: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/chat.css", "text/css; charset=utf-8", include_str!("../../page/chat.css")),
    ("/chat.js", "text/javascript; charset=utf-8", include_str!("../../page/chat.js")),
];

/// The maximum characters in the name of a room or a member. At four bytes each, a room's name still fits in an actor's
/// name.
const NAME_LENGTH: usize = 60;

pub enum Route {
    Page(Response<Vec<u8>>),
    Room(Visit),
}

pub fn route(request: &Request<Vec<u8>>) -> Route {
    let path = request.uri().path();
    let file = FILES.iter().find(|(known, ..)| *known == path);
    Route::Page(match file {
        None if path != "/ws" => text(StatusCode::NOT_FOUND, "there is no such page\n"),
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD work here\n");
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            refusal
        }
        Some(&(_, content_type, body)) => {
            let mut page = response(StatusCode::OK, content_type, body.into());
            let policy = HeaderValue::from_static("default-src 'self'; img-src data:; frame-ancestors 'none'");
            page.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
            page.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            page
        }
        None => match (name(request, "room"), name(request, "name")) {
            (Ok(room), Ok(name)) => {
                return Route::Room(Visit { room, name, wants_events: query(request, "events").is_some() });
            }
            (Err(fault), _) | (_, Err(fault)) => text(StatusCode::BAD_REQUEST, fault),
        },
    })
}

fn name(request: &Request<Vec<u8>>, key: &str) -> Result<String, String> {
    let is_valid = |name: &String| {
        !name.trim().is_empty() && name.chars().count() <= NAME_LENGTH && !name.contains(char::is_control)
    };
    let fault =
        || format!("in /ws?room=R&name=N, the {key} has 1 to {NAME_LENGTH} characters, and no control character\n");
    query(request, key).filter(is_valid).ok_or_else(fault)
}
