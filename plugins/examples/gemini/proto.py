"""Google's ways of writing JSON."""

import base64
import re
from typing import Any

from sconce import Fields

COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
AS_THEY_ARE = ("title", "description", "required", "pattern", "minimum", "maximum", "default")


class Proto(Fields):
    """Keys are in camelCase or snake_case, and a list of one object may be that object alone."""

    def __init__(self, values: dict[str, Any], path: str = "") -> None:
        super().__init__({camel_case(key): value for key, value in values.items()}, path)
        self.as_written = values

    def objects(self, key: str) -> list["Proto"]:
        return (
            [self.object(key)] if isinstance(self.values.get(key), dict) else super().objects(key)
        )

    def without(self, *keys: str) -> dict[str, Any]:
        """With the keys as they were written, since samplers know their options so."""
        pairs = self.as_written.items()
        return {key: one for key, one in pairs if one is not None and camel_case(key) not in keys}

    def data(self, key: str) -> bytes:
        """Base64 in either alphabet, with or without its padding."""
        text = "".join(self.require(key, str).split()).rstrip("=")
        try:
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        except ValueError:
            raise self.error(key, "is not valid base64") from None


def camel_case(key: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), key) if "_" in key else key


def json_schema(schema: Proto) -> dict[str, Any]:
    """Gemini's schemas are a part of OpenAPI's: types in upper case, `nullable`, and so on."""
    for key in filter(schema.__contains__, ("ref", "$ref")):
        raise schema.error(key, "is not supported; give a JSON Schema in its place")
    made = {key: schema.values[key] for key in AS_THEY_ARE if key in schema}
    if kind := (schema.get("type", str) or "").lower().removeprefix("type_unspecified"):
        made["type"] = kind
    if schema.get("format", str) in ("date", "time", "date-time"):
        made["format"] = schema.values["format"]
    for key in filter(schema.__contains__, COUNTS):
        # Integers of 64 bits may be written as strings.
        is_digits = re.fullmatch("[0-9]{1,18}", str(schema.values[key]))
        made[key] = int(schema.values[key]) if is_digits else schema.require(key, int)
    if choices := schema.get("enum", list):
        made["enum"] = [number_in(one) if kind in ("integer", "number") else one for one in choices]
    if "items" in schema:
        made["items"] = json_schema(schema.object("items"))
    if "anyOf" in schema:
        made["anyOf"] = list(map(json_schema, schema.objects("anyOf")))
    if "properties" in schema:
        # These keys are the user's names, which stay as they are.
        named = Fields(schema.require("properties", dict), f"{schema.path}.properties")
        ordered = [
            *filter(named.__contains__, schema.strings("propertyOrdering")),
            *named.without(),
        ]
        made["properties"] = {
            name: json_schema(Proto(named.require(name, dict), f"{named.path}.{name}"))
            for name in dict.fromkeys(ordered)
        }
        made["additionalProperties"] = schema.values.get("additionalProperties") or False
    return {"anyOf": [made, {"type": "null"}]} if schema.get("nullable", bool) else made


def number_in(choice: object) -> object:
    """An `enum` has strings, also for numbers."""
    if isinstance(choice, str) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?", choice):
        return float(choice) if "." in choice else int(choice)
    return choice
