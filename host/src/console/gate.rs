//! Every request to the console passes here.

use std::sync::Arc;
use std::time::Duration;

use axum::Form;
use axum::extract::{FromRequest, Request, State};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use serde::Deserialize;

use super::access::{self, Access, Caller};
use super::error::{ApiError, ApiResult};
use super::{Console, pages};
use crate::clock::now;

/// Somebody who is not signed in yet has this long to send the form.
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(10);
const SIGN_IN: &str = include_str!("../../console/sign-in.html");
/// Trusted types make the browser refuse any text that a script would put into a page as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
/// The sign-in page has no script, and can load nothing.
const SIGN_IN_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'";

#[derive(Deserialize)]
struct SignIn {
    /// A form with no token signs out.
    token: Option<String>,
}

pub async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = admit(&console, request, next).await.into_response();
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn admit(console: &Console, mut request: Request, next: Next) -> ApiResult {
    let forbidden = |cause: &str| Err(ApiError::new(StatusCode::FORBIDDEN, cause));
    let access = console.access.as_ref().map_err(ApiError::unknown)?;
    let headers = request.headers();
    let is_page = pages::is_page(request.uri().path());
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if !access.is_own_host(headers) {
        return forbidden("nixie does not know the name in the Host header; add it to `admin.hosts`");
    }
    // A link in a chat may open a page, which does nothing by itself.
    let is_link = is_page && only_reads && access::text(headers, "sec-fetch-dest") == Some("document");
    if access::is_from_another_site(headers) && !is_link {
        return forbidden("the request comes from another site; use the console at its own address");
    }
    if is_page && request.method() == Method::POST {
        return sign_in(console, access, request).await;
    }
    let Some(caller) = caller(console, access, headers) else {
        let cause = "this needs a token from `admin.readers` or `admin.operators`; send `Authorization: Bearer TOKEN`";
        let error = ApiError::new(StatusCode::UNAUTHORIZED, cause);
        let asked = if is_page { sign_in_page("") } else { error.into_response() };
        return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], asked).into_response());
    };
    if !only_reads && !caller.may_act {
        return forbidden("this token can only read; use one from `admin.operators`");
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn caller(console: &Console, access: &Access, headers: &HeaderMap) -> Option<Caller> {
    let signed_out_at = |name| console.sign_outs.last(console.backend(), name);
    let caller = access.caller(headers)?;
    let is_valid = caller.signed_in_at.is_none_or(|at| at > signed_out_at(&caller.name));
    is_valid.then_some(caller)
}

/// The form is posted to the page that was asked for, so that a pasted link survives it.
async fn sign_in(console: &Console, access: &Access, request: Request) -> ApiResult {
    let page = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
    let headers = request.headers().clone();
    let form = tokio::time::timeout(SIGN_IN_TIMEOUT, Form::<SignIn>::from_request(request, &())).await;
    let Ok(Ok(Form(SignIn { token }))) = form else { return Err(ApiError::malformed("post the form with a `token`")) };
    // The clocks of two instances may differ, so neither time is simply now.
    let session_key = if let Some(token) = token {
        let Some(holder) = access.holder_of(&token) else { return Ok(sign_in_page("nixie does not know that token.")) };
        Some(access::session_key(&token, now().max(console.sign_outs.last(console.backend(), &holder.name) + 1)))
    } else {
        if let Some(Caller { name, signed_in_at: Some(at), .. }) = caller(console, access, &headers) {
            console.sign_outs.add(console.backend(), &name, now().max(at));
        }
        None
    };
    Ok(([(header::SET_COOKIE, cookie(&headers, session_key))], Redirect::to(&page)).into_response())
}

fn cookie(headers: &HeaderMap, session_key: Option<String>) -> String {
    let is_secure = access::text(headers, "origin").is_some_and(|origin| origin.starts_with("https:"));
    format!(
        "{}={}; Path=/; HttpOnly; SameSite=Lax{}{}",
        access::cookie_name(headers),
        session_key.as_deref().unwrap_or_default(),
        if is_secure { "; Secure" } else { "" },
        if session_key.is_none() { "; Max-Age=0" } else { "" },
    )
}

fn sign_in_page(problem: &'static str) -> Response {
    let page = Html(SIGN_IN.replace("<!-- problem -->", problem));
    (StatusCode::UNAUTHORIZED, [(header::CONTENT_SECURITY_POLICY, SIGN_IN_POLICY)], page).into_response()
}
