//! How to write tools, calls and results into plain messages.

use crate::CallSyntax;

/// The texts before a list of things, between two of them, and after it.
#[derive(Clone, Copy)]
pub struct Frame(pub [&'static str; 3]);

const HERMES_TOOLS: Frame = Frame([
    "# Tools\n\nYou can call these functions:\n<tools>\n",
    "\n",
    "\n</tools>\n\nTo call one, write its name and arguments as JSON, in a block like this:\n\
     <tool_call>\n{\"name\": \"function_name\", \"arguments\": {\"key\": \"value\"}}\n</tool_call>\n\
     Write one block for each call, and then stop: the results will follow in <tool_response> tags. \
     If no function is needed, answer in plain text.",
]);

/// It opens as the prompt that the model was trained on does. That one goes on to forbid any reply
/// but a call, even to a greeting.
const SMOLLM2_TOOLS: Frame = Frame([
    "You are an expert in composing functions. You have access to the following tools:\n<tools>[",
    ", ",
    "]</tools>\n\nWhen a question needs a tool, reply with nothing but a list of calls in this format:\n\
     <tool_call>[\n{\"name\": \"function_name\", \"arguments\": {\"key\": \"value\"}}\n]</tool_call>\n\
     When it needs none, or once you have the results, answer in plain text.",
]);

const HERMES_CALLS: Frame = Frame([
    "<tool_call>\n",
    "\n</tool_call>\n<tool_call>\n",
    "\n</tool_call>",
]);
const SMOLLM2_CALLS: Frame = Frame(["<tool_call>[", ", ", "]</tool_call>"]);
const GRANITE_CALLS: Frame = Frame(["<|tool_call|>[", ", ", "]"]);

const HERMES_RESULTS: Frame = Frame([
    "<tool_response>\n",
    "\n</tool_response>\n<tool_response>\n",
    "\n</tool_response>",
]);

/// SmolLM2 has no form for results. Without a request it calls again, and it repeats any tags.
const SMOLLM2_RESULTS: Frame = Frame([
    "Here is the result:\n",
    "\n",
    "\n\nThank you. Now please explain the answer to me in a sentence.",
]);

impl Frame {
    /// Around the results of one turn's calls.
    pub fn results(syntax: CallSyntax) -> Self {
        match syntax {
            CallSyntax::SmolLm2 => SMOLLM2_RESULTS,
            _ => HERMES_RESULTS,
        }
    }

    /// Around the tools, each in JSON: the instructions for a syntax that can be taught.
    pub fn tools(syntax: CallSyntax) -> Self {
        match syntax {
            CallSyntax::SmolLm2 => SMOLLM2_TOOLS,
            _ => HERMES_TOOLS,
        }
    }

    /// Around calls, each a JSON object with `name` and `arguments`, if the syntax has that form.
    pub fn calls(syntax: CallSyntax) -> Option<Self> {
        match syntax {
            CallSyntax::Hermes => Some(HERMES_CALLS),
            CallSyntax::SmolLm2 => Some(SMOLLM2_CALLS),
            CallSyntax::Granite => Some(GRANITE_CALLS),
            _ => None,
        }
    }

    /// The items in their frame, as plain text.
    pub fn around(self, items: &[String]) -> String {
        let [before, between, after] = self.0;
        format!("{before}{}{after}", items.join(between))
    }
}
