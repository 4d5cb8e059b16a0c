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

    /// Lays another replica's record over what this one declares, in `own`. While this one starts,
    /// its declaration is the later change. Afterwards the record is.
    pub fn lay_over(&mut self, own: &Self, is_starting: bool) {
        match self.is_changed() && !is_starting {
            true => self.declared.clone_from(&own.declared),
            false => self.declare(own.declared.clone()),
        }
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

    /// As [`Layered::lay_over`], for every name.
    pub fn lay_over(&mut self, own: &Self, is_starting: bool) {
        lay_all_over(&mut self.0, &own.0, is_starting);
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

/// As [`Layered::lay_over`], for every key of either map.
pub fn lay_all_over<K: Clone + Ord, T: Clone + PartialEq>(
    stored: &mut BTreeMap<K, Layered<T>>,
    own: &BTreeMap<K, Layered<T>>,
    is_starting: bool,
) {
    for key in own.keys() {
        stored.entry(key.clone()).or_default();
    }
    stored.retain(|key, layered| {
        layered.lay_over(own.get(key).unwrap_or(&Layered::default()), is_starting);
        !layered.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_keeps_its_own_declaration_beneath_anothers_live_change() {
        let layered = |value, declared| Layered::<u8> { value, declared };
        // The other's value and declaration, whether this one is starting, and then what is in force.
        for (value, declared, is_starting, expected) in [
            (None, None, false, Some(1)),
            (Some(2), Some(2), false, Some(1)),
            (Some(3), Some(2), false, Some(3)),
            (None, Some(1), false, None),
            (Some(3), Some(2), true, Some(1)),
            (Some(3), Some(1), true, Some(3)),
        ] {
            let mut stored = layered(value, declared);
            stored.lay_over(&layered(Some(9), Some(1)), is_starting);
            assert_eq!(stored, layered(expected, Some(1)), "{value:?} {declared:?}");
        }
    }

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
