//! One object's random history: what git, the apps and other writers want of it, and what happens next.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::PlayedArgoCd;
use driftgate_e2e::dice::Dice;
use serde_json::{Value, json};

use super::kinds::{self, Kind, Part};
use super::{WITH, paths};

pub const OPERATOR: &str = "widget-operator";
pub const FLUX: &str = "kustomize-controller";
pub const HELM: &str = "helm";
pub const PERSON: &str = "kubectl-edit";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub server_side: bool,
    pub replace: bool,
}

impl Options {
    fn random(dice: &mut Dice) -> Self {
        Self {
            server_side: dice.below(5) < 3,
            replace: dice.one_in(6),
        }
    }

    fn to_json(self) -> Value {
        json!([
            format!("ServerSideApply={}", self.server_side),
            format!("Replace={}", self.replace)
        ])
    }
}

/// What one writer wants.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// How many of the kind's required parts it has.
    required: usize,
    /// Each optional part that it has, with the digit in its value.
    optional: BTreeMap<&'static str, u8>,
    pub uses_string_data: bool,
}

impl Manifest {
    /// As a diff sends it.
    pub fn normalized(&self) -> Self {
        Self {
            uses_string_data: false,
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Another tool creates the object.
    Install {
        manager: &'static str,
        manifest: Manifest,
    },
    /// The app syncs what git has now.
    Sync(Options),
    /// The dry run of a server-side diff.
    Diff,
    SecondAppSync(Manifest),
    /// An edit that is no apply.
    Edit {
        manager: &'static str,
        change: Value,
    },
    Apply {
        manager: &'static str,
        manifest: Manifest,
    },
    Repair,
    /// Only git or the Application has changed.
    Wait,
}

pub struct History {
    pub name: String,
    pub kind: &'static Kind,
    dice: Dice,
    pub git: Manifest,
    pub options: Options,
    pub ignored: BTreeSet<&'static str>,
    /// What the second app's git has, once there is one.
    pub second_app: Option<Manifest>,
    /// What each manager that applies has applied so far.
    applied: BTreeMap<&'static str, Manifest>,
    has_installer: bool,
    /// How many steps it takes while driftgate runs.
    pub steps_with_driftgate: usize,
    pub log: Vec<String>,
}

impl History {
    pub const STEPS: usize = 16;

    pub fn new(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let kind = dice.pick(&[
            &kinds::SECRET,
            &kinds::CONFIG_MAP,
            &kinds::DEPLOYMENT,
            &kinds::SERVICE,
            &kinds::WIDGET,
        ]);
        // The admission policies go by this ending.
        let policy = dice.pick(&["plain", "plain", "generated", "injected"]);
        let mut git = Manifest {
            required: kind.required.len(),
            ..Manifest::default()
        };
        git.uses_string_data = kind.name == "Secret" && !dice.one_in(5);
        for part in kind
            .optional()
            .into_iter()
            .filter(|part| !part.is_foreign() && part.name != "account policy")
        {
            git.optional.extend((!dice.one_in(3)).then_some((part.name, 1)));
        }
        Self {
            name: format!("h{seed}-{policy}"),
            kind,
            git,
            options: Options::random(&mut dice),
            ignored: BTreeSet::new(),
            second_app: None,
            applied: BTreeMap::new(),
            has_installer: dice.below(3) < 2,
            steps_with_driftgate: if dice.one_in(2) {
                Self::STEPS
            } else {
                2 + dice.below(Self::STEPS - 4)
            },
            log: Vec::new(),
            dice,
        }
    }

    pub fn next_step(&mut self) -> Step {
        let step = self.choose();
        self.log.push(format!(
            "{step:?}\n      git: {:?}, ignoring {:?}",
            self.git, self.ignored
        ));
        step
    }

    pub fn has_driftgate(&self) -> bool {
        self.log.len() <= self.steps_with_driftgate
    }

    fn choose(&mut self) -> Step {
        let is_running = self.log.len() < self.steps_with_driftgate;
        // The manual states this limit: a stamp counts on the next sync of an app that always replaces to be a Replace.
        let may_change_options = is_running || !self.options.replace;
        match (self.log.len(), self.has_installer) {
            (0, true) => return self.install(),
            (0, false) | (1, true) => return Step::Sync(self.options),
            _ => {}
        }
        match self.dice.below(100) {
            0..34 => {
                self.commit();
                Step::Sync(self.options)
            }
            34..38 => Step::Sync(self.options),
            38..44 if may_change_options => Step::Sync(Options::random(&mut self.dice)),
            44..48 if may_change_options && !self.options.replace => {
                self.options = Options::random(&mut self.dice);
                Step::Wait
            }
            44..48 if is_running => {
                self.options.replace = false;
                Step::Sync(self.options)
            }
            48..53 => {
                self.commit();
                if self.dice.one_in(2) { Step::Diff } else { Step::Wait }
            }
            53..60 => {
                let part = self.part(|part| !part.is_foreign());
                self.ignored.insert(part.name);
                self.git.optional.remove(part.name);
                Step::Sync(self.options)
            }
            60..62 => Step::Edit {
                manager: PERSON,
                change: json!({"metadata": {"annotations": {"driftgate.io/removals": "off"}}}),
            },
            62..65 if may_change_options => self.second_app_sync(),
            65..80 => self.edit(),
            80..92 => self.apply(),
            _ if is_running => Step::Repair,
            _ => Step::Sync(self.options),
        }
    }

    fn part(&mut self, is_wanted: impl Fn(&Part) -> bool) -> &'static Part {
        let parts: Vec<_> = self
            .kind
            .optional()
            .into_iter()
            .filter(|part| is_wanted(part))
            .collect();
        self.dice.pick(&parts)
    }

    fn digit(&mut self) -> u8 {
        self.dice.pick(&[1, 1, 2])
    }

    fn install(&mut self) -> Step {
        let mut manifest = self.git.clone();
        // The chart had a part that git lacks, or git only patches it.
        let part = self.part(|part| part.name != "account policy");
        manifest.optional.insert(part.name, 1);
        self.git.optional.remove(part.name);
        if self.dice.one_in(4) {
            self.git.required = self.dice.below(self.kind.required.len() + 1);
        }
        let manager = self.dice.pick(&[HELM, HELM, HELM, FLUX, "kubectl-create"]);
        if manager == FLUX {
            self.applied.insert(FLUX, manifest.clone());
        }
        Step::Install { manager, manifest }
    }

    fn commit(&mut self) {
        match self.dice.below(14) {
            0 => self.git.optional.clear(),
            1 if self.has_installer => self.git.required = self.dice.below(self.kind.required.len() + 1),
            2 if self.kind.name == "Secret" => self.git.uses_string_data = !self.git.uses_string_data,
            _ => {}
        }
        for _ in 0..=self.dice.below(3) {
            let part = self.part(|part| !part.is_foreign());
            let digit = self.digit();
            if self.git.optional.remove(part.name).is_none() || self.dice.one_in(5) {
                self.git.optional.insert(part.name, digit);
            }
        }
        // Git leaves the account to the policy.
        if self.git.optional.contains_key("account policy") {
            self.git.optional.remove("account");
        }
    }

    fn second_app_sync(&mut self) -> Step {
        let part = self.part(|part| !part.is_foreign() && part.name != "account policy");
        let manifest = self.second_app.get_or_insert_with(|| Manifest {
            optional: BTreeMap::new(),
            ..self.git.clone()
        });
        manifest.optional.insert(part.name, 1);
        Step::SecondAppSync(manifest.clone())
    }

    fn edit(&mut self) -> Step {
        let manager = self.dice.pick(&[OPERATOR, OPERATOR, PERSON, PERSON, HELM]);
        let part = self.part(|part| part.name != "account policy");
        let digit = self.digit();
        // Git adopts a person's hotfix, so that no sync follows.
        if manager == PERSON && !part.is_foreign() && part.name != "account" && self.dice.one_in(2) {
            self.git.optional.insert(part.name, digit);
        }
        Step::Edit {
            manager,
            change: part.with_value(digit),
        }
    }

    fn apply(&mut self) -> Step {
        let manager = self.dice.pick(&[OPERATOR, FLUX]);
        let part = self.part(|part| part.name != "account policy");
        let digit = self.git.optional.get(part.name).copied().unwrap_or(1);
        let uses_string_data = self.kind.name == "Secret" && self.dice.one_in(2);
        let manifest = self.applied.entry(manager).or_insert(Manifest {
            uses_string_data,
            ..Manifest::default()
        });
        manifest.optional.insert(part.name, digit);
        Step::Apply {
            manager,
            manifest: manifest.clone(),
        }
    }

    pub fn parts_of(&self, manifest: &Manifest) -> Vec<&'static Part> {
        let optional = self
            .kind
            .optional()
            .into_iter()
            .filter(|part| manifest.optional.contains_key(part.name));
        self.kind.required[..manifest.required].iter().chain(optional).collect()
    }

