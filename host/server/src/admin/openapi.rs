//! The OpenAPI document, made from the handlers themselves.

use std::sync::Arc;

use axum::{Extension, Json, Router};
use utoipa::openapi::path::{Operation, PathItem};
use utoipa::openapi::security::SecurityScheme;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::error::ErrorBody;
use crate::http::{App, Area};

const ADMIN_TOKEN: &str = "admin_token";
const API_KEY: &str = "api_key";

/// The routes, and one more that serves their description.
pub fn with_document(routes: Routes) -> Router<Arc<App>> {
    let (router, mut document) = routes.routes(routes!(get_openapi)).split_for_parts();
    document.info = Info::new("Sconce admin API", env!("CARGO_PKG_VERSION"));
    describe_components(&mut document);
    describe_the_guard(&mut document);
    router.layer(Extension(Arc::new(document)))
}

/// This document.
#[utoipa::path(get, path = "/admin/openapi.json", tag = "server",
    responses((status = 200, description = "An OpenAPI document", body = Object)))]
async fn get_openapi(Extension(document): Extension<Arc<OpenApi>>) -> Json<Arc<OpenApi>> {
    Json(document)
}

fn describe_components(document: &mut OpenApi) {
    let components = document.components.get_or_insert_default();
    let mut schemas = vec![(ErrorBody::name().into_owned(), ErrorBody::schema())];
    ErrorBody::schemas(&mut schemas);
    components.schemas.extend(schemas);
    for (name, description) in [
        (ADMIN_TOKEN, "The file `admin-token` in the data folder."),
        (API_KEY, "A tenant's key, from `sconce key add`."),
    ] {
        let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer);
        let bearer = bearer.description(Some(description)).build();
        components.add_security_scheme(name, SecurityScheme::Http(bearer));
    }
}

/// What holds for every operation, and so is written on none.
fn describe_the_guard(document: &mut OpenApi) {
    let body = Content::new(Some(Ref::from_schema_name(ErrorBody::name())));
    let error = ResponseBuilder::new().description("A refusal or a failure");
    let error = error.content("application/json", body).build();
    for (path, item) in &mut document.paths.paths {
        let is_admin = Area::of_path(path) == Area::Admin;
        let scheme = if is_admin { ADMIN_TOKEN } else { API_KEY };
        for operation in operations(item) {
            operation.security = Some(vec![SecurityRequirement::new(scheme, [""; 0])]);
            let responses = &mut operation.responses.responses;
            responses.insert("default".to_owned(), error.clone().into());
        }
    }
}

/// Those of one path, for each method that has one.
pub(super) fn operations(item: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    let methods = [
        &mut item.get,
        &mut item.post,
        &mut item.put,
        &mut item.patch,
        &mut item.delete,
    ];
    methods.into_iter().flatten()
}
