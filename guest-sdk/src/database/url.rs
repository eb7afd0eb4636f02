//! Parses `SCHEME://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS`. No error quotes the URL, which may hold a password.

use percent_encoding::percent_decode_str;

use crate::{Error, ErrorKind, Result};

/// A parsed URL. Each part is decoded, and a missing part is empty.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Url {
    pub user: String,
    pub password: String,
    /// `HOST:PORT`
    pub address: String,
    pub database: String,
    pub options: Vec<(String, String)>,
}

impl Url {
    pub(crate) fn parse(url: &str, schemes: &[&str], default_port: u16) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        if !schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
            return Err(Self::fault(&format!("it must start with {}://, which has no TLS", schemes[0])));
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, port) = match server.rsplit_once(':') {
            Some((host, port)) if !server.ends_with(']') => (host, port.parse().ok()),
            _ => (server, Some(default_port)),
        };
        let Some(port) = port.filter(|_| !host.is_empty() && (authority.contains('@') || !rest.contains('@'))) else {
            return Err(Self::fault("it has no HOST or HOST:PORT; in a password, write / as %2F and ? as %3F"));
        };
        let option = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decode(key)?, decode(value)?))
        };
        Ok(Self {
            user: decode(user)?,
            password: decode(password)?,
            address: format!("{host}:{port}"),
            database: decode(path.strip_prefix('/').unwrap_or(path))?,
            options: query.split('&').filter(|pair| !pair.is_empty()).map(option).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn fault(cause: &str) -> Error {
        Error::new(ErrorKind::Invalid, format!("the URL cannot be used: {cause}"))
    }
}

fn decode(text: &str) -> Result<String> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| Url::fault("an escape in it is not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_is_decoded_and_may_be_left_out() {
        let parse = |url| Url::parse(url, &["db"], 7).unwrap();
        let Url { user, password, address, database, options } = parse(" DB://a%20b:p@ss%2F:+@[::1]:9/d%C3%A9?k=v&x\n");
        assert_eq!([user, password, address, database], ["a b", "p@ss/:+", "[::1]:9", "dé"]);
        assert_eq!(options, [("k".into(), "v".into()), ("x".into(), String::new())]);
        assert_eq!(parse("db://[::1]"), Url { address: "[::1]:7".into(), ..Url::default() });
    }

    #[test]
    fn an_error_never_has_the_password() {
        for url in [
            "u:secret@h",
            "dbs://u:secret@h",
            "db://u:secret/x@h",
            "db://u:12/secret@h",
            "db://u:secret@",
            "db://u:secret",
        ] {
            let error = Url::parse(url, &["db"], 7).unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && !error.to_string().contains("secret"), "{url}");
        }
    }
}
