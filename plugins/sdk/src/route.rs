//! Telling a plugin's routes apart.

use percent_encoding::percent_decode_str;

use crate::Error;

/// A request's method and path.
#[derive(Clone, Debug)]
pub struct Route {
    method: String,
    path: String,
}

impl Route {
    /// `path` is still percent-encoded.
    pub fn new(method: String, path: String) -> Self {
        Self { method, path }
    }

    /// Matches a route as the manifest writes it, such as `GET /v1/models/{*id}`, and returns the
    /// decoded values of its placeholders.
    pub fn captures(&self, route: &str) -> Option<Vec<String>> {
        let (_, pattern) = route
            .split_once(' ')
            .filter(|(method, _)| *method == self.method)?;
        let mut segments = self
            .path
            .split('/')
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy());
        let mut values = Vec::new();
        for expected in pattern.split('/') {
            if expected.starts_with("{*") {
                values.push(segments.by_ref().collect::<Vec<_>>().join("/"));
            } else if expected.starts_with('{') {
                values.push(segments.next()?.into_owned());
            } else if segments.next()? != expected {
                return None;
            }
        }
        (segments.next().is_none() && values.iter().all(|value| !value.is_empty()))
            .then_some(values)
    }

    /// Whether it matches a route as the manifest writes it.
    pub fn is(&self, route: &str) -> bool {
        self.captures(route).is_some()
    }

    /// The 404 for a request that matched nothing.
    pub fn not_found(&self) -> Error {
        Error::new(
            404,
            "not_found",
            format!("there is no route {} {}", self.method, self.path),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captures(path: &str, route: &str) -> Option<Vec<String>> {
        Route::new("GET".to_owned(), path.to_owned()).captures(route)
    }

    #[test]
    fn placeholders_are_decoded() {
        assert_eq!(
            captures("/jobs/a%20b/result", "GET /jobs/{id}/result").unwrap(),
            ["a b"]
        );
        assert_eq!(
            captures("/models/org/name", "GET /models/{*id}").unwrap(),
            ["org/name"]
        );
        assert_eq!(
            captures("/models/org%2Fname", "GET /models/{*id}").unwrap(),
            ["org/name"]
        );
    }

    #[test]
    fn the_whole_route_must_match() {
        assert_eq!(captures("/models", "GET /models"), Some(Vec::new()));
        assert_eq!(captures("/models", "POST /models"), None);
        assert_eq!(captures("/models/a", "GET /models"), None);
        assert_eq!(captures("/models", "GET /models/{*id}"), None);
        assert_eq!(captures("/models/", "GET /models/{id}"), None);
    }
}
