//! Which API plugin serves a method and a path.

use std::collections::BTreeMap;
use std::sync::Arc;

use matchit::{InsertError, Router};

use super::Bound;
use crate::LoadError;
use crate::bindings::handler;

const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

/// One entry of a manifest's `routes`, and its plugin.
pub struct Route {
    pub(crate) pattern: String,
    pub(crate) api: Arc<Bound<handler::GuestIndices>>,
}

/// Where a request leads.
pub enum Lookup {
    /// To this route.
    Found(Arc<Route>),
    /// To a path that is served only for other methods.
    WrongMethod {
        /// One of the path's routes, whose plugin can word the refusal.
        route: Arc<Route>,
        /// The value of an `allow` header.
        allowed: String,
    },
    /// Nowhere.
    NotFound,
}

/// The routes of every API plugin in a set, by method.
#[derive(Default)]
pub(crate) struct Routes {
    routers: BTreeMap<&'static str, Router<Arc<Route>>>,
    /// For naming the other party to a conflict.
    all: Vec<Arc<Route>>,
}

impl Routes {
    pub(crate) fn add(
        &mut self,
        api: &Arc<Bound<handler::GuestIndices>>,
        pattern: &str,
        host_paths: &[&str],
    ) -> Result<(), LoadError> {
        let refuse = |fault: &str| {
            let name = api.plugin.name();
            LoadError(format!(
                "the route `{pattern}` of the plugin `{name}` {fault}"
            ))
        };
        let (method, path) = split(pattern).ok_or_else(|| {
            refuse("must be a method and a path, such as `POST /v1/chat/completions`")
        })?;
        if host_paths.contains(&path) {
            return Err(refuse("is one of the server's own"));
        }
        let route = Arc::new(Route {
            pattern: format!("{method} {path}"),
            api: api.clone(),
        });
        let router = self.routers.entry(method).or_default();
        match router.insert(path, route.clone()) {
            Ok(()) => self.all.push(route),
            Err(InsertError::Conflict { with }) => {
                let pattern = format!("{method} {with}");
                let other = self.all.iter().find(|route| route.pattern == pattern);
                let owner = other.map_or(String::new(), |other| {
                    format!(" of the plugin `{}`", other.api.plugin.name())
                });
                return Err(refuse(&format!(
                    "conflicts with `{pattern}`{owner}; remove or disable one of them"
                )));
            }
            Err(error) => return Err(refuse(&format!("is malformed: {error}"))),
        }
        Ok(())
    }

    pub(crate) fn find(&self, method: &str, path: &str) -> Lookup {
        let at = |router: &Router<Arc<Route>>| Some(router.at(path).ok()?.value.clone());
        if let Some(route) = self.routers.get(method).and_then(at) {
            return Lookup::Found(route);
        }
        let others = self.routers.iter();
        let (methods, mut routes): (Vec<&str>, Vec<_>) = others
            .filter_map(|(method, router)| Some((*method, at(router)?)))
            .unzip();
        match routes.pop() {
            Some(route) => Lookup::WrongMethod {
                route,
                allowed: methods.join(", "),
            },
            None => Lookup::NotFound,
        }
    }
}

fn split(pattern: &str) -> Option<(&'static str, &str)> {
    let (method, path) = pattern.trim().split_once(' ')?;
    let method = METHODS.into_iter().find(|known| *known == method)?;
    let path = path.trim_start();
    let plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'?' | b'#');
    (path.starts_with('/') && path.bytes().all(plain)).then_some((method, path))
}
