//! Content blocks that hold text and images, wherever they stand.

use sconce_sdk::{Error, Fields, Part, Result, Value, inference};

use crate::tools::Tools;

/// One entry of a `content`.
pub enum Item<'a> {
    /// A string, which stands for a text block.
    Text(&'a str),
    Block(Fields<'a>),
}

/// The entries under a key that holds a string or a list of blocks.
pub fn items<'a>(holder: &Fields<'a>, key: &str) -> Result<Vec<Item<'a>>> {
    let item = |(index, value): (usize, &'a Value)| match value {
        Value::String(text) => Ok(Item::Text(text)),
        _ => Fields::at(holder.name(&format!("{key}[{index}]")), value).map(Item::Block),
    };
    match holder.get(key) {
        None => Ok(Vec::new()),
        Some(Value::String(text)) => Ok(vec![Item::Text(text)]),
        Some(Value::Array(list)) => list.iter().enumerate().map(item).collect(),
        Some(_) => Err(holder.error(key, "must be a string or a list of content blocks")),
    }
}

/// The parts of all the entries under a key.
pub fn parts(holder: &Fields, key: &str, tools: &mut Tools) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for item in items(holder, key)? {
        add(&item, &mut parts, tools)?;
    }
    Ok(parts)
}

/// Adds what an entry says to `parts`.
pub fn add(item: &Item, parts: &mut Vec<Part>, tools: &mut Tools) -> Result<()> {
    let block = match item {
        Item::Text(text) => {
            say(text, parts);
            return Ok(());
        }
        Item::Block(block) => block,
    };
    match block.require("type", Fields::string)? {
        "text" => say(block.require("text", Fields::string)?, parts),
        "image" => parts.push(image(&block.require("source", Fields::object)?)?),
        "document" => {
            let body = document(&block.require("source", Fields::object)?, tools)?;
            enclose(block, "document", ["title", "context"], body, parts)?;
        }
        "search_result" => {
            let body = self::parts(block, "content", tools)?;
            enclose(block, "search_result", ["source", "title"], body, parts)?;
        }
        "tool_reference" => {
            let name = block.require("tool_name", Fields::string)?;
            tools.offer(name, true);
            say(&format!("The tool {name} can now be called.\n"), parts);
        }
        "tool_addition" => tools.change(block, true)?,
        "tool_removal" => tools.change(block, false)?,
        _ => {
            let complaint = "is not a kind of block that this server takes there: \
                             send text, images, text documents, thinking, tool use and tool results";
            return Err(block.error("type", complaint));
        }
    }
    Ok(())
}

fn say(text: &str, parts: &mut Vec<Part>) {
    if !text.is_empty() {
        parts.push(Part::Text(text.to_owned()));
    }
}

fn image(source: &Fields) -> Result<Part> {
    let (key, attach): (_, fn(&str) -> _) = match source.require("type", Fields::string)? {
        "base64" => ("data", inference::attach_base64),
        "url" => ("url", inference::attach_url),
        _ => return Err(source.error("type", "must be \"base64\" or \"url\"")),
    };
    let named = |error: Error| error.about(&source.name(key));
    let media = attach(source.require(key, Fields::string)?).map_err(named)?;
    Ok(Part::Media(media))
}

fn document(source: &Fields, tools: &mut Tools) -> Result<Vec<Part>> {
    match source.require("type", Fields::string)? {
        "text" => parts(source, "data", tools),
        "content" => parts(source, "content", tools),
        _ => Err(source.error(
            "type",
            "must be \"text\" or \"content\": send a PDF as its text, or its pages as images",
        )),
    }
}

/// Sets a document apart from the text around it, under what the block says of it.
fn enclose(
    block: &Fields,
    tag: &str,
    keys: [&str; 2],
    body: Vec<Part>,
    parts: &mut Vec<Part>,
) -> Result<()> {
    let mut head = format!("<{tag}>\n");
    for key in keys {
        head.extend(block.string(key)?.map(|value| format!("{key}: {value}\n")));
    }
    say(&head, parts);
    for part in body {
        parts.extend([part, Part::Text("\n".into())]);
    }
    say(&format!("</{tag}>\n"), parts);
    Ok(())
}
