//! Which plugins serve which model for whom. The sandbox applies what is resolved here.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use sconce_sandbox::{Binding, Kind, Rules};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::layered::Layered;
use super::models::check_model_name;
use super::plugins::PluginId;
use super::{Live, Result, State, Stored};
use crate::admin::ApiError;
use crate::spelling::nearest;

/// The most plugins that one binding may name.
const MAX_NAMES: usize = 256;

/// Whom a binding is for. With neither part, it is the whole server's.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoParams,
    clap::Args,
)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Target {
    /// Only for this tenant
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Only for this model, by its own name and not an alias
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
}

/// A binding, as the admin API, the command line and the config file all write it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct BindingSpec {
    /// Only for this tenant
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Only for this model, by its own name and not an alias
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The template that serves
    #[arg(long, value_name = "PLUGIN")]
    template: Option<String>,
    /// The samplers that run, in order. An empty list is none
    #[arg(long, value_name = "PLUGIN", value_delimiter = ',', num_args = 0..)]
    samplers: Option<Vec<String>>,
    /// The formatters that run, in order. An empty list is none
    #[arg(long, value_name = "PLUGIN", value_delimiter = ',', num_args = 0..)]
    formatters: Option<Vec<String>>,
    /// Plugins that always run. Without one of them, the model refuses to generate
    #[arg(long, value_name = "PLUGIN", value_delimiter = ',', num_args = 1..)]
    required: Option<Vec<String>>,
    /// Further plugins that a request may pick
    #[arg(long, value_name = "PLUGIN", value_delimiter = ',', num_args = 1..)]
    allowed: Option<Vec<String>>,
}

/// A binding that is set.
#[derive(Serialize, ToSchema)]
pub struct BindingInfo {
    #[serde(flatten)]
    spec: BindingSpec,
    /// What keeps it from working as it reads.
    pub warning: Option<String>,
}

/// Every binding that is set or declared.
#[derive(Clone, Default)]
pub struct Bindings(pub BTreeMap<Target, Layered<Binding>>);

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.tenant, &self.model) {
            (None, None) => write!(formatter, "the server"),
            (None, Some(model)) => write!(formatter, "the model `{model}`"),
            (Some(tenant), None) => write!(formatter, "the tenant `{tenant}`"),
            (Some(tenant), Some(model)) => write!(formatter, "`{model}` for the tenant `{tenant}`"),
        }
    }
}

impl BindingSpec {
    fn new(target: Target, binding: Binding) -> Self {
        Self {
            tenant: target.tenant,
            model: target.model,
            template: binding.template,
            samplers: binding.samplers,
            formatters: binding.formatters,
            required: Some(binding.required),
            allowed: Some(binding.allowed),
        }
    }

    pub(super) fn split(self) -> (Target, Binding) {
        let binding = Binding {
            template: self.template,
            samplers: self.samplers,
            formatters: self.formatters,
            required: self.required.unwrap_or_default(),
            allowed: self.allowed.unwrap_or_default(),
        };
        let (tenant, model) = (self.tenant, self.model);
        (Target { tenant, model }, binding)
    }
}

impl Bindings {
    fn iter(&self) -> impl Iterator<Item = (&Target, &Binding)> {
        let all = self.0.iter();
        all.filter_map(|(target, layered)| Some((target, layered.value.as_ref()?)))
    }

    /// Lays the server's, the model's, the tenant's and their shared binding over each other.
    fn resolve(&self, tenant: Option<&str>, model: Option<&str>) -> Binding {
        let mut levels = vec![(None, None)];
        levels.extend(model.map(|_| (None, model)));
        levels.extend(tenant.map(|_| (tenant, None)));
        levels.extend(tenant.and(model).map(|_| (tenant, model)));
        let set = levels.into_iter().filter_map(|(tenant, model)| {
            let [tenant, model] = [tenant, model].map(|part| part.map(str::to_owned));
            self.0.get(&Target { tenant, model })?.value.as_ref()
        });
        set.fold(Binding::default(), |wider, narrower| narrower.over(&wider))
    }

