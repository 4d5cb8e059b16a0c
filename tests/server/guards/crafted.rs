//! Faults that Rust cannot be made to commit, written in WebAssembly's binary form.

use crate::harness::plugin;

/// `(loop (br 0))`
pub const LOOP: &[u8] = b"\x03\x40\x0c\x00\x0b";

/// `(loop (drop (table.grow (ref.null func) (i32.const 1))) (br 0))`
pub const GROW_TABLE: &[u8] = b"\x03\x40\xd0\x70\x41\x01\xfc\x0f\x00\x1a\x0c\x00\x0b";

/// `(call 0)`, which is the function itself.
pub const RECURSE: &[u8] = b"\x10\x00";

/// `(loop)`, which does nothing but is much work for the compiler.
pub const EMPTY_LOOP: &[u8] = b"\x03\x40\x0b";

/// Recurses 10,000 deep, and then takes seconds to come back up, with no loop and no further call.
/// It traps if it gets to the top.
pub fn slow_way_back() -> Vec<u8> {
    let add_to_depth = b"\x23\x00\x41\x01\x6a\x24\x00";
    let recurse_unless_deep = b"\x23\x00\x41\x90\xce\x00\x49\x04\x40\x10\x00\x0b";
    let square_roots = [b"\x23\x01", &[0x9f; 100_000][..], b"\x24\x01"].concat();
    let take_from_depth = b"\x23\x00\x41\x01\x6b\x24\x00";
    let trap_at_the_top = b"\x23\x00\x45\x04\x40\x00\x0b";
    let steps: [&[u8]; 5] = [
        add_to_depth,
        recurse_unless_deep,
        &square_roots,
        take_from_depth,
        trap_at_the_top,
    ];
    steps.concat()
}

/// `(global (mut i32) (i32.const 0)) (global (mut f64) (f64.const 2))`
const GLOBALS: &[u8] = b"\x02\x7f\x01\x41\x00\x0b\x7c\x01\x44\0\0\0\0\0\0\0\x40\x0b";

const MODULE_SECTION: u8 = 1;
const INSTANCE_SECTION: u8 = 2;

/// A well-behaved sampler with one more module, which has a table, [`GLOBALS`] and `copies` of
/// this function, and runs the first as it starts.
pub fn sampler_that_starts_with(instructions: &[u8], copies: usize) -> Vec<u8> {
    let function = sized(&[b"\x00", instructions, b"\x0b"].concat());
    let module = [
        b"\0asm\x01\0\0\0".to_vec(),
        section(1, b"\x01\x60\x00\x00"),
        section(3, &sized(&vec![0; copies])),
        section(4, b"\x01\x70\x00\x00"),
        section(6, GLOBALS),
        section(8, b"\x00"),
        section(10, &[number(copies), function.repeat(copies)].concat()),
    ];
    let encoder = wit_component::ComponentEncoder::default();
    let mut encoder = encoder.module(&plugin("example-no-repeat")).unwrap();
    let mut component = encoder.encode().unwrap();
    let index = count_modules(&component);
    component.extend(section(MODULE_SECTION, &module.concat()));
    component.extend(section(INSTANCE_SECTION, &[1, 0, index, 0]));
    component
}

fn count_modules(component: &[u8]) -> u8 {
    let (mut count, mut rest) = (0, &component[8..]);
    while let [id, after @ ..] = rest {
        let (digits, body) = after.split_at(after.iter().position(|&byte| byte < 128).unwrap() + 1);
        let size = (digits.iter()).rfold(0, |size, &byte| size << 7 | usize::from(byte & 127));
        count += u8::from(*id == MODULE_SECTION);
        rest = &body[size..];
    }
    count
}

fn section(id: u8, body: &[u8]) -> Vec<u8> {
    [vec![id], sized(body)].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&number(bytes.len()), bytes].concat()
}

/// In LEB128.
fn number(value: usize) -> Vec<u8> {
    match value {
        0..128 => vec![value as u8],
        _ => [vec![value as u8 | 128], number(value >> 7)].concat(),
    }
}
