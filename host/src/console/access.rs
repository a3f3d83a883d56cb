//! Who may use the console, and from where.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN};
use hyper::http::uri::Authority;
use ring::hmac;

use crate::clock::now;
use crate::config::Admin;
use crate::fleet::local_operator;
use crate::record::{Millis, sha256};

const SESSION_LIFETIME: Millis = 12 * 3_600_000;

pub struct Access {
    hosts: Vec<String>,
    /// Each caller has the hash of its token. With none, whoever reaches the listener is this process's user.
    callers: Vec<(String, Caller)>,
}

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub may_act: bool,
    pub has_token: bool,
    /// This is set for a browser's session.
    pub signed_in_at: Option<Millis>,
}

impl Access {
    pub fn new(admin: &Admin, address: SocketAddr) -> Result<Self, &'static str> {
        let mut callers = Vec::new();
        for (tokens, may_act) in [(&admin.readers, false), (&admin.operators, true)] {
            for (name, token) in tokens {
                callers.push((
                    hash(&token.0),
                    Caller { name: name.clone(), may_act, has_token: true, signed_in_at: None },
                ));
            }
        }
        // A name is for a proxy, through which others reach loopback too.
        let is_local = address.ip().to_canonical().is_loopback() && admin.hosts.is_empty();
        if !admin.console {
            return Err("the console is off; remove `admin.console = false`");
        }
        if callers.is_empty() && !is_local {
            return Err("off loopback, or with `admin.hosts`, the console needs a token; \
                        add one to `admin.operators` or `admin.readers`");
        }
        Ok(Self { hosts: admin.hosts.iter().map(|name| name.0.clone()).collect(), callers })
    }

    /// Another site can point a name of its own at this address, but not an address or `localhost`.
    pub fn is_own_host(&self, headers: &HeaderMap) -> bool {
        host(headers).is_some_and(|authority| {
            let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
            name == "localhost" || self.hosts.contains(&name) || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        })
    }

    pub fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        if self.callers.is_empty() {
            return Some(Caller { name: local_operator(), may_act: true, has_token: false, signed_in_at: None });
        }
        if let Some((scheme, token)) = text(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '))
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return self.holder_of(token).cloned();
        }
        let wanted = cookie_name(headers);
        let cookies = headers.get_all(COOKIE).into_iter();
        let mut cookies = cookies.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(';'));
        let (time, signature) =
            cookies.find_map(|it| it.trim().strip_prefix(&wanted)?.strip_prefix('='))?.split_once('.')?;
        let signed_in_at = time.parse().ok().filter(|at: &Millis| now().saturating_sub(*at) < SESSION_LIFETIME)?;
        let signature = hex::decode(signature).ok()?;
        let is_signer =
            |(hash, _): &&(String, _)| hmac::verify(&signing_key(hash), time.as_bytes(), &signature).is_ok();
        self.callers
            .iter()
            .find(is_signer)
            .map(|(_, caller)| Caller { signed_in_at: Some(signed_in_at), ..caller.clone() })
    }

    /// Tokens are compared by their hash, so the time that it takes tells nothing of them.
    pub fn holder_of(&self, token: &str) -> Option<&Caller> {
        let given = hash(token);
        self.callers.iter().find(|(known, _)| *known == given).map(|(_, caller)| caller)
    }
}

/// Returns what a browser keeps in place of the token. Every instance with that token accepts it.
pub fn session_key(token: &str, signed_in_at: Millis) -> String {
    let time = signed_in_at.to_string();
    format!("{time}.{}", hex::encode(hmac::sign(&signing_key(&hash(token)), time.as_bytes())))
}

/// Browsers say where a request comes from, in one way over HTTPS and on loopback, and in another elsewhere.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let origin = || text(headers, ORIGIN.as_str())?.split_once("://")?.1.parse::<Authority>().ok();
    headers.contains_key(ORIGIN) && origin() != host(headers)
}

/// The name includes the port, since browsers share cookies among a host's ports.
pub fn cookie_name(headers: &HeaderMap) -> String {
    format!("nixie{}", host(headers).and_then(|it| it.port_u16()).map(|port| format!("-{port}")).unwrap_or_default())
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    text(headers, HOST.as_str())?.parse().ok()
}

fn hash(token: &str) -> String {
    sha256(format!("nixie session {}", token.trim()).as_bytes())
}

fn signing_key(token_hash: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token_hash.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &[(&'static str, &str)]) -> HeaderMap {
        lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn access(admin: serde_json::Value, address: &str) -> Result<Access, &'static str> {
        Access::new(&serde_json::from_value(admin).unwrap(), address.parse().unwrap())
    }

    #[test]
    fn with_no_token_it_is_served_on_loopback_alone() {
        let is_served = |address| access(serde_json::json!({}), address).is_ok();
        assert_eq!(["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].map(is_served), [true; 3]);
        assert_eq!(["0.0.0.0:1", "[::]:1", "192.0.2.1:1"].map(is_served), [false; 3]);
        assert!(access(serde_json::json!({ "hosts": ["a.example"] }), "127.0.0.1:1").is_err());
        let guarded = access(serde_json::json!({ "readers": { "a": "0123456789abcdef" } }), "0.0.0.0:1").unwrap();
        assert!(guarded.caller(&headers(&[])).is_none());
    }

    #[test]
    fn only_addresses_localhost_and_listed_names_are_its_own() {
        let admin = serde_json::json!({ "hosts": ["Nixie.Example"], "readers": { "a": "0123456789abcdef" } });
        let access = access(admin, "127.0.0.1:1").unwrap();
        let is_own = |host| access.is_own_host(&headers(&[("host", host)]));
        assert_eq!(["LOCALHOST:9", "[::1]:9", "192.0.2.1", "nixie.example.:443"].map(is_own), [true; 4]);
        assert_eq!(["localhost.example", "127.0.0.1.example", "a.nixie.example", ""].map(is_own), [false; 4]);
    }

    #[test]
    fn a_session_expires_and_its_time_cannot_be_changed() {
        let access = access(serde_json::json!({ "readers": { "a": "0123456789abcdef" } }), "127.0.0.1:1").unwrap();
        let is_valid = |key: &str| access.caller(&headers(&[("cookie", &format!("nixie={key}"))])).is_some();
        let [fresh, old] = [now(), now() - SESSION_LIFETIME].map(|at| session_key("0123456789abcdef", at));
        let prolonged = format!("{}.{}", now(), old.split_once('.').unwrap().1);
        assert_eq!(
            [&*fresh, &old, &prolonged, &session_key("other", now())].map(is_valid),
            [true, false, false, false]
        );
    }

    #[test]
    fn another_port_is_another_site() {
        let is_other = |origin| is_from_another_site(&headers(&[("host", "a.example:1"), ("origin", origin)]));
        let origins = ["http://a.example:1", "http://a.example:2", "http://b.example:1", "null"];
        assert_eq!(origins.map(is_other), [false, true, true, true]);
    }
}
