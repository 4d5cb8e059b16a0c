//! The plugins of one generation: what is bound, with the request's pick and what is required.

use std::sync::Arc;

use serde::Deserialize;

use crate::{Binding, Error, Kind, Plugin, PluginSet};

/// The option with which a request picks its plugins.
pub(crate) const PICK_OPTION: &str = "use_plugins";

/// A request's own choice. A kind that is left out stays as it is bound.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pick {
    template: Option<String>,
    samplers: Option<Vec<String>>,
    formatters: Option<Vec<String>>,
}

/// Each kind in the order that it runs.
#[derive(Default)]
pub(crate) struct Chain {
    pub(crate) templates: Vec<Arc<Plugin>>,
    pub(crate) samplers: Vec<Arc<Plugin>>,
    pub(crate) formatters: Vec<Arc<Plugin>>,
    /// One of the plugins that are required, if any is.
    pub(crate) required: Option<String>,
    pub(crate) requires_template: bool,
}

impl Chain {
    /// The most slots that a generation takes at once, unless its options wake more plugins. A
    /// template is gone before the rest begin.
    pub(super) fn slots(&self) -> usize {
        let slots = |plugin: &Arc<Plugin>| plugin.slots();
        let together = self.samplers.iter().chain(&self.formatters);
        let together = together.filter(|plugin| !plugin.is_dormant()).map(slots);
        (self.templates.iter().map(slots)).fold(together.sum(), usize::max)
    }
}

impl PluginSet {
    pub(crate) fn chain(&self, model: &str, pick: &Pick) -> Result<Chain, Error> {
        let binding = self.rules.models.get(model);
        self.chain_for(binding.unwrap_or(&self.rules.default), pick)
    }

    pub(super) fn chain_for(&self, binding: &Binding, pick: &Pick) -> Result<Chain, Error> {
        let mut required = Vec::new();
        for name in &binding.required {
            let serves = |plugin: &&Arc<Plugin>| {
                !plugin.is_own() && plugin.name() == name && plugin.manifest().kind != Kind::Api
            };
            required.push(self.iter().find(serves).ok_or_else(|| missing(name))?);
        }
        let choose = |kind, bound, picked| {
            let required = required.iter().copied();
            let mut chooser = Chooser {
                set: self,
                kind,
                bound,
                allowed: &binding.allowed,
                required: required.filter(|one| one.manifest().kind == kind).collect(),
            };
            if kind == Kind::Sampler {
                chooser.require_those_switched_on();
            }
            chooser.choose(picked)
        };
        let [template, picked] =
            [&binding.template, &pick.template].map(|name| name.as_ref().map(std::slice::from_ref));
        let (samplers, formatters) = (binding.samplers.as_deref(), binding.formatters.as_deref());
        Ok(Chain {
            templates: choose(Kind::Template, template, picked)?,
            samplers: choose(Kind::Sampler, samplers, pick.samplers.as_deref())?,
            formatters: choose(Kind::Formatter, formatters, pick.formatters.as_deref())?,
            required: binding.required.first().cloned(),
            requires_template: (required.iter()).any(|one| one.manifest().kind == Kind::Template),
        })
    }
}

type List<'a> = Vec<&'a Arc<Plugin>>;

/// Chooses the plugins of one kind.
struct Chooser<'a> {
    set: &'a PluginSet,
    kind: Kind,
    bound: Option<&'a [String]>,
    allowed: &'a [String],
    required: List<'a>,
}

impl<'a> Chooser<'a> {
    /// What the operator's settings switch on, such as a watermark, is not the client's to drop.
    fn require_those_switched_on(&mut self) {
        let bound = self.as_bound(&self.operators()).into_iter();
        let required = self.required.iter().copied();
        self.required = distinct(required.chain(bound.filter(|one| one.is_switched_on)));
    }

    fn choose(&self, picked: Option<&[String]>) -> Result<Vec<Arc<Plugin>>, Error> {
        let mut chosen = match picked {
            Some(names) => self.picked(names)?,
            None => self.as_bound(&self.usable()),
        };
        if picked.is_some() && self.kind == Kind::Sampler {
            // Nor may it move one behind a stage that leaves a single token.
            chosen.retain(|one| !(one.is_switched_on && has(&self.required, one.name())));
        }
        let chosen = match self.kind {
            _ if self.required.is_empty() => chosen,
            Kind::Template => self.required.clone(),
            Kind::Formatter => distinct(self.fixed_formatters().into_iter().chain(chosen)),
            Kind::Sampler | Kind::Api => self.with_required(chosen),
        };
        Ok(chosen.into_iter().cloned().collect())
    }

