//! The one rule by which declared values and live changes combine: the later change wins.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A value that a flag or the config file may declare, and that may be changed live.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layered<T> {
    /// What is in force.
    pub value: Option<T>,
    /// What the last start declared.
    declared: Option<T>,
}

impl<T> Default for Layered<T> {
    fn default() -> Self {
        Self {
            value: None,
            declared: None,
        }
    }
}

impl<T: Clone + PartialEq> Layered<T> {
    /// Takes what this start declares. A new value wins over a live change; the same value as
    /// before, or none, leaves it.
    pub fn declare(&mut self, declared: Option<T>) {
        if !self.is_changed() || (declared.is_some() && declared != self.declared) {
            self.value.clone_from(&declared);
        }
        self.declared = declared;
    }

    /// Forgets the live change.
    pub fn reset(&mut self) {
        self.value.clone_from(&self.declared);
    }

    /// Whether a live change is in force. Only then is there anything to store.
    pub fn is_changed(&self) -> bool {
        self.value != self.declared
    }

    /// Whether a live change hides something that was declared.
    pub fn overrides(&self) -> bool {
        self.is_changed() && self.declared.is_some()
    }

    /// Whether nothing is declared and nothing is in force.
    pub fn is_empty(&self) -> bool {
        self.value.is_none() && self.declared.is_none()
    }

    /// Changes the value live. Where nothing is declared, `default` is no change at all.
    pub fn set(&mut self, value: T, default: &T) {
        self.value = (self.declared.is_some() || value != *default).then_some(value);
    }
}

/// Values by name, each layered by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayeredMap<T>(BTreeMap<String, Layered<T>>);

impl<T> Default for LayeredMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> LayeredMap<T> {
    /// As [`Layered::declare`], for every name.
    pub fn declare(&mut self, mut declared: BTreeMap<String, T>) {
        for name in declared.keys() {
            self.0.entry(name.clone()).or_default();
        }
        self.0.retain(|name, layered| {
            layered.declare(declared.remove(name));
            !layered.is_empty()
        });
    }

    /// Changes or removes one value live.
    pub fn set(&mut self, name: &str, value: Option<T>) {
        let layered = self.0.entry(name.to_owned()).or_default();
        layered.value = value;
        if layered.is_empty() {
            self.0.remove(name);
        }
    }

    /// Forgets every live change.
    pub fn reset(&mut self) {
        self.0.retain(|_, layered| {
            layered.reset();
            !layered.is_empty()
        });
    }

    /// The value in force.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.get(name)?.value.as_ref()
    }

    /// The values in force.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        let all = self.0.iter();
        all.filter_map(|(name, layered)| Some((name, layered.value.as_ref()?)))
    }

    /// Whether any live change is in force.
    pub fn is_changed(&self) -> bool {
        self.0.values().any(Layered::is_changed)
    }

    /// The names whose declared values a live change hides.
    pub fn overridden(&self) -> impl Iterator<Item = &String> {
        let hidden = self.0.iter().filter(|(_, layered)| layered.overrides());
        hidden.map(|(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_change_wins() {
        // Declared at first, changed live, declared at the next start, and then in force.
        for (first, live, next, expected) in [
            (Some(1), Some(1), None, None),
            (Some(1), Some(1), Some(3), Some(3)),
            (Some(1), Some(2), Some(1), Some(2)),
            (Some(1), Some(2), None, Some(2)),
            (Some(1), Some(2), Some(3), Some(3)),
            (Some(1), None, Some(1), None),
            (None, Some(2), None, Some(2)),
            (None, Some(2), Some(3), Some(3)),
        ] {
            let mut layered = Layered::default();
            layered.declare(first);
            layered.value = live;
            layered.declare(next);
            assert_eq!(layered.value, expected, "{first:?} {live:?} {next:?}");
        }
    }
}
