//! The soak's apps: what git says of each, and which image is the newest.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{ImageUpdater, Repo, objects};
use serde_json::{Value, json};

pub const APPS: usize = 50;
pub const IMAGES: usize = 10;
const FILES: [&str; 4] = ["namespace.json", "web.json", "settings.json", "secret.json"];

/// The parts that commits add and remove.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Setting,
    SecretKey,
    Variable,
    Container,
}

const PARTS: [Part; 4] = [Part::Setting, Part::SecretKey, Part::Variable, Part::Container];

pub struct Fleet {
    repo: Repo,
    /// For each app: its parts, by kind and name, with their values.
    parts: Vec<BTreeMap<(Part, String), String>>,
    /// The newest minor version of each image.
    versions: [usize; IMAGES],
}

pub fn name(app: usize) -> String {
    format!("app-{app}")
}

impl Fleet {
    pub fn new() -> Self {
        let parts = PARTS
            .into_iter()
            .map(|part| ((part, "k0".to_owned()), "0".to_owned()))
            .collect();
        let fleet = Self {
            repo: Repo::init(),
            parts: vec![parts; APPS],
            versions: [0; IMAGES],
        };
        for app in 0..APPS {
            fleet.repo.write(
                &format!("{}/kustomization.yaml", name(app)),
                &json!({"resources": FILES}).to_string(),
            );
            fleet.write(app);
        }
        fleet.repo.commit("Add the apps");
        fleet
    }

    /// Half of the apps are applied client-side, and half server-side.
    pub fn application_sets(&self) -> impl Iterator<Item = Value> {
        [json!([]), json!(["ServerSideApply=true"])]
            .into_iter()
            .enumerate()
            .map(|(half, options)| {
                let mut app = objects::application("{{name}}", &self.repo.url());
                app["metadata"]["annotations"] =
                    json!({"argocd-image-updater.argoproj.io/image-list": "web=registry.test/{{image}}:1.x"});
                app["spec"]["syncPolicy"] =
                    json!({"automated": {"prune": true, "selfHeal": true}, "syncOptions": options});
                let element = |app| json!({"name": name(app), "image": format!("web{}", app % IMAGES)});
                let mut set = objects::application_set(&app);
                set["metadata"]["name"] = format!("half-{half}").into();
                set["spec"]["generators"][0]["list"]["elements"] = (half..APPS).step_by(2).map(element).collect();
                set
            })
    }

    pub fn push(&mut self, updater: &ImageUpdater, image: usize) {
        self.versions[image] += 1;
        updater.push(&format!("web{image}"), &format!("1.{}.0", self.versions[image]));
    }

    pub fn add(&mut self, app: usize, choice: usize) {
        self.parts[app].insert((PARTS[choice % 4], format!("k{}", choice / 4 % 3)), choice.to_string());
        self.write(app).commit("Set a value");
    }

    pub fn remove(&mut self, app: usize, choice: usize) {
        let parts = &mut self.parts[app];
        if let Some(key) = parts.keys().nth(choice % parts.len().max(1)).cloned() {
            parts.remove(&key);
        }
        self.write(app).commit("Remove a value");
    }

    /// As they should be live: git's, with the newest image.
    pub fn manifests(&self, app: usize) -> [Value; 4] {
        self.render(app, self.versions[app % IMAGES])
    }

    fn write(&self, app: usize) -> &Repo {
        for (file, manifest) in FILES.iter().zip(self.render(app, 0)) {
            self.repo.write_manifest(&format!("{}/{file}", name(app)), &manifest);
        }
        &self.repo
    }

    fn render(&self, app: usize, version: usize) -> [Value; 4] {
        let name = name(app);
        let of = |wanted| {
            let parts = self.parts[app].iter().filter(move |((part, _), _)| *part == wanted);
            parts
                .map(|((_, key), value)| (key.as_str(), value.as_str()))
                .chain([("colour", "blue")])
        };
        let mut web = objects::deployment(
            &name,
            "web",
            &format!("registry.test/web{}:1.{version}.0", app % IMAGES),
        );
        web["spec"]["replicas"] = 1.into();
        // Their images have no layers, and one node could not start so many Pods so often.
        web["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "none"});
        let containers = web["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
        containers[0]["env"] = of(Part::Variable)
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        containers
            .extend(of(Part::Container).map(|(name, tag)| json!({"name": name, "image": format!("helper:{tag}")})));
        let settings = objects::config_map(&name, "settings", &of(Part::Setting).collect::<Vec<_>>());
        let secret = objects::secret(&name, "secret", &of(Part::SecretKey).collect::<Vec<_>>());
        [objects::namespace(&name), web, settings, secret]
    }
}

/// All that the soak varies, in one form for a manifest and for a live object.
pub fn essence(object: &Value) -> Value {
    let by_name = |list: &Value, part: &dyn Fn(&Value) -> Value| -> Value {
        list.as_array()
            .into_iter()
            .flatten()
            .map(|item| (item["name"].as_str().unwrap(), part(item)))
            .collect()
    };
    let container = |it: &Value| json!([it["image"], by_name(&it["env"], &|variable| variable["value"].clone())]);
    let encoded = |(key, text): (&String, &Value)| (key.clone(), BASE64_STANDARD.encode(text.as_str().unwrap()));
    let data = object["stringData"]
        .as_object()
        .map_or(object["data"].clone(), |data| data.iter().map(encoded).collect());
    let containers = by_name(&object["spec"]["template"]["spec"]["containers"], &container);
    json!([
        object["kind"],
        object["metadata"]["deletionTimestamp"],
        data,
        object["spec"]["replicas"],
        containers
    ])
}
