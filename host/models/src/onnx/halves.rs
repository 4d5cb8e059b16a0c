//! Keeps int8 graphs exact on x86 CPUs without VNNI.
//!
//! There rten adds two products of a `u8` and an `i8` in 16 bits, which saturates. No activation of
//! 128 or less can cause that, so each product is rewritten as the sum of two, over halves of them.

use std::collections::HashSet;

use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

const MODEL_GRAPH: u32 = 7;
const GRAPH_NODE: u32 = 1;
const GRAPH_WEIGHTS: u32 = 5;
const NODE_ATTRIBUTE: u32 = 5;
const ATTRIBUTE_GRAPH: u32 = 6;

const INTEGER_ATTRIBUTE: i32 = 2;
const UINT8: i64 = 2;
const INT8: i32 = 3;
const INT32: i64 = 6;

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    output: Vec<String>,
    #[prost(string, tag = "4")]
    op_type: String,
    #[prost(message, repeated, tag = "5")]
    attribute: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "3")]
    integer: i64,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
struct Weights {
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "vec", tag = "9")]
    raw_data: Vec<u8>,
}

/// Whether this CPU needs the rewrite.
pub(super) fn products_saturate() -> bool {
    #[cfg(target_arch = "x86_64")]
    return !is_x86_feature_detected!("avx512vnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The same model, with every other byte as it was. Its outline has been read, which bounds its depth.
pub(super) fn split_products(model: &[u8]) -> Option<Vec<u8>> {
    let mut narrow = HashSet::new();
    rewrite(model, MODEL_GRAPH, &mut |graph| {
        Some(vec![split_graph(graph, &mut narrow)?])
    })
}

/// `narrow` has the weights of 7 bits, as `reduce_range` writes them, which need no rewrite.
fn split_graph(graph: &[u8], narrow: &mut HashSet<String>) -> Option<Vec<u8>> {
    let initializers = fields(graph)?.into_iter();
    for weights in initializers.filter_map(|(tag, _, all)| all.filter(|_| tag == GRAPH_WEIGHTS)) {
        let weights = Weights::decode(weights).ok()?;
        let fits = |&byte: &u8| (-64..64).contains(&(byte as i8));
        let is_inline = weights.data_type == INT8 && !weights.raw_data.is_empty();
        if is_inline && weights.raw_data.iter().all(fits) {
            narrow.insert(weights.name);
        }
    }
    let mut quantized = HashSet::new();
    rewrite(graph, GRAPH_NODE, &mut |bytes| {
        let node = Node::decode(bytes).ok()?;
        match (node.op_type.as_str(), &node.input[..], &node.output[..]) {
            ("DynamicQuantizeLinear", _, [rows, ..]) => drop(quantized.insert(rows.clone())),
            ("MatMulInteger", [rows, weights, ..], [output])
                if quantized.contains(rows) && !narrow.contains(weights) =>
            {
                return Some(Vec::from_iter(
                    (in_halves(&node.input, output).iter()).map(Node::encode_to_vec),
                ));
            }
            _ => {}
        }
        let node = rewrite(bytes, NODE_ATTRIBUTE, &mut |attribute| {
            let inner = &mut |graph: &[u8]| Some(vec![split_graph(graph, narrow)?]);
            Some(vec![rewrite(attribute, ATTRIBUTE_GRAPH, inner)?])
        });
        Some(vec![node?])
    })
}

/// The activations' zero point goes with the first half alone.
fn in_halves(inputs: &[String], output: &str) -> Vec<Node> {
    let mut nodes = Vec::new();
    let mut add = |op_type: &str, input: &[&str], attribute: Option<(&str, i64)>| {
        let made = format!("{output}/sconce-half-{}", nodes.len());
        let attribute = attribute.map(|(name, integer)| Attribute {
            name: name.to_owned(),
            integer,
            kind: INTEGER_ATTRIBUTE,
        });
        nodes.push(Node {
            input: input.iter().map(|&name| name.to_owned()).collect(),
            output: vec![made.clone()],
            op_type: op_type.to_owned(),
            attribute: Vec::from_iter(attribute),
        });
        made
    };
    let given = |index: usize| inputs.get(index).map_or("", String::as_str);
    let two = add("Constant", &[], Some(("value_int", 2)));
    let whole = add("Cast", &[given(0)], Some(("to", INT32)));
    let first = add("Div", &[&whole, &two], None);
    let second = add("Sub", &[&whole, &first], None);
    let [first, second] = [(first, given(2)), (second, "")].map(|(half, zero)| {
        let half = add("Cast", &[&half], Some(("to", UINT8)));
        add("MatMulInteger", &[&half, given(1), zero, given(3)], None)
    });
    add("Add", &[&first, &second], None);
    if let Some(sum) = nodes.last_mut() {
        sum.output = vec![output.to_owned()];
    }
    nodes
}

/// A field's tag, all of its bytes, and its contents if it is a message or the like.
type Field<'a> = (u32, &'a [u8], Option<&'a [u8]>);

fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (tag, kind) = encoding::decode_key(&mut message).ok()?;
        let mut value = message;
        encoding::skip_field(kind, tag, &mut message, DecodeContext::default()).ok()?;
        let length =
            (kind == WireType::LengthDelimited).then(|| encoding::decode_varint(&mut value));
        let contents = length.map(|_| &value[..value.len() - message.len()]);
        fields.push((tag, &start[..start.len() - message.len()], contents));
    }
    Some(fields)
}

/// Puts what `replace` gives in the place of each message with this tag.
fn rewrite(
    message: &[u8],
    wanted: u32,
    replace: &mut impl FnMut(&[u8]) -> Option<Vec<Vec<u8>>>,
) -> Option<Vec<u8>> {
    let mut rewritten = Vec::with_capacity(message.len());
    for (tag, whole, contents) in fields(message)? {
        match contents.filter(|_| tag == wanted) {
            Some(old) => encoding::bytes::encode_repeated(tag, &replace(old)?, &mut rewritten),
            None => rewritten.extend_from_slice(whole),
        }
    }
    Some(rewritten)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn products(model: &[u8]) -> usize {
        let name = b"\x22\x0dMatMulInteger";
        model.windows(name.len()).filter(|at| at == name).count()
    }

    #[test]
    fn only_products_of_wide_integers_change() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
        let read = |name| std::fs::read(fixtures.join(format!("tiny-onnx/{name}.onnx"))).unwrap();
        let (floats, integers) = (read("past"), read("past_int8"));
        assert!(split_products(&floats).unwrap() == floats);
        assert!(products(&integers) > 0);
        let split = split_products(&integers).unwrap();
        assert_eq!(products(&split), 2 * products(&integers));
        assert!(split_products(&integers[..integers.len() / 2]).is_none());

        let narrowed = rewrite(&integers, MODEL_GRAPH, &mut |graph| {
            let narrow = &mut |weights: &[u8]| {
                let mut weights = Weights::decode(weights).ok()?;
                weights.raw_data.fill(63);
                Some(vec![weights.encode_to_vec()])
            };
            Some(vec![rewrite(graph, GRAPH_WEIGHTS, narrow)?])
        });
        let narrowed = narrowed.unwrap();
        assert!(split_products(&narrowed).unwrap() == narrowed);
    }
}
