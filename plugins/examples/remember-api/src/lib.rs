//! Chats that the server remembers: `POST /chats/{id}` with `{"say": "..."}` adds a turn, and
//! `DELETE` forgets the chat. The host keeps each tenant's chats apart.

use sconce_sdk::{
    Api, Conversation, Fields, Message, Reply, Request, Response, Result, Value, inference, json,
    key_value,
};

const DAY_MS: u64 = 24 * 3600 * 1000;

struct Remember;

impl Api for Remember {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let route = request.route();
        if let Some(id) = route.captures("DELETE /chats/{id}") {
            key_value::delete(&id[0])?;
            return response.send_json(200, &json!({}));
        }
        let id = route.captures("POST /chats/{id}");
        let id = &id.ok_or_else(|| route.not_found())?[0];
        let body = request.json()?;
        let said = Fields::new(&body).require("say", Fields::string)?;

        let mut messages = Vec::new();
        for turn in turns(key_value::get_json(id)?) {
            let text = |role| Message::text(role, turn[role].as_str().unwrap_or_default());
            messages.extend([text("user"), text("assistant")]);
        }
        messages.push(Message::text("user", said));
        let (model, options) = (inference::open(None)?, json!(body).to_string());
        let generation = inference::chat(&model, &Conversation::new(messages), &options)?;
        let reply = Reply::whole(&generation)?.text();

        key_value::update_json(id, Some(DAY_MS), |stored| {
            let mut turns = turns(stored);
            turns.push(json!({ "user": said, "assistant": reply }));
            Ok(turns.into())
        })?;
        response.send_json(200, &json!({ "reply": reply }))
    }
}

fn turns(stored: Value) -> Vec<Value> {
    stored.as_array().cloned().unwrap_or_default()
}

sconce_sdk::export_api!(Remember);
