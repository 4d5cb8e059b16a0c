//! What a grammar allows, on a vocabulary of the bytes and a few more.

use serde_json::{Value, json};

use super::{Constraint::*, *};

const END: u32 = 256;
const OTHER_END: u32 = 257;
const CALL: u32 = 258;
const SPACED_YES: u32 = 259;

fn vocabulary() -> Vocabulary {
    let words = ["<|end|>", "<|eot|>", "[CALL]", " yes"];
    let bytes = (0..=255).map(|byte| vec![byte]);
    let tokens = bytes.chain(words.map(|word| word.as_bytes().to_vec()));
    let markers = (END..).zip(words.map(str::to_owned)).take(3);
    Vocabulary::new(tokens.collect(), &Vec::from_iter(markers)).unwrap()
}

fn matcher(constraint: &Constraint, stop_tokens: &[u32]) -> Matcher {
    let grammar = Grammar::compile(constraint, &vocabulary()).unwrap();
    Matcher::new(&grammar, stop_tokens.to_vec(), false)
}

fn tokens(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

fn members(mask: &[u32]) -> Vec<u32> {
    let has = |token: &u32| mask[*token as usize / 32] >> (token % 32) & 1 == 1;
    (0..32 * mask.len() as u32).filter(has).collect()
}

fn after(matcher: &mut Matcher, drawn: &[u32]) -> Vec<u32> {
    members(&matcher.masks(drawn, &[]).unwrap()[0])
}

fn accepts(constraint: &Constraint, text: &str) -> bool {
    let masks = matcher(constraint, &[END]).masks(&[], &tokens(text));
    let masks = masks.unwrap();
    masks.len() > text.len() && members(&masks[text.len()]).contains(&END)
}

fn refusal(constraint: Constraint) -> String {
    let error = Grammar::compile(&constraint, &vocabulary()).unwrap_err();
    error.to_string()
}

#[test]
fn text_never_matches_a_marker() {
    for (constraint, start) in [
        (JsonSchema(json!({"type": "string"})), "\""),
        (Regex("(?s:.*)!".into()), ""),
        (
            Lark("start: ANY \"!\"\nANY: ~/(?s:.*)!(?s:.*)/".into()),
            "a",
        ),
    ] {
        let allowed = after(&mut matcher(&constraint, &[END]), &tokens(start));
        assert!(allowed.contains(&b'<'.into()) && allowed.contains(&SPACED_YES));
        for token in [255, END, OTHER_END, CALL] {
            assert!(!allowed.contains(&token), "{constraint:?}: {token}");
        }
    }
}

#[test]
fn stop_tokens_come_only_where_the_reply_is_whole() {
    let regex = Regex("ab?".into());
    let mut stopping = matcher(&regex, &[END, OTHER_END]);
    assert_eq!(after(&mut stopping, &[]), [97]);
    assert_eq!(after(&mut stopping, &[97]), [98, END, OTHER_END]);
    assert_eq!(after(&mut stopping, &[98]), [END, OTHER_END]);
    assert!(after(&mut matcher(&regex, &[]), &[97, 98]).is_empty());

    // It would be left out of the reply.
    let mut needs_its_stop = matcher(&Regex("a[bc]".into()), &[98]);
    assert_eq!(after(&mut needs_its_stop, &[97]), [99]);
}

#[test]
fn markers_are_named_by_id_or_spelling_and_one_that_stops_must_complete_the_grammar() {
    let grammar = Lark("start: <[258]> <[256-257]>* \"<|x|>\" <|eot|> // <|y|>".into());
    let mut matcher = matcher(&grammar, &[END, OTHER_END]);
    assert_eq!(after(&mut matcher, &[]), [CALL]);
    assert_eq!(after(&mut matcher, &[CALL]), tokens("<"));
    assert_eq!(after(&mut matcher, &tokens("<|x|>")), [OTHER_END]);
}

#[test]
fn a_first_space_that_the_client_will_not_see_does_not_count() {
    let grammar = Grammar::compile(&Regex("yes yes| no".into()), &vocabulary()).unwrap();
    let mut matcher = Matcher::new(&grammar, vec![END], true);
    assert_eq!(after(&mut matcher, &[]), [32, 121, SPACED_YES]);
    assert_eq!(after(&mut matcher, &[SPACED_YES]), [32, SPACED_YES]);
    assert_eq!(after(&mut matcher, &[SPACED_YES]), [END]);
}

#[test]
fn guesses_get_the_masks_that_drawing_them_would_and_leave_no_trace() {
    // The second cannot be rolled back.
    for limit in ["", "[max_tokens=9]"] {
        let rules = format!("start: \"x\" word \"1\" | \"y\" word \"2\"\nword{limit}: /[ab]+/");
        let [mut guessing, mut plain] = [(); 2].map(|()| matcher(&Lark(rules.clone()), &[END]));
        let masks = guessing.masks(&[], &tokens("xa2b")).unwrap();
        let masks: Vec<_> = masks.iter().map(|mask| members(mask)).collect();
        assert_eq!(masks, ["xy", "ab", "1ab"].map(tokens));
        for drawn in ["ya", "b", "2"].map(tokens) {
            assert_eq!(after(&mut guessing, &drawn), after(&mut plain, &drawn));
        }
    }
}

#[test]
fn whitespace_is_bounded_in_a_schema_wherever_it_is() {
    let inside = "start: \"%json \"? body // %json {\nbody: %json {\n\"type\": \"array\"}";
    for constraint in [JsonSchema(json!({"type": "array"})), Lark(inside.into())] {
        for text in ["[1,2]", "[ 1, 2 ]", "[\n    1,\r\n\t2\n]"] {
            assert!(accepts(&constraint, text), "{text:?}");
        }
        for padding in ["  ", "\n\n\n", "\n \n", &format!("\n{:41}", "")] {
            assert!(!accepts(&constraint, &format!("[1,{padding}2]")));
        }
    }
}

#[test]
fn schemas_are_read_as_people_write_them() {
    let pet = |kind: &str| json!({"properties": {"kind": {"const": kind}}, "required": ["kind"], "type": "object"});
    let union = json!({
        "$defs": {"Cat": pet("cat"), "Dog": pet("dog")},
        "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
        "discriminator": {"propertyName": "kind"},
    });
    let loose = json!({"type": "string", "format": "path", "enum": null, "maxLength": 2.0});
    let record =
        json!({"propertyNames": {"type": "string"}, "properties": {"format": {"const": null}}});
    let escaped = json!({"properties": {"a": {"type": "null"}}});
    for (schema, good, bad) in [
        (union, r#"{"kind":"dog"}"#, r#"{"kind":"cow"}"#),
        (loose, r#""a/""#, r#""a/b""#),
        (record, r#"{"format":null}"#, r#"{"format":1}"#),
        (escaped, r#"{"b":1}"#, r#"{"\u0061":1}"#),
        (json!({"format": "date"}), r#""2024-02-03""#, r#""soon""#),
        (json!({"uniqueItems": false}), "[1,1]", "[1,]"),
        (json!({"const": "a\x1bb"}), r#""a\u001bb""#, r#""ab""#),
        (json!({"pattern": r"^a\x1bb$"}), r#""a\u001bb""#, r#""ab""#),
        (
            json!({"minimum": f64::MIN, "maximum": u64::MAX}),
            "-1.5",
            "99999999999999999999",
        ),
        (
            json!({"maxLength": u64::MAX, "type": "string"}),
            r#""a""#,
            "1",
        ),
        (
            json!({"$schema": "https://json-schema.org/draft-07/schema", "const": 1}),
            "1",
            "2",
        ),
        (Value::Bool(true), "7", "seven"),
    ] {
        let schema = JsonSchema(schema);
        assert!(
            accepts(&schema, good) && !accepts(&schema, bad),
            "{schema:?}"
        );
    }
    for (regex, good, bad) in [
        (r"^\d+/[\w.]*$", "1/a.", "٣/"),
        ("", "", "a"),
        ("a*", "", "b"),
    ] {
        let regex = Regex(regex.into());
        assert!(accepts(&regex, good) && !accepts(&regex, bad), "{regex:?}");
    }
}

#[test]
fn long_bounded_strings_and_wide_objects_can_be_followed() {
    let mut long = matcher(&JsonSchema(json!({"maxLength": 65_535})), &[END]);
    after(&mut long, &tokens("\""));
    for _ in 0..3000 {
        after(&mut long, &tokens("ten letter"));
    }
    assert_eq!(after(&mut long, &tokens("\"")), [END]);

    let wide = |count| {
        let properties = (0..count).map(|index| (format!("p{index}"), json!({"type": "null"})));
        JsonSchema(json!({"properties": Value::from_iter(properties)}))
    };
    assert!(accepts(&wide(1000), r#"{"p3":null,"p999":null}"#));
    let error = matcher(&wide(1500), &[END]).masks(&tokens("{\"p3"), &[]);
    assert!(error.unwrap_err().to_string().contains("too complex"));
}

#[test]
fn a_negated_terminal_that_doubles_forty_times_is_followed_at_once() {
    let level = |at| format!("D{}: \"a\" D{at} \"d\" | \"b\" D{at} \"c\"\n", at + 1);
    let levels = String::from_iter((0..40).map(level));
    let grammar = format!("start: /x/ t\nt: T\nT: /(?s:.*)/ & ~D40\nD0: \"a\"\n{levels}");
    let allowed = after(&mut matcher(&Lark(grammar), &[END]), &tokens("x"));
    assert!(allowed.contains(&SPACED_YES));

    let home = Lark(r#"start: %json {"const": "\\~/"}"#.into());
    assert!(accepts(&home, r#""\\~/""#));
}

#[test]
fn a_refusal_names_the_part() {
    let tags = json!({"type": "array", "uniqueItems": true});
    let nested = json!({"properties": {"ok": {}, "a/b": {"anyOf": [{"type": "null"}, tags]}}});
    let referred = json!({"$defs": {"Id": {"pattern": "(?=x)"}}, "items": {"$ref": "#/$defs/Id"}});
    let overlapping = json!({"items": {"oneOf": [{"type": "integer"}, {"type": "number"}]}});
    for (constraint, parts) in [
        (
            JsonSchema(nested.clone()),
            ["`#/properties/a~1b/anyOf/1`", "uniqueItems"],
        ),
        (
            Lark(format!("start: %json {nested}")),
            ["`#/properties/a~1b/anyOf/1`", "uniqueItems"],
        ),
        (JsonSchema(referred), ["`#/$defs/Id`", "look-around"]),
        (JsonSchema(overlapping), ["`#/items`", "use `anyOf`"]),
        (
            JsonSchema(json!({"items": {"$ref": "#/$defs/Gone"}})),
            ["`#/items`", "Gone"],
        ),
        (
            JsonSchema(json!({"$ref": "#"})),
            ["the grammar", "no token"],
        ),
        (JsonSchema(json!("object")), ["`#`", "must be an object"]),
        (Regex("a(".into()), ["the regex", "unclosed group"]),
        (
            Lark("start: a\na: %json {\n}\nb c".into()),
            ["the grammar", "4("],
        ),
        (Lark("start: <|gone|>".into()), ["no marker", "<|gone|>"]),
        (Lark("start: <[999]>".into()), ["the grammar", "999"]),
    ] {
        let message = refusal(constraint);
        let is_clear = parts.iter().all(|part| message.contains(part)) && !message.contains('\n');
        assert!(is_clear, "{message}");
    }
}
