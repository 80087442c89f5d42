use jiff::ToSpan;
use serde_json::{Value, json};

use crate::argocd::names;
use crate::testing::{ALICE, APPLICATION_SET, Case, UPDATER, application};

const IMAGE_LIST: &str = "argocd-image-updater.argoproj.io/image-list";
const ROLLBACK: &str = r#"{"reason":"INC-7"}"#;

#[derive(Clone, Copy)]
enum Tool {
    Helm,
    Kustomize,
}

struct Stage {
    case: Case,
    tool: Tool,
    template: Value,
    app: Value,
}

impl Stage {
    fn new(tool: Tool) -> Self {
        let mut template = application("web");
        template["metadata"]["annotations"] = json!({IMAGE_LIST: "web=r.test/web"});
        Self {
            case: Case::new(),
            tool,
            app: template.clone(),
            template,
        }
    }

    fn write(&mut self, user: &str, new: &Value) -> Vec<String> {
        let (app, decision) = self.case.mutate(user, &self.app, new);
        self.app = app;
        decision.warnings
    }

    fn update(&mut self, tag: &str) {
        let mut new = self.app.clone();
        match self.tool {
            Tool::Kustomize => new["spec"]["source"]["kustomize"] = json!({"images": [format!("r.test/web:{tag}")]}),
            Tool::Helm => {
                let parameters =
                    json!([{"name": "image.name", "value": "r.test/web"}, {"name": "image.tag", "value": tag}]);
                new["spec"]["source"]["helm"] = json!({"parameters": parameters});
            }
        }
        self.case.now += 1.minute();
        self.write(UPDATER, &new);
    }

    fn ask(&mut self, annotation: &str, request: &str) -> Vec<String> {
        let mut new = self.app.clone();
        new["metadata"]["annotations"][annotation] = request.into();
        self.case.now += 1.minute();
        self.write(ALICE, &new)
    }

    fn tag(&self) -> Option<&str> {
        let source = &self.app["spec"]["source"];
        match self.tool {
            Tool::Kustomize => source["kustomize"]["images"][0].as_str()?.rsplit(':').next(),
            Tool::Helm => source["helm"]["parameters"]
                .as_array()?
                .iter()
                .find(|it| it["name"] == "image.tag")?["value"]
                .as_str(),
        }
    }

    /// Neither the owner nor the updater stores anything.
    #[track_caller]
    fn assert_holds_against(&mut self, tag: &str) {
        self.write(APPLICATION_SET, &self.template.clone());
        let before = self.app.clone();
        self.update(tag);
        self.write(APPLICATION_SET, &self.template.clone());
        assert_eq!(self.app, before);
    }
}

#[test]
fn a_rollback_rejects_the_bad_value_and_no_other() {
    for tool in [Tool::Helm, Tool::Kustomize] {
        let mut stage = Stage::new(tool);
        stage.update("1");
        stage.update("2");
        stage.ask(names::ROLLBACK, ROLLBACK);
        assert_eq!(stage.tag(), Some("1"));
        stage.assert_holds_against("2");
        stage.update("3");
        assert_eq!(stage.tag(), Some("3"));
        stage.ask(names::ROLLBACK, ROLLBACK);
        assert_eq!(stage.tag(), Some("1"));
        stage.assert_holds_against("2");
        stage.ask(names::RELEASE, "*");
        stage.update("2");
        assert_eq!(stage.tag(), Some("2"));
    }
}

#[test]
fn a_rollback_of_the_first_update_outlasts_its_override() {
    for tool in [Tool::Helm, Tool::Kustomize] {
        let mut stage = Stage::new(tool);
        stage.update("2");
        stage.ask(names::ROLLBACK, ROLLBACK);
        assert_eq!(stage.app["spec"], stage.template["spec"]);
        stage.assert_holds_against("2");
        stage.update("3");
        assert_eq!(stage.tag(), Some("3"));
    }
}

