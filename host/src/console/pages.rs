//! The files of `host/console`. Every page is the same shell, whose script draws it from the API.

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use hyper::header::CONTENT_TYPE;

const SHELL: &str = include_str!("../../console/index.html");
const PAGES: [&str; 8] =
    ["/", "/waiting", "/letters", "/letters/{id}", "/repair", "/batches/{batch}", "/audit", "/plugins"];

macro_rules! assets {
    ($($kind:literal: [$($file:literal),*],)*) => {
        [$($((concat!("/assets/", $file), $kind, include_str!(concat!("../../console/", $file))),)*)*]
    };
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let assets = assets! {
        "image/svg+xml": ["icon.svg"],
        "text/css; charset=utf-8": ["base.css", "pages.css", "phone.css"],
        "text/javascript; charset=utf-8": [
            "api.js", "audit.js", "batch.js", "chart.js", "diff.js", "dom.js", "drafts.js", "dry-run.js", "filters.js",
            "flow.js", "letter.js", "letters.js", "live.js", "main.js", "overview.js", "plugins.js", "repair.js",
            "waiting.js", "words.js"
        ],
    };
    let openapi = ("/api/v1/openapi.yaml", "text/yaml; charset=utf-8", include_str!("../../console/openapi.yaml"));
    let router = PAGES.into_iter().fold(Router::new(), |router, page| router.route(page, get(Html(SHELL))));
    assets
        .into_iter()
        .chain([openapi])
        .fold(router, |router, (path, kind, text)| router.route(path, get(([(CONTENT_TYPE, kind)], text))))
}

pub fn is_page(path: &str) -> bool {
    PAGES.iter().any(|page| page.split_once('{').map_or(*page == path, |(start, _)| path.starts_with(start)))
}
