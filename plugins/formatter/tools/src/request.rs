//! What a request says of tools.

use sconce_sdk::{Fields, Result, Value, json};
use sconce_syntax::lark;

/// Whether the reply has calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    None,
    Auto,
    /// A named tool is this too, with the other tools left out.
    Required,
}

pub struct Tool {
    pub name: String,
    /// An object.
    pub schema: Value,
    /// Its schema is enforced in full, or else refused.
    pub is_strict: bool,
    /// A grammar holds its arguments to its schema.
    pub is_enforced: bool,
}

pub struct Request {
    /// Never empty.
    pub tools: Vec<Tool>,
    pub choice: Choice,
    pub allows_several: bool,
    /// The constraint on a reply that has no calls, in Lark.
    pub answer: Option<String>,
}

impl Request {
    /// `None` if there are no tools.
    pub fn read(tools: &[String], options: &Fields) -> Result<Option<Self>> {
        let expected = "\"auto\", \"none\", \"required\" or an object with a `name`";
        let choice = options.read("tool_choice", expected, |value| match value.as_str() {
            Some("auto") => Some((Choice::Auto, None)),
            Some("none") => Some((Choice::None, None)),
            Some("required") => Some((Choice::Required, None)),
            _ => Some((Choice::Required, Some(value.get("name")?.as_str()?))),
        })?;
        let (choice, named) = choice.unwrap_or((Choice::Auto, None));

        let read = |(index, tool): (usize, &String)| Tool::read(index, tool, choice);
        let mut tools = tools
            .iter()
            .enumerate()
            .map(read)
            .collect::<Result<Vec<_>>>()?;
        tools.retain(|tool| named.is_none_or(|name| name == tool.name));
        if tools.is_empty() {
            return match (choice, named) {
                (_, Some(_)) => {
                    Err(options.error("tool_choice", "names a tool that is not in `tools`"))
                }
                (Choice::Required, _) => {
                    Err(options.error("tool_choice", "requires a call, but there are no `tools`"))
                }
                _ => Ok(None),
            };
        }
        let parallel = options.boolean("parallel_tool_calls")?.unwrap_or(true);
        Ok(Some(Self {
            tools,
            choice,
            allows_several: parallel && named.is_none(),
            answer: lark::answer(options)?,
        }))
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    /// Whether the reply needs another constraint than the one that it has.
    pub fn needs_grammar(&self) -> bool {
        match self.choice {
            Choice::None => self.answer.is_none(),
            Choice::Required => true,
            Choice::Auto => {
                let any_strict = self.tools.iter().any(|tool| tool.is_strict);
                any_strict || !self.allows_several || self.answer.is_some()
            }
        }
    }
}

impl Tool {
    fn read(index: usize, tool: &str, choice: Choice) -> Result<Self> {
        let mut tool = Value::Object(json::object(tool)?);
        let fields = Fields::at(format!("tools[{index}]"), &tool)?;
        let name = fields.require("name", Fields::string)?.to_owned();
        let is_strict = fields.boolean("strict")?.unwrap_or(false);
        let mut schema = match fields.object("parameters")? {
            Some(_) => tool["parameters"].take(),
            None => json!({"properties": {}, "additionalProperties": false}),
        };
        schema["type"] = "object".into();
        Ok(Self {
            name,
            schema,
            is_strict,
            is_enforced: is_strict || choice == Choice::Required,
        })
    }
}
