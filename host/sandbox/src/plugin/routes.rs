//! Which API plugin serves a method and a path.

use std::collections::BTreeMap;
use std::sync::Arc;

use matchit::{InsertError, Router};

use crate::{LoadError, Mount, Plugin};

const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

/// One entry of a manifest's `routes`, and its plugin.
pub struct Route {
    pub(crate) pattern: String,
    pub(crate) api: Arc<Plugin>,
    pub(crate) mount: Mount,
}

impl Route {
    /// The plugin that serves it.
    pub fn plugin(&self) -> &Plugin {
        &self.api
    }

    /// The one of that plugin's mounts that it is below.
    pub fn mount(&self) -> &Mount {
        &self.mount
    }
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

impl Lookup {
    /// The route whose plugin answers, or words the refusal.
    pub fn route(self) -> Option<Arc<Route>> {
        match self {
            Self::Found(route) | Self::WrongMethod { route, .. } => Some(route),
            Self::NotFound => None,
        }
    }
}

/// The routes of every API plugin in a set, by mount. Those of different mounts cannot conflict.
#[derive(Default)]
pub(super) struct Routes(BTreeMap<Mount, Table>);

impl Routes {
    pub(super) fn add(&mut self, api: &Arc<Plugin>, host_paths: &[&str]) -> Result<(), LoadError> {
        for mount in &api.mounts {
            for pattern in &api.manifest().routes {
                let table = self.0.entry(mount.clone()).or_default();
                table.add(api, mount, pattern, host_paths)?;
            }
        }
        Ok(())
    }

    /// The longest mount that has the path wins.
    pub(super) fn find(&self, site: &str, method: &str, path: &str) -> Lookup {
        let mounts = self.0.iter().rev().filter(|(mount, _)| mount.site == site);
        mounts
            .filter_map(|(mount, table)| Some(table.find(method, below(&mount.prefix, path)?)))
            .find(|lookup| !matches!(lookup, Lookup::NotFound))
            .unwrap_or(Lookup::NotFound)
    }

    pub(super) fn first_on(&self, site: &str) -> Option<Arc<Route>> {
        let (_, table) = self.0.iter().find(|(mount, _)| mount.site == site)?;
        table.all.first().cloned()
    }
}

/// The rest of a path that lies at or below a prefix.
pub(crate) fn below<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(prefix.trim_end_matches('/'))? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    }
}

/// The routes below one prefix, by method.
#[derive(Default)]
struct Table {
    routers: BTreeMap<&'static str, Router<Arc<Route>>>,
    /// For naming the other party to a conflict.
    all: Vec<Arc<Route>>,
}

impl Table {
    fn add(
        &mut self,
        api: &Arc<Plugin>,
        mount: &Mount,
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
        let is_whole = |part: &str| part.starts_with('{') && part.ends_with('}');
        if !(path.split('/')).all(|part| is_whole(part) || !part.contains(['{', '}'])) {
            return Err(refuse(
                "has a placeholder that is not a whole segment, as in `/files/{id}`",
            ));
        }
        let whole = format!("{}{path}", mount.prefix);
        let may_clash = mount.site.is_empty() && !api.is_own();
        if may_clash && host_paths.iter().any(|own| below(own, &whole).is_some()) {
            return Err(refuse("is one of the server's own"));
        }
        let route = Arc::new(Route {
            pattern: format!("{method} {path}"),
            api: api.clone(),
            mount: mount.clone(),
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
                    "conflicts with `{pattern}`{owner}; remove or disable one of them, or mount it elsewhere"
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
