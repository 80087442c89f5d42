//! Finds the kubeconfig's files, and merges them.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use kube::config::{AuthInfo, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

/// None if no file is named, and there is none in the usual place.
pub(super) fn read(given: Option<&Path>) -> Result<Option<Kubeconfig>> {
    if let Some(path) = given.filter(|path| !path.as_os_str().is_empty()) {
        return read_one(path).map(Some);
    }
    let variable = env::var_os("KUBECONFIG").unwrap_or_default();
    if !variable.is_empty() {
        let merged = merge_existing(env::split_paths(&variable))?;
        let merged = merged.with_context(|| format!("no file in KUBECONFIG exists: {}", variable.display()))?;
        return Ok(Some(merged));
    }
    merge_existing(env::home_dir().map(|home| home.join(".kube/config")))
}

/// The first file that sets a name or the current context wins.
fn merge_existing(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<Kubeconfig>> {
    let mut merged: Option<Kubeconfig> = None;
    for path in paths {
        if matches!(path.try_exists(), Ok(false)) {
            continue;
        }
        merged = Some(merged.unwrap_or_default().merge(read_one(&path)?)?);
    }
    Ok(merged)
}

fn read_one(path: &Path) -> Result<Kubeconfig> {
    let mut file = Kubeconfig::read_from(path).map_err(|error| {
        let why = match error {
            KubeconfigError::ReadConfig(error, _) => error.to_string(),
            // The parser's own message quotes the lines around the mistake, which may hold a token.
            KubeconfigError::Parse(error) => match error.location() {
                Some(place) => format!("there is a mistake in line {}", place.line()),
                None => "it is not a kubeconfig in YAML or JSON".into(),
            },
            other => other.to_string(),
        };
        anyhow!("cannot read the kubeconfig {}: {why}", path.display())
    })?;
    // kubectl writes an empty one into each file that does not set it.
    file.current_context.take_if(|name| name.is_empty());
    // kube would refuse to merge files that differ in these.
    file.kind = None;
    file.api_version = None;
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        drop_empty_fields(user, path.parent().unwrap_or(path));
    }
    Ok(file)
}

/// To kubectl, an empty string is the same as none. kube has made an empty path into that of the file's `folder`.
fn drop_empty_fields(user: &mut AuthInfo, folder: &Path) {
    for path in [&mut user.token_file, &mut user.client_certificate, &mut user.client_key] {
        path.take_if(|path| Path::new(path) == folder);
    }
    for text in [
        &mut user.username,
        &mut user.client_certificate_data,
        &mut user.impersonate,
        &mut user.impersonate_uid,
    ] {
        text.take_if(|text| text.is_empty());
    }
    for secret in [&mut user.token, &mut user.password, &mut user.client_key_data] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }
}
