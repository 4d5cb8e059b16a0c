//! The Rust form of wit/.
//!
//! One world holds the exports of all four, so that the types are generated once. Each exported
//! interface is bound by itself, and each kind of plugin gets a linker with only its own imports.

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "
            package sconce:host;

            world every-kind {
                include sconce:plugin/api@1.0.0;
                include sconce:plugin/template@1.0.0;
                include sconce:plugin/sampler@1.0.0;
                include sconce:plugin/formatter@1.0.0;
                include sconce:plugin/job-worker@1.0.0;
            }
        ",
        world: "sconce:host/every-kind",
        imports: {
            "sconce:plugin/catalog.[method]model.tokenize": async | trappable,
            "sconce:plugin/files": async | trappable,
            "sconce:plugin/http.[method]response.write": async | trappable,
            "sconce:plugin/inference.[method]generation.next": async | trappable,
            "sconce:plugin/inference.attach": async | trappable,
            "sconce:plugin/inference.attach-url": async | trappable,
            "sconce:plugin/inference.chat": async | trappable,
            "sconce:plugin/inference.complete": async | trappable,
            "sconce:plugin/inference.embed": async | trappable,
            "sconce:plugin/inference.rank": async | trappable,
            "sconce:plugin/inference.ready": async | trappable,
            "sconce:plugin/inference.render": async | trappable,
            "sconce:plugin/jobs": async | trappable,
            "sconce:plugin/key-value": async | trappable,
            "sconce:plugin/outbound.[method]reply.read": async | trappable,
            "sconce:plugin/outbound.send": async | trappable,
            default: trappable,
        },
        exports: { default: async },
        with: {
            "sconce:plugin/catalog.model": crate::model::SharedModel,
            "sconce:plugin/decoding.logits": crate::generation::PausedLogits,
            "sconce:plugin/decoding.plan": crate::generation::PlanDraft,
            "sconce:plugin/decoding.turn": crate::generation::SharedTurn,
            "sconce:plugin/http.request": crate::exchange::Request,
            "sconce:plugin/http.response": crate::exchange::SharedOutbox,
            "sconce:plugin/inference.generation": crate::generation::Generation,
            "sconce:plugin/outbound.reply": crate::capability::outbound::Reply,
        },
    });
}

pub(crate) use generated::exports::sconce::plugin::{filters, handler, policies, renderer, worker};
pub(crate) use generated::sconce::plugin::{
    catalog, context, decoding, files, http, inference, jobs, key_value, outbound, types,
};
