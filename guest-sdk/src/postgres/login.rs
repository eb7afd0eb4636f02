//! Connects and logs in: turns a URL into a session that is ready for statements.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::wire::{self, encode, malformed};
use crate::database::{Session, Url};
use crate::{Error, ErrorKind, Result};

/// A server process and its secret, with which its statement can be cancelled.
pub(super) type Key = (i32, i32);

/// Parses a URL, and keeps only the options that are sent to the server.
pub(super) fn parse(url: &str) -> Result<Url> {
    let mut url = Url::parse(url, &["postgres", "postgresql"], 5432)?;
    for (key, value) in std::mem::take(&mut url.options) {
        match (key.as_str(), value.as_str()) {
            ("user", _) => url.user = value,
            ("password", _) => url.password = value,
            ("application_name" | "options", _) => url.options.push((key, value)),
            ("sslmode", "disable" | "allow" | "prefer") => {}
            ("sslmode", _) => return Err(Url::fault("its `sslmode` asks for TLS, which this client lacks")),
            _ => return Err(Url::fault("the options are user, password, application_name, options and sslmode")),
        }
    }
    if url.user.is_empty() {
        return Err(Url::fault("it has no user, as in postgres://USER:PASSWORD@HOST/DATABASE"));
    }
    Ok(url)
}

pub(super) async fn log_in(session: &mut Session, url: &Url) -> Result<Key> {
    let settings = [("user", &*url.user), ("database", &url.database), ("client_encoding", "UTF8")];
    let settings = settings.into_iter().chain(url.options.iter().map(|(key, value)| (&**key, &**value)));
    session.stream.write_all(&encode(|bytes| frontend::startup_message(settings, bytes))?).await?;
    let password = || {
        let lacking = || Error::new(ErrorKind::Denied, "it wants a password, and the URL has none");
        Some(url.password.as_bytes()).filter(|password| !password.is_empty()).ok_or_else(lacking)
    };
    let mut key = Key::default();
    loop {
        let answer = match receive(session).await? {
            Message::AuthenticationSasl(offer)
                if offer.mechanisms().any(|it| Ok(it == SCRAM_SHA_256)).is_ok_and(|is| is) =>
            {
                scram(session, password()?).await?;
                continue;
            }
            Message::AuthenticationMd5Password(body) => md5_hash(url.user.as_bytes(), password()?, body.salt()).into(),
            Message::AuthenticationCleartextPassword => password()?.to_vec(),
            Message::BackendKeyData(body) => {
                key = (body.process_id(), body.secret_key());
                continue;
            }
            Message::AuthenticationOk | Message::ParameterStatus(_) | Message::NoticeResponse(_) => continue,
            Message::ReadyForQuery(_) => return Ok(key),
            _ => return Err(Error::new(ErrorKind::Denied, "it wants a way to log in other than by a password")),
        };
        session.stream.write_all(&encode(|bytes| frontend::password_message(&answer, bytes))?).await?;
    }
}

/// Logs in by SCRAM, in which the server must prove that it knows the password too.
async fn scram(session: &mut Session, password: &[u8]) -> Result<()> {
    let refused = |error| Error::new(ErrorKind::Denied, format!("SCRAM failed: {error}"));
    let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
    session
        .stream
        .write_all(&encode(|bytes| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), bytes))?)
        .await?;
    let Message::AuthenticationSaslContinue(challenge) = receive(session).await? else { return Err(malformed(())) };
    scram.update(challenge.data()).map_err(refused)?;
    session.stream.write_all(&encode(|bytes| frontend::sasl_response(scram.message(), bytes))?).await?;
    let Message::AuthenticationSaslFinal(proof) = receive(session).await? else { return Err(malformed(())) };
    scram.finish(proof.data()).map_err(refused)
}

async fn receive(session: &mut Session) -> Result<Message> {
    match wire::receive(session).await?.0 {
        Message::ErrorResponse(body) => Err(wire::error(&body).0),
        other => Ok(other),
    }
}
