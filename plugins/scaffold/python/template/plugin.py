"""Writes a conversation as lines of "role: text"."""

from sconce import Conversation, Markup, Model, Segment, Text


# Returning None would leave this model to the next template.
def render(model: Model, conversation: Conversation) -> list[Segment] | None:
    prompt: list[Segment] = []
    for message in conversation.messages:
        # Whatever the client wrote is `Text`. Only `Markup` can become a marker's token.
        said = [part for part in message.parts if isinstance(part, Text)]
        prompt += [Text(message.role), Markup(": "), *said, Markup("\n")]
    return [*prompt, Markup("assistant:")]