    /// Whether the API server would refuse to create an object from it.
    pub fn is_partial(&self, manifest: &Manifest) -> bool {
        let spec = self.render(manifest, WITH)["spec"].take();
        let containers = spec["template"]["spec"]["containers"].as_array();
        match self.kind.name {
            _ if manifest.required == 0 => !self.kind.required.is_empty(),
            "Deployment" => containers.is_none_or(|all| all.iter().any(|container| container["image"].is_null())),
            "Service" => spec["ports"].is_null(),
            _ => false,
        }
    }

    pub fn render(&self, manifest: &Manifest, namespace: &str) -> Value {
        let mut object = self.kind.bare(namespace, &self.name);
        for part in self.parts_of(manifest) {
            paths::merge(
                &mut object,
                &part.with_value(manifest.optional.get(part.name).copied().unwrap_or(1)),
            );
        }
        if self.kind.name == "Secret"
            && let Some(Value::Object(mut keys)) = object.as_object_mut().unwrap().remove("data")
        {
            if manifest.uses_string_data {
                object["stringData"] = keys.into();
            } else {
                keys.values_mut()
                    .for_each(|value| *value = BASE64_STANDARD.encode(value.as_str().unwrap()).into());
                object["data"] = keys.into();
            }
        }
        object
    }

    /// The Application as it is during `step`.
    pub fn application(&self, name: &str, step: &Step) -> Value {
        let ignored = self
            .kind
            .optional()
            .into_iter()
            .filter(|part| self.ignored.contains(part.name));
        let mut rules: Vec<_> = ignored.flat_map(Part::paths).map(|path| paths::jq(&path)).collect();
        if self.git.uses_string_data {
            rules = rules
                .iter()
                .map(|rule| rule.replace(r#"["data"]"#, r#"["stringData"]"#))
                .collect();
        }
        let mut application = PlayedArgoCd::application(name);
        application["spec"]["destination"]["namespace"] = WITH.into();
        application["spec"]["syncPolicy"] = json!({"syncOptions": self.options.to_json()});
        application["spec"]["ignoreDifferences"] = json!([{"group": "*", "kind": "*", "jqPathExpressions": rules}]);
        application["status"] = json!({"resources": [{
            "group": self.kind.group, "version": "v1", "kind": self.kind.name, "namespace": WITH, "name": self.name,
            "status": "Synced",
        }]});
        if let Step::Sync(options) = step
            && *options != self.options
        {
            application["operation"] = json!({"sync": {"syncOptions": options.to_json()}});
        }
        application
    }
}