    /// What the sandbox applies for a tenant, or for none. It covers models that are not loaded
    /// too, so that one on trial is bound as it will be when it serves.
    pub fn rules(&self, tenant: Option<&str>) -> Rules {
        let models_of = |tenant: Option<&str>| {
            let tenant = tenant.map(str::to_owned);
            let first = Target {
                tenant: tenant.clone(),
                model: None,
            };
            let targets = self.0.range(first..).map(|(target, _)| target);
            let targets = targets.take_while(move |target| target.tenant == tenant);
            targets.filter_map(|target| target.model.as_deref())
        };
        let bind = |model: &str| (model.to_owned(), self.resolve(tenant, Some(model)));
        Rules {
            default: self.resolve(tenant, None),
            models: models_of(None).chain(models_of(tenant)).map(bind).collect(),
            ..Rules::default()
        }
    }

    /// A target whose binding requires this plugin.
    pub fn requiring(&self, plugin: &str) -> Option<Target> {
        let requires = |binding: &Binding| binding.required.iter().any(|name| name == plugin);
        let (target, _) = self.iter().find(|(_, binding)| requires(binding))?;
        Some(target.clone())
    }

    /// Whether any binding is for a model of this name.
    pub fn name_model(&self, name: &str) -> bool {
        let mut all = self.iter();
        all.any(|(target, _)| target.model.as_deref() == Some(name))
    }

    /// Leaves a removed tenant only what the config file declares for its name.
    pub fn forget(&mut self, tenant: &str) {
        self.0.retain(|target, layered| {
            if target.tenant.as_deref() == Some(tenant) {
                layered.reset();
            }
            !layered.is_empty()
        });
    }
}

impl Live {
    /// Every binding, the widest first.
    pub fn list_bindings(&self) -> Vec<BindingInfo> {
        let state = &self.snapshot().state;
        let all = state.bindings.iter();
        all.map(|(target, binding)| self.describe(state, target.clone(), binding.clone()))
            .collect()
    }

    /// What all levels together give one tenant on one model, which may be named by an alias.
    pub fn resolve_binding(&self, mut target: Target) -> Result<BindingInfo> {
        self.check_tenant(&target)?;
        let state = &self.snapshot().state;
        target.model = target.model.map(|name| state.models.unalias(name));
        let (tenant, model) = (target.tenant.as_deref(), target.model.as_deref());
        let binding = state.bindings.resolve(tenant, model);
        Ok(self.describe(state, target, binding))
    }

    /// Sets one level's binding, in the place of any that it had.
    pub async fn set_binding(self: &Arc<Self>, spec: BindingSpec) -> Result<BindingInfo> {
        let (target, binding) = spec.split();
        let check = |state: &State| {
            self.check_tenant(&target)?;
            self.check_binding(state, &target, &binding)
        };
        self.bind(&target, Some(&binding), check).await?;
        Ok(self.describe(&self.snapshot().state, target, binding))
    }

    /// Removes one level's binding.
    pub async fn remove_binding(self: &Arc<Self>, target: Target) -> Result<()> {
        let check = |state: &State| match state.bindings.iter().any(|(set, _)| *set == target) {
            true => Ok(()),
            false => Err(ApiError::not_found(format!("{target} has no binding"))),
        };
        self.bind(&target, None, check).await
    }

    /// `check` runs again if another replica's change comes first.
    async fn bind(
        self: &Arc<Self>,
        target: &Target,
        value: Option<&Binding>,
        check: impl Fn(&State) -> Result<()>,
    ) -> Result<()> {
        loop {
            let writing = self.writing.lock().await;
            let (mut state, target) = (self.state(), target.clone());
            check(&state)?;
            let mut binding = state.bindings.0.remove(&target).unwrap_or_default();
            binding.value = value.cloned();
            if !binding.is_empty() {
                state.bindings.0.insert(target.clone(), binding.clone());
            }
            let changed = Stored::Binding { target, binding };
            match self.commit(state, &changed).await {
                Err(error) if error.is_stale() => drop(writing),
                outcome => return outcome,
            }
            self.catch_up(None).await?;
        }
    }

