//! Finds where a graph's last product begins, so that it can be given only the rows that matter.
//! For all the rows of a window, it would take a fifth of a small model's time.

use super::proto::GraphProto;

const PRODUCTS: [&str; 3] = ["MatMul", "MatMulInteger", "MatMulNBits"];

/// What may lie between that product and the logits: a scale, a bias or a soft cap.
const ROW_BY_ROW: [&str; 6] = ["Add", "Cast", "Div", "Identity", "Mul", "Tanh"];
const MAX_STEPS: usize = 16;

/// The names of all that the logits are computed from there. The first has a row for each token.
pub(super) fn head_inputs(graph: &GraphProto) -> Option<Vec<String>> {
    let maker_of = |value: &str| {
        let mut nodes = graph.node.iter().rev();
        nodes.find(|node| node.output.iter().any(|name| name == value))
    };
    let mut node = maker_of("logits")?;
    for _ in 0..MAX_STEPS {
        if PRODUCTS.contains(&node.op_type.as_str()) {
            let rows = node.input.first()?;
            // Cut after the quantizing, whose scale is taken over all the rows.
            return Some(match maker_of(rows)? {
                maker if maker.op_type == "DynamicQuantizeLinear" => maker.output.clone(),
                _ => vec![rows.clone()],
            });
        }
        if !ROW_BY_ROW.contains(&node.op_type.as_str()) {
            break;
        }
        let mut makers = node.input.iter().take(2).filter_map(|name| maker_of(name));
        node = makers.find(|maker| maker.op_type != "Constant")?;
    }
    None
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::onnx::{Graph, Outline};

    #[test]
    fn a_bare_graph_computes_its_head_apart() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
        for (name, inputs) in [("bare_int8", 3), ("fixed", 0), ("past", 0)] {
            let path = fixtures.join(format!("tiny-onnx/{name}.onnx"));
            let graph = Graph::load(&path, &Outline::read(&path).unwrap(), None, 1).unwrap();
            assert_eq!(graph.head_inputs.len(), inputs, "{name}");
        }
    }
}
