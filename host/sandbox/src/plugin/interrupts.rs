//! Adds points at which a plugin can be interrupted.
//!
//! Wasmtime looks at the clock only where a function or a loop begins. That misses a long row of
//! calls to the host, and the way back up from a deep recursion, and either can last for hours.
//! So an empty loop is put after each call that may be one of those.

use std::borrow::Cow;
use std::cell::Cell;

use wasm_encoder::{BlockType, ComponentSectionId, Encode, InstructionSink, SectionId};
use wasmparser::{
    BinaryReader, CodeSectionReader, FunctionBody, ImportSectionReader, Operator, Parser, Result,
    TypeRef,
};

pub(super) const HEADER_BYTES: usize = 8;
const NESTED: [u8; 2] = [
    ComponentSectionId::CoreModule as u8,
    ComponentSectionId::Component as u8,
];

/// Rewrites a component or a module, with all that is nested in it.
pub(super) fn add_interrupts(binary: &[u8]) -> Result<Vec<u8>> {
    let is_component = Parser::is_component(binary);
    let mut reader = BinaryReader::new(binary, 0);
    let mut rewritten = reader.read_bytes(HEADER_BYTES)?.to_vec();
    let mut imported = 0;
    while !reader.eof() {
        let (id, size) = (reader.read_u8()?, reader.read_var_u32()?);
        let mut section = Cow::Borrowed(reader.read_bytes(size as usize)?);
        if is_component && NESTED.contains(&id) {
            section = add_interrupts(&section)?.into();
        } else if !is_component && id == SectionId::Import as u8 {
            imported = count_imported_functions(&section)?;
        } else if !is_component && id == SectionId::Code as u8 {
            section = rewrite_code(&section, imported)?.into();
        }
        rewritten.push(id);
        section[..].encode(&mut rewritten);
    }
    Ok(rewritten)
}

fn count_imported_functions(section: &[u8]) -> Result<usize> {
    let mut count = 0;
    for import in ImportSectionReader::new(BinaryReader::new(section, 0))?.into_imports() {
        count += usize::from(matches!(
            import?.ty,
            TypeRef::Func(_) | TypeRef::FuncExact(_)
        ));
    }
    Ok(count)
}

/// Most calls get no point, since each makes the code larger and slower to compile. Between two
/// points, calls return only to functions of ever higher rank, so no code runs twice.
fn rewrite_code(section: &[u8], imported: usize) -> Result<Vec<u8>> {
    let bodies = CodeSectionReader::new(BinaryReader::new(section, 0))?.into_iter();
    let functions = bodies.map(|body| Function::read(&body?, imported));
    let functions = functions.collect::<Result<Vec<_>>>()?;
    rank(&functions);

    let mut rewritten = Vec::new();
    functions.len().encode(&mut rewritten);
    for function in &functions {
        let (mut body, mut copied) = (Vec::new(), 0);
        for call in &function.calls {
            let callee = call.callee.and_then(|index| functions.get(index));
            if callee.is_none_or(|callee| callee.has_tail_call || callee.rank >= function.rank) {
                body.extend(&function.bytes[copied..call.end]);
                InstructionSink::new(&mut body)
                    .loop_(BlockType::Empty)
                    .end();
                copied = call.end;
            }
        }
        body.extend(&function.bytes[copied..]);
        body[..].encode(&mut rewritten);
    }
    Ok(rewritten)
}

struct Function<'a> {
    bytes: &'a [u8],
    calls: Vec<Call>,
    /// Then a call to it may return from any function.
    has_tail_call: bool,
    rank: Cell<usize>,
}

struct Call {
    /// Among the module's own functions. `None` is an import, or a call through a pointer.
    callee: Option<usize>,
    /// The offset in the body at which the instruction ends.
    end: usize,
}

impl<'a> Function<'a> {
    fn read(body: &FunctionBody<'a>, imported: usize) -> Result<Self> {
        let (mut calls, mut has_tail_call) = (Vec::new(), false);
        let mut operators = body.get_operators_reader()?;
        while !operators.eof() {
            let callee = match operators.read()? {
                Operator::Call { function_index } => {
                    (function_index as usize).checked_sub(imported)
                }
                Operator::CallIndirect { .. } | Operator::CallRef { .. } => None,
                Operator::ReturnCall { .. }
                | Operator::ReturnCallIndirect { .. }
                | Operator::ReturnCallRef { .. } => {
                    has_tail_call = true;
                    continue;
                }
                _ => continue,
            };
            let end = operators.original_position() - body.range().start;
            calls.push(Call { callee, end });
        }
        Ok(Self {
            bytes: body.as_bytes(),
            calls,
            has_tail_call,
            rank: Cell::new(0),
        })
    }
}

/// Ranks each function above those that it calls, as far as recursion allows.
fn rank(functions: &[Function]) {
    let (mut seen, mut ranked) = (vec![false; functions.len()], 0);
    let mut stack: Vec<_> = (0..functions.len()).map(|index| (index, false)).collect();
    while let Some((index, callees_done)) = stack.pop() {
        if callees_done {
            functions[index].rank.set(ranked);
            ranked += 1;
        } else if seen.get(index) == Some(&false) {
            seen[index] = true;
            stack.push((index, true));
            let callees = functions[index].calls.iter().filter_map(|call| call.callee);
            stack.extend(callees.map(|callee| (callee, false)));
        }
    }
}

#[cfg(test)]
mod tests {
    use wasm_encoder::{CodeSection, EntityType, ImportSection, Module};

    use super::*;

    /// A module that imports function 0. Its own are written with a digit for a call, `i` for a
    /// call through a pointer, `t` for a tail call to function 1, and `.` for an empty loop.
    fn module(functions: &str) -> Vec<u8> {
        let (mut imports, mut code) = (ImportSection::new(), CodeSection::new());
        imports.import("host", "work", EntityType::Function(0));
        for steps in functions.split(' ') {
            let mut function = wasm_encoder::Function::new([]);
            let mut body = function.instructions();
            for step in steps.chars() {
                match step {
                    'i' => body.call_indirect(0, 0),
                    't' => body.return_call(1),
                    '.' => body.loop_(BlockType::Empty).end(),
                    digit => body.call(digit.to_digit(10).unwrap()),
                };
            }
            body.end();
            code.function(&function);
        }
        let mut module = Module::new();
        module.section(&imports).section(&code);
        module.finish()
    }

    #[test]
    fn points_follow_only_the_calls_that_need_one() {
        for (given, expected) in [
            ("00i", "0.0.i."),
            ("1", "1."),
            ("2 3 1", "2 3. 1"),
            ("2 t", "2. t"),
            ("33 13 0", "33 13 0."),
            ("9", "9."),
        ] {
            let rewritten = add_interrupts(&module(given)).unwrap();
            assert_eq!(rewritten, module(expected), "{given}");
        }
    }
}
