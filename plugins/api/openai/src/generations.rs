//! Running a request's generations side by side.

use sconce_sdk::Result;
use sconce_sdk::inference::{self, Event, Generation};

/// What the host lets one request hold by default. OpenAI's limit on `n` is the same.
pub const AT_ONCE: usize = 128;

/// Starts `count` generations, each as soon as there is room, and hands their events to `each`.
pub fn run(
    count: usize,
    mut start: impl FnMut(usize) -> Result<Generation>,
    mut each: impl FnMut(usize, Vec<Event>) -> Result<()>,
) -> Result<()> {
    let (mut waiting, mut running) = (0..count, Vec::new());
    loop {
        for index in waiting.by_ref().take(AT_ONCE - running.len()) {
            running.push((index, start(index)?));
        }
        let handles: Vec<&Generation> = running.iter().map(|(_, handle)| handle).collect();
        let Some(ready) = inference::ready(&handles) else {
            return Ok(());
        };
        // It goes to the back, so that a fast one cannot keep the others unread.
        let (index, generation) = running.remove(ready as usize);
        let events = generation.next()?;
        if !matches!(events.last(), Some(Event::Finished(_))) {
            running.push((index, generation));
        }
        each(index, events)?;
    }
}
