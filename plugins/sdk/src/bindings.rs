//! The code that wit-bindgen writes for each world.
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

/// A world that takes the common interfaces from `api`, and any others from where it is told.
macro_rules! world {
    ($name:tt $($with:tt)*) => {
        wit_bindgen::generate!({
            path: "../../wit",
            world: $name,
            pub_export_macro: true,
            with: {
                "sconce:plugin/types@1.0.0": crate::bindings::api::sconce::plugin::types,
                "sconce:plugin/context@1.0.0": crate::bindings::api::sconce::plugin::context,
                "sconce:plugin/catalog@1.0.0": crate::bindings::api::sconce::plugin::catalog,
                "sconce:plugin/key-value@1.0.0": crate::bindings::api::sconce::plugin::key_value,
                "sconce:plugin/files@1.0.0": crate::bindings::api::sconce::plugin::files,
                "sconce:plugin/outbound@1.0.0": crate::bindings::api::sconce::plugin::outbound,
                "sconce:plugin/jobs@1.0.0": crate::bindings::api::sconce::plugin::jobs
                $($with)*
            },
        });
    };
}

pub mod template {
    world!("template");
}

pub mod sampler {
    world!("sampler");
}

pub mod formatter {
    world!("formatter", "sconce:plugin/decoding@1.0.0": crate::bindings::sampler::sconce::plugin::decoding);
}

pub mod job_worker {
    world!("job-worker");
}
