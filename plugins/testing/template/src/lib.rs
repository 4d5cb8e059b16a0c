//! A template that commits the fault named in the variable `fault`, or in the setting of that name.

mod flawed;

use sconce_sdk::{Conversation, Fields, Model, Result, Segment, Template, context, json};

struct Faulty;

impl Template for Faulty {
    fn render(_model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        let read = |fields: &Fields| Ok(fields.string("fault")?.map(str::to_owned));
        let asked = read(&Fields::new(&json::object(&conversation.variables)?))?;
        match asked.or(context::config(read)?).as_deref() {
            Some("bad-token") => Ok(Some(vec![Segment::Tokens(vec![u32::MAX])])),
            Some("bad-media") => Ok(Some(vec![Segment::Media(7)])),
            Some(fault) => faulty_faults::commit(fault).map(|()| None),
            None => flawed::render(conversation),
        }
    }
}

sconce_sdk::export_template!(Faulty);
