//! Why a configuration is refused.

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not text: save it as UTF-8")]
    Encoding,
    #[error("it is not YAML or JSON: {0}")]
    Syntax(String),
    #[error("it must be a map of settings, such as `guard: warn`")]
    NotAMap,
    #[error("{key}: {problem}")]
    Key { key: String, problem: String },
}

impl ConfigError {
    pub(super) fn at_key(key: &str, problem: impl Into<String>) -> Self {
        Self::Key {
            key: key.to_owned(),
            problem: problem.into(),
        }
    }
}