    fn check_tenant(&self, target: &Target) -> Result<()> {
        let tenant = target.tenant.as_deref();
        tenant.map_or(Ok(()), |name| self.access.tenants.named(name).map(drop))
    }

    /// Refuses names that are no plugin's, or that are in the wrong place. A plugin may be
    /// disabled, and a model not loaded yet: then its first request is already bound.
    pub(super) fn check_binding(
        &self,
        state: &State,
        target: &Target,
        new: &Binding,
    ) -> Result<()> {
        if let Some(model) = &target.model {
            check_model_name(model)?;
            if let Some(real) = state.models.aliases.get(model) {
                return Err(ApiError::invalid(format!(
                    "`{model}` is an alias; bind the model itself, `{real}`, which covers every \
                     name for it"
                )));
            }
        }
        if new.names().count() > MAX_NAMES {
            let message = format!("a binding may name {MAX_NAMES} plugins");
            return Err(ApiError::invalid(message));
        }
        let tenant = target.tenant.as_deref();
        let tenant = tenant.and_then(|name| self.access.tenants.named(name).ok());
        let own = tenant.as_ref().map(|tenant| tenant.id());
        let any = [Kind::Template, Kind::Sampler, Kind::Formatter];
        let [samplers, formatters] = [&new.samplers, &new.formatters].map(Option::as_deref);
        for (key, names, kinds, own) in [
            ("template", new.template.as_slice(), &any[..1], own),
            ("samplers", samplers.unwrap_or_default(), &any[1..2], own),
            ("formatters", formatters.unwrap_or_default(), &any[2..], own),
            // A tenant could change or remove its own, so only the operator's can be required.
            ("required", &new.required, &any, None),
            ("allowed", &new.allowed, &any, own),
        ] {
            for (index, name) in names.iter().enumerate() {
                let fault = match kind_of(state, own, name) {
                    Err(fault) => fault,
                    Ok(kind) if !kinds.contains(&kind) => format!("it is of the kind `{kind}`"),
                    Ok(_) if names[..index].contains(name) => "it is there already".to_owned(),
                    Ok(_) => continue,
                };
                let message = format!("`{key}` cannot name `{name}`: {fault}");
                return Err(ApiError::invalid(message));
            }
        }
        Ok(())
    }

    fn describe(&self, state: &State, target: Target, binding: Binding) -> BindingInfo {
        let serves = |name: &str| {
            let entry = state.plugins.get(&PluginId::new(None, name));
            entry.is_some_and(|entry| entry.plugin().is_some())
        };
        let missing = binding.required.iter().find(|name| !serves(name));
        let mut unloaded = target.model.iter();
        let warning = if let Err(unknown) = self.check_tenant(&target) {
            Some(unknown.message)
        } else if let Some(model) = unloaded.find(|name| state.models.find(name).is_none()) {
            Some(format!("no model named `{model}` is loaded"))
        } else {
            missing.map(|name| format!("`{name}` does not serve, so generations are refused"))
        };
        let spec = BindingSpec::new(target, binding);
        BindingInfo { spec, warning }
    }
}

/// The kind of a tenant's own plugin of this name, or else of the operator's.
fn kind_of(state: &State, own: Option<&str>, name: &str) -> Result<Kind, String> {
    let kind = |owner| {
        let entry = state.plugins.get(&PluginId::new(owner, name))?;
        Some(entry.record.current()?.kind)
    };
    kind(own).or_else(|| kind(None)).ok_or_else(|| {
        let known = state.plugins_of(None).chain(state.plugins_of(own));
        let known = known.filter(|(_, entry)| entry.record.current().is_some());
        let nearest = nearest(name, known.map(|(id, _)| id.name.as_str()));
        let nearest = nearest.unwrap_or_default();
        format!("there is no such plugin; the nearest is `{nearest}`")
    })
}
