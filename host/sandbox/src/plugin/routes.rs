//! Which API plugin serves a method and a path.

use std::collections::BTreeMap;
use std::sync::Arc;

use matchit::{InsertError, Router};

use crate::{LoadError, Plugin};

const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

/// One entry of a manifest's `routes`, and its plugin.
pub struct Route {
    pub(crate) pattern: String,
    pub(crate) api: Arc<Plugin>,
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

/// The routes of every API plugin in a set, by mount. Those of different mounts cannot conflict.
#[derive(Default)]
pub(super) struct Routes(BTreeMap<String, Mount>);

impl Routes {
    pub(super) fn add(
        &mut self,
        api: &Arc<Plugin>,
        pattern: &str,
        host_paths: &[&str],
    ) -> Result<(), LoadError> {
        let mount = self.0.entry(api.mount().to_owned()).or_default();
        mount.add(api, pattern, host_paths)
    }

    /// The longest mount that has the path wins.
    pub(super) fn find(&self, method: &str, path: &str) -> Lookup {
        let mounts = self.0.iter().rev();
        mounts
            .filter_map(|(prefix, mount)| Some(mount.find(method, below(prefix, path)?)))
            .find(|lookup| !matches!(lookup, Lookup::NotFound))
            .unwrap_or(Lookup::NotFound)
    }
}

/// The rest of a path that lies at or below a prefix.
pub(crate) fn below<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(prefix.trim_end_matches('/'))? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    }
}

/// A tenant's own plugin is never at the root, where it could take the operator's routes.
pub(super) fn check_mount(plugin: &str, mount: &str, is_own: bool) -> Result<(), LoadError> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte);
    let is_prefix = mount.starts_with('/') && !mount.ends_with('/') && mount.bytes().all(plain);
    if is_prefix || (mount.is_empty() && !is_own) {
        return Ok(());
    }
    Err(LoadError::new(format!(
        "the plugin `{plugin}` must be mounted under a prefix such as `/a/b`, not {mount:?}"
    )))
}

/// The routes below one prefix, by method.
#[derive(Default)]
struct Mount {
    routers: BTreeMap<&'static str, Router<Arc<Route>>>,
    /// For naming the other party to a conflict.
    all: Vec<Arc<Route>>,
}

impl Mount {
    fn add(
        &mut self,
        api: &Arc<Plugin>,
        pattern: &str,
        host_paths: &[&str],
    ) -> Result<(), LoadError> {
        let refuse = |fault: &str| {
            let name = api.name();
            LoadError::new(format!(
                "the route `{pattern}` of the plugin `{name}` {fault}"
            ))
        };
        let (method, path) = split(pattern).ok_or_else(|| {
            refuse("must be a method and a path, such as `POST /v1/chat/completions`")
        })?;
        let whole = format!("{}{path}", api.mount());
        if !api.is_own() && host_paths.iter().any(|own| below(own, &whole).is_some()) {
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
                    format!(" of the plugin `{}`", other.api.name())
                });
                return Err(refuse(&format!(
                    "conflicts with `{pattern}`{owner}; remove or disable one of them"
                )));
            }
            Err(error) => return Err(refuse(&format!("is malformed: {error}"))),
        }
        Ok(())
    }

    fn find(&self, method: &str, path: &str) -> Lookup {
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
