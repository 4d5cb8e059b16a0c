//! Which syntax a model calls tools in. Its chat template tells.

use sconce_sdk::{Fields, Result};

/// The ways to write a tool call. docs/formats.md has an example of each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallSyntax {
    /// An object between `<tool_call>` tags.
    Hermes,
    /// A list of objects between `<tool_call>` tags.
    SmolLm2,
    /// A list of objects after `<|tool_call|>`.
    Granite,
    /// A list of objects after `[TOOL_CALLS]`.
    Mistral,
    /// `[TOOL_CALLS]name[ARGS]{…}`.
    MistralArgs,
    /// An object that is the whole reply.
    Llama3,
    /// `<function=name>` with a `<parameter=key>` for each argument.
    QwenXml,
    /// A name, with `<arg_key>` and `<arg_value>` for each argument.
    Glm,
    /// A message to a recipient.
    Harmony,
}

/// Each syntax's name, and what a template that uses it contains. The first match holds.
const KNOWN: [(CallSyntax, &str, &[&str]); 9] = [
    (CallSyntax::Harmony, "harmony", &["<|channel|>"]),
    (CallSyntax::Glm, "glm", &["<arg_key>"]),
    (
        CallSyntax::QwenXml,
        "qwen-xml",
        &["<tool_call>", "<parameter="],
    ),
    (
        CallSyntax::MistralArgs,
        "mistral-args",
        &["[TOOL_CALLS]", "[ARGS]"],
    ),
    (CallSyntax::Mistral, "mistral", &["[TOOL_CALLS]"]),
    (CallSyntax::SmolLm2, "smollm2", &["<tool_call>["]),
    (CallSyntax::Hermes, "hermes", &["<tool_call>"]),
    (CallSyntax::Granite, "granite", &["<|tool_call|>"]),
    (
        CallSyntax::Llama3,
        "llama3",
        &["ipython", "\"parameters\": "],
    ),
];

impl CallSyntax {
    /// The syntax that a model with this template is asked to use.
    pub fn of(template: &str) -> Self {
        Self::native(template).unwrap_or_else(|| Self::taught(template))
    }

    /// The template's own syntax, if it shows tools and the syntax is a known one.
    pub fn native(template: &str) -> Option<Self> {
        let (syntax, ..) = KNOWN
            .iter()
            .find(|(.., signs)| signs.iter().all(|sign| template.contains(sign)))?;
        reads_variable(template, "tools").then_some(*syntax)
    }

    /// The syntax to teach a model whose template has none of its own.
    pub fn taught(template: &str) -> Self {
        // SmolLM3 goes by the same name, but thinks, and was trained on Hermes' syntax.
        if template.contains("named SmolLM") && !template.contains("<think>") {
            Self::SmolLm2
        } else {
            Self::Hermes
        }
    }

    /// Reads a setting that names a syntax.
    pub fn read(config: &Fields, key: &str) -> Result<Option<Self>> {
        let names = KNOWN.map(|(_, name, _)| name).join(", ");
        config.read(key, format_args!("one of {names}"), |value| {
            let (syntax, ..) = KNOWN.iter().find(|(_, name, _)| value == name)?;
            Some(*syntax)
        })
    }
}

/// Whether a Jinja template has `name` in its code, as opposed to its prose and strings.
fn reads_variable(template: &str, name: &str) -> bool {
    let is_word = |next: char| next.is_alphanumeric() || next == '_' || next == '.';
    let (mut rest, mut in_code) = (template, false);
    while let Some(next) = rest.chars().next() {
        let length = match (in_code, rest.get(..2), next) {
            (false, Some("{#"), _) => rest.find("#}").unwrap_or(rest.len()),
            (false, Some("{{" | "{%"), _) | (true, Some("}}" | "%}"), _) => {
                in_code = !in_code;
                2
            }
            (true, _, '"' | '\'') => string_length(rest, next),
            (true, ..) if is_word(next) => {
                let length = rest.find(|next| !is_word(next)).unwrap_or(rest.len());
                if &rest[..length] == name {
                    return true;
                }
                length
            }
            _ => next.len_utf8(),
        };
        rest = &rest[length..];
    }
    false
}

fn string_length(code: &str, quote: char) -> usize {
    let mut escaped = false;
    for (at, next) in code.char_indices().skip(1) {
        if next == quote && !escaped {
            return at + 1;
        }
        escaped = next == '\\' && !escaped;
    }
    code.len()
}

#[cfg(test)]
mod tests {
    use super::CallSyntax::*;
    use super::*;

    #[test]
    fn only_code_reads_tools() {
        let native = |rest| CallSyntax::native(&format!("<tool_call>é{rest}"));
        assert_eq!(native("{%- if 'a%}' and tools %}"), Some(Hermes));
        for rest in [
            "Use tools.",
            r#"{{ 'it\'s tools' }}{# {{ tools }} #}"#,
            "{{ message.tools }}{{ xml_tools }} tools",
        ] {
            assert_eq!(native(rest), None, "{rest}");
        }
    }

    #[test]
    fn a_model_with_no_known_syntax_is_taught_one() {
        assert_eq!(CallSyntax::of("{{ tools }} <|START_ACTION|>"), Hermes);
        assert_eq!(CallSyntax::of("an assistant named SmolLM"), SmolLm2);
    }

    #[test]
    #[ignore = "needs SCONCE_SAMPLES"]
    fn published_templates_are_recognized() {
        let samples = std::env::var("SCONCE_SAMPLES").unwrap();
        for (file, native) in [
            ("GLM-4.6", Some(Glm)),
            ("HuggingFaceTB-SmolLM3-3B", None),
            ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", Some(Hermes)),
            ("Qwen-Qwen2.5-7B-Instruct", Some(Hermes)),
            ("Qwen-Qwen3-0.6B", Some(Hermes)),
            ("Qwen3.5-4B", Some(QwenXml)),
            ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", None),
            ("google-gemma-2-2b-it", None),
            ("ibm-granite-granite-3.3-2B-Instruct", Some(Granite)),
            ("meta-llama-Llama-3.1-8B-Instruct", Some(Llama3)),
            ("meta-llama-Llama-3.2-3B-Instruct", Some(Llama3)),
            ("microsoft-Phi-3.5-mini-instruct", None),
            ("mistralai-Mistral-Nemo-Instruct-2407", Some(Mistral)),
            ("openai-gpt-oss-120b", Some(Harmony)),
        ] {
            let path = format!("{samples}/chat-templates/{file}.jinja");
            let template = std::fs::read_to_string(path).unwrap();
            assert_eq!(CallSyntax::native(&template), native, "{file}");
            assert_eq!(CallSyntax::taught(&template), Hermes, "{file}");
        }
    }
}