    /// The operator's plugins that the tenant may use, in order.
    fn operators(&self) -> List<'a> {
        let barred = |plugin: &Arc<Plugin>| {
            self.set.rules.barred.contains(plugin.name()) && !has(&self.required, plugin.name())
        };
        let of_kind = self.set.of_kind(self.kind);
        of_kind
            .filter(|one| !one.is_own() && !barred(one))
            .collect()
    }

    /// Those, with the tenant's own, which stand in for their namesakes that are not required.
    fn usable(&self) -> List<'a> {
        let own = |plugin: &&Arc<Plugin>| plugin.is_own() && !has(&self.required, plugin.name());
        let own: List = self.set.of_kind(self.kind).filter(own).collect();
        let operators = self.operators();
        let usable = |plugin: &&Arc<Plugin>| match plugin.is_own() {
            true => has(&own, plugin.name()),
            false => has(&operators, plugin.name()) && !has(&own, plugin.name()),
        };
        self.set.of_kind(self.kind).filter(usable).collect()
    }

    fn as_bound(&self, among: &List<'a>) -> List<'a> {
        match self.bound {
            Some(names) => distinct(names.iter().filter_map(|name| find(among, name))),
            None => among.clone(),
        }
    }

    fn picked(&self, names: &[String]) -> Result<List<'a>, Error> {
        let mut choices = self.usable();
        let bound = self.with_required(self.as_bound(&choices));
        let allowed = |name: &str| has(&bound, name) || self.allowed.iter().any(|one| one == name);
        choices.retain(|plugin| plugin.is_own() || allowed(plugin.name()));
        if self.kind == Kind::Template && !self.required.is_empty() {
            choices.clone_from(&self.required);
        }
        let pick = |name: &String| find(&choices, name).ok_or_else(|| self.refusal(&choices));
        let picked: Result<List, _> = names.iter().map(pick).collect();
        picked.map(distinct)
    }

    /// The same for a plugin that does not exist, so that it tells nothing of those that do.
    fn refusal(&self, choices: &List) -> Error {
        let names: Vec<_> = choices.iter().map(|plugin| plugin.name()).collect();
        let message = format!(
            "`{PICK_OPTION}` names a {} that this request may not use; it may use: [{}]",
            self.kind,
            names.join(", ")
        );
        Error::new(403, "plugin_not_allowed", message).with_param(PICK_OPTION)
    }

    /// Puts each required plugin that the list lacks where its `order` belongs.
    fn with_required(&self, mut list: List<'a>) -> List<'a> {
        for plugin in &self.required {
            if !has(&list, plugin.name()) {
                let later = |other: &&Arc<Plugin>| other.manifest().order > plugin.manifest().order;
                list.insert(list.iter().position(later).unwrap_or(list.len()), plugin);
            }
        }
        list
    }

    /// The operator's chain as far as its last required formatter. Nothing may come before these
    /// or be taken from them, since that would see the raw reply or change what they see.
    fn fixed_formatters(&self) -> List<'a> {
        let mut chain = self.with_required(self.as_bound(&self.operators()));
        while (chain.last()).is_some_and(|last| !has(&self.required, last.name())) {
            chain.pop();
        }
        chain
    }
}

fn find<'a>(list: &List<'a>, name: &str) -> Option<&'a Arc<Plugin>> {
    list.iter().copied().find(|plugin| plugin.name() == name)
}

fn has(list: &List, name: &str) -> bool {
    find(list, name).is_some()
}

fn distinct<'a>(plugins: impl IntoIterator<Item = &'a Arc<Plugin>>) -> List<'a> {
    let mut list = List::new();
    for plugin in plugins {
        if !list.iter().any(|earlier| Arc::ptr_eq(earlier, plugin)) {
            list.push(plugin);
        }
    }
    list
}

fn missing(name: &str) -> Error {
    let message = format!(
        "this model requires the plugin `{name}`, which is not running; the operator must enable \
         it, or change the binding"
    );
    Error::new(503, "plugin_unavailable", message)
}