#[test]
fn a_note_of_the_first_release_rolls_back_to_what_was_deployed() {
    let mut stage = Stage::new(Tool::Kustomize);
    let deployed = ["1", "2"].map(|tag| {
        stage.update(tag);
        json!({"source": stage.app["spec"]["source"]})
    });
    let note = stage.app["metadata"]["annotations"][names::OVERRIDES].as_str().unwrap();
    let note = note.replace(r#""previous":{"entry":"r.test/web:1"},"#, "");
    assert!(!note.contains("previous"), "{note}");
    stage.app["metadata"]["annotations"][names::OVERRIDES] = note.into();
    stage.app["status"] = json!({"history": deployed});
    stage.ask(names::ROLLBACK, ROLLBACK);
    assert_eq!(stage.tag(), Some("1"));
}

#[test]
fn a_pin_holds_until_it_expires() {
    for (tool, key) in [(Tool::Helm, "image.tag"), (Tool::Kustomize, "r.test/web")] {
        let mut stage = Stage::new(tool);
        stage.update("2");
        stage.ask(
            names::PIN,
            &json!({"key": key, "value": "0.9", "for": "1h", "reason": "freeze"}).to_string(),
        );
        assert_eq!(stage.tag(), Some("0.9"));
        stage.assert_holds_against("3");
        stage.case.now += 1.hour();
        stage.update("3");
        assert_eq!(stage.tag(), Some("3"));
    }
}

#[test]
fn a_rollback_ends_the_pin() {
    let mut stage = Stage::new(Tool::Helm);
    stage.update("1");
    stage.ask(names::PIN, r#"{"key":"image.tag","value":"2","reason":"a trial"}"#);
    stage.ask(names::ROLLBACK, ROLLBACK);
    assert_eq!(stage.tag(), Some("1"));
    stage.update("3");
    assert_eq!(stage.tag(), Some("3"));
}

#[test]
fn a_request_that_cannot_be_met_says_why_and_changes_nothing() {
    let mut stage = Stage::new(Tool::Helm);
    let requests = [
        (names::ROLLBACK, ROLLBACK, "no such override"),
        (names::ROLLBACK, r#"{"reason":"TEXT"}"#, "your own words"),
        (
            names::PIN,
            r#"{"key":"replicas","value":"9","reason":"more"}"#,
            "declares",
        ),
    ];
    for (annotation, request, why) in requests {
        let warnings = stage.ask(annotation, request);
        assert!(warnings[0].contains(why) && stage.app == stage.template, "{warnings:?}");
    }
}

#[test]
fn strict_lets_a_rollback_through_and_not_a_pin() {
    let pin = r#"{"key":"image.tag","value":"9","reason":"freeze"}"#;
    for (annotation, request, is_denied) in [(names::ROLLBACK, ROLLBACK, false), (names::PIN, pin, true)] {
        let mut stage = Stage::new(Tool::Helm);
        stage.case = Case::with("guard: strict");
        stage.case.app = stage.template.clone();
        stage.update("1");
        stage.update("2");
        let before = stage.app.clone();
        stage.ask(annotation, request);
        let decision = stage.case.validate(ALICE, &before, &stage.app);
        assert_eq!(decision.denial.is_some(), is_denied, "{decision:?}");
    }
}

#[test]
fn without_an_owner_the_keys_that_the_updater_has_left_go() {
    let mut stage = Stage::new(Tool::Helm);
    stage.update("1");
    let mut corrected = stage.app.clone();
    for (setting, key) in [("image-name", "web.repository"), ("image-tag", "web.tag")] {
        corrected["metadata"]["annotations"][format!("argocd-image-updater.argoproj.io/web.helm.{setting}")] =
            key.into();
    }
    stage.write(ALICE, &corrected);
    assert_eq!(stage.tag(), Some("1"), "nothing has taken its place yet");

    let right = [
        json!({"name": "web.repository", "value": "r.test/web"}),
        json!({"name": "web.tag", "value": "1"}),
    ];
    let mut updated = stage.app.clone();
    updated["spec"]["source"]["helm"]["parameters"]
        .as_array_mut()
        .unwrap()
        .extend(right.clone());
    stage.write(UPDATER, &updated);
    assert_eq!(stage.app["spec"]["source"]["helm"]["parameters"], json!(right));
}
