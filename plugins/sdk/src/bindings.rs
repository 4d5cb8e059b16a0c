//! The code that wit-bindgen writes for the four worlds.
//!
//! Each interface is generated once, by the first world here that has it. Imports that a plugin
//! never calls are dropped when it is linked.

#![allow(missing_docs, unsafe_code)]

pub mod api {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "api",
        pub_export_macro: true,
        additional_derives: [PartialEq],
        generate_unused_types: true,
    });
}

pub mod template {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "template",
        pub_export_macro: true,
        with: {
            "sconce:plugin/types@1.0.0": crate::bindings::api::sconce::plugin::types,
            "sconce:plugin/context@1.0.0": crate::bindings::api::sconce::plugin::context,
            "sconce:plugin/catalog@1.0.0": crate::bindings::api::sconce::plugin::catalog,
            "sconce:plugin/key-value@1.0.0": crate::bindings::api::sconce::plugin::key_value,
            "sconce:plugin/files@1.0.0": crate::bindings::api::sconce::plugin::files,
            "sconce:plugin/outbound@1.0.0": crate::bindings::api::sconce::plugin::outbound,
        },
    });
}

pub mod sampler {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "sampler",
        pub_export_macro: true,
        with: {
            "sconce:plugin/types@1.0.0": crate::bindings::api::sconce::plugin::types,
            "sconce:plugin/context@1.0.0": crate::bindings::api::sconce::plugin::context,
            "sconce:plugin/catalog@1.0.0": crate::bindings::api::sconce::plugin::catalog,
            "sconce:plugin/key-value@1.0.0": crate::bindings::api::sconce::plugin::key_value,
            "sconce:plugin/files@1.0.0": crate::bindings::api::sconce::plugin::files,
            "sconce:plugin/outbound@1.0.0": crate::bindings::api::sconce::plugin::outbound,
        },
    });
}

pub mod formatter {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "formatter",
        pub_export_macro: true,
        with: {
            "sconce:plugin/types@1.0.0": crate::bindings::api::sconce::plugin::types,
            "sconce:plugin/context@1.0.0": crate::bindings::api::sconce::plugin::context,
            "sconce:plugin/catalog@1.0.0": crate::bindings::api::sconce::plugin::catalog,
            "sconce:plugin/key-value@1.0.0": crate::bindings::api::sconce::plugin::key_value,
            "sconce:plugin/files@1.0.0": crate::bindings::api::sconce::plugin::files,
            "sconce:plugin/outbound@1.0.0": crate::bindings::api::sconce::plugin::outbound,
            "sconce:plugin/decoding@1.0.0": crate::bindings::sampler::sconce::plugin::decoding,
        },
    });
}
