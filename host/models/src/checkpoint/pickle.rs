//! Reads the pickle of a PyTorch state dict as plain data.
//!
//! A pickle is a program that may call any function. Here a call is only written down, and a name
//! that no state dict needs is refused. Values refer to each other by number, so that neither depth
//! nor sharing costs anything.

use std::collections::HashMap;

use crate::error::{Problem, quoted};

/// A tensor takes about 15.
const MAX_VALUES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 1024;

/// A place in [`Pickle::values`].
pub(super) type Id = usize;

pub(super) enum Value<'a> {
    Integer(i64),
    Text(&'a str),
    /// A tuple or a list. A dict has each key and then its value.
    Items(Vec<Id>),
    /// A class or a function, less its module.
    Name(&'a str),
    /// A function and its arguments.
    Call(Id, Id),
    /// The description of something that is kept outside the pickle.
    Outside(Id),
    /// Nothing that a tensor's place depends on.
    Other,
}

pub(super) struct Pickle<'a> {
    pub values: Vec<Value<'a>>,
    pub root: Id,
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    values: Vec<Value<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

pub(super) fn damaged() -> Problem {
    "its pickle is damaged; delete it and download it again".into()
}

pub(super) fn parse(input: &[u8]) -> Result<Pickle<'_>, Problem> {
    let mut machine = Machine {
        input,
        ..Machine::default()
    };
    loop {
        match machine.number(1)? as u8 {
            b'.' => {
                let root = machine.pop()?;
                return Ok(Pickle {
                    values: machine.values,
                    root,
                });
            }
            opcode => machine.step(opcode)?,
        }
        let sizes = [
            machine.values.len(),
            machine.stack.len(),
            machine.marks.len(),
            machine.memo.len(),
        ];
        if sizes.iter().any(|&size| size > MAX_VALUES) {
            return Err(format!("its pickle has more than {MAX_VALUES} values"));
        }
    }
}

impl<'a> Machine<'a> {
    /// The comments have the opcodes' names in Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Result<(), Problem> {
        let value = match opcode {
            // BININT1, BININT2, BININT, LONG1
            b'K' => Value::Integer(self.number(1)? as i64),
            b'M' => Value::Integer(self.number(2)? as i64),
            b'J' => Value::Integer((self.number(4)? as i32).into()),
            0x8a => match self.number(1)? {
                len @ 1..=8 => {
                    let spare = 64 - 8 * len;
                    Value::Integer(((self.number(len)? as i64) << spare) >> spare)
                }
                len => self.bytes(len).map(|_| Value::Other)?,
            },
            // BINFLOAT, NONE, NEWTRUE, NEWFALSE
            b'G' => self.bytes(8).map(|_| Value::Other)?,
            b'N' | 0x88 | 0x89 => Value::Other,
            // BINUNICODE, SHORT_BINUNICODE
            b'X' | 0x8c => {
                let len = self.number(if opcode == b'X' { 4 } else { 1 })?;
                Value::Text(self.text(len)?)
            }
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_DICT, TUPLE, TUPLE1 to TUPLE3
            b')' | b']' | b'}' => Value::Items(Vec::new()),
            b't' => Value::Items(self.pop_to_mark()?),
            0x85..=0x87 => Value::Items(self.pop_some(usize::from(opcode - 0x84))?),
            // GLOBAL, STACK_GLOBAL
            b'c' => name(self.line()?, self.line()?)?,
            0x93 => {
                let (last, first) = (self.pop()?, self.pop()?);
                match (&self.values[first], &self.values[last]) {
                    (&Value::Text(module), &Value::Text(text)) => name(module, text)?,
                    _ => return Err(damaged()),
                }
            }
            // REDUCE, BINPERSID
            b'R' => {
                let (arguments, function) = (self.pop()?, self.pop()?);
                match self.values[function] {
                    Value::Name("OrderedDict") => Value::Items(Vec::new()),
                    _ => Value::Call(function, arguments),
                }
            }
            b'Q' => Value::Outside(self.pop()?),
            _ => return self.rearrange(opcode),
        };
        self.stack.push(self.values.len());
        self.values.push(value);
        Ok(())
    }

    /// The opcodes that make no value.
    fn rearrange(&mut self, opcode: u8) -> Result<(), Problem> {
        match opcode {
            // PROTO, FRAME, MARK
            0x80 => _ = self.bytes(1)?,
            0x95 => _ = self.bytes(8)?,
            b'(' => self.marks.push(self.stack.len()),
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let key = match opcode {
                    b'q' => self.number(1)?,
                    b'r' => self.number(4)?,
                    _ => self.memo.len(),
                };
                self.memo
                    .insert(key, *self.stack.last().ok_or_else(damaged)?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.number(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or_else(damaged)?);
            }
            // APPEND, SETITEM, APPENDS, SETITEMS
            b'a' | b's' | b'e' | b'u' => {
                let new = match opcode {
                    b'a' => self.pop_some(1)?,
                    b's' => self.pop_some(2)?,
                    _ => self.pop_to_mark()?,
                };
                match self.stack.last().map(|&id| &mut self.values[id]) {
                    Some(Value::Items(items)) => items.extend(new),
                    _ => return Err(damaged()),
                }
            }
            // BUILD, which gives a state dict the versions of its modules.
            b'b' => _ = self.pop()?,
            _ => {
                return Err(format!(
                    "its pickle has the opcode {opcode:#04x}, which no state dict needs"
                ));
            }
        }
        Ok(())
    }

    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Problem> {
        self.input.split_off(..len).ok_or_else(damaged)
    }

    /// Up to eight bytes, lowest first.
    fn number(&mut self, len: usize) -> Result<usize, Problem> {
        let bytes = self.bytes(len)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| (number << 8) | usize::from(byte)))
    }

    fn text(&mut self, len: usize) -> Result<&'a str, Problem> {
        let text = str::from_utf8(self.bytes(len)?).ok();
        text.filter(|_| len <= MAX_TEXT_BYTES).ok_or_else(damaged)
    }

    fn line(&mut self) -> Result<&'a str, Problem> {
        let len = self.input.iter().position(|&byte| byte == b'\n');
        Ok(self.text(len.ok_or_else(damaged)? + 1)?.trim_end())
    }

    fn pop(&mut self) -> Result<Id, Problem> {
        self.stack.pop().ok_or_else(damaged)
    }

    fn pop_some(&mut self, count: usize) -> Result<Vec<Id>, Problem> {
        let rest = self.stack.len().checked_sub(count).ok_or_else(damaged)?;
        Ok(self.stack.drain(rest..).collect())
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>, Problem> {
        let count = self
            .marks
            .pop()
            .and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_some(count.ok_or_else(damaged)?)
    }
}

fn name<'a>(module: &str, name: &'a str) -> Result<Value<'a>, Problem> {
    match (module, name) {
        ("collections", "OrderedDict")
        | ("torch._utils", "_rebuild_tensor_v2" | "_rebuild_parameter") => Ok(Value::Name(name)),
        ("torch", _) if name.ends_with("Storage") => Ok(Value::Name(name)),
        _ => Err(format!(
            "its pickle would call {}, and only tensors are read; use the model's safetensors form",
            quoted(&format!("{module}.{name}"))
        )),
    }
}
