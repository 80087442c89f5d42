//! Images of one layer, made from a local program.

use std::fs;
use std::path::Path;
use std::process::Command;

use ring::digest::SHA256;
use serde_json::json;

use super::runtime::Runtime;
use crate::tools::hex_digest;
use crate::{Scratch, run};

/// The image runs `program`, with `arguments` unless a Pod gives others.
pub(super) fn import(runtime: &Runtime, name: &str, program: &Path, arguments: &[&str]) {
    let dir = Scratch::new("image");
    let entrypoint = Path::new("/usr/local/bin").join(program.file_name().expect("a program is a file"));
    let add = |source: &Path, place: &Path| {
        let target = dir
            .join("root")
            .join(place.strip_prefix("/").expect("an absolute path"));
        fs::create_dir_all(target.parent().expect("a file is in a folder")).expect("cannot make an image's folder");
        fs::copy(source, target).expect("cannot copy a file into an image");
    };
    add(program, &entrypoint);
    // It fails for a static program, which needs no library.
    let libraries = run(Command::new("ldd").arg(program), "").stdout;
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        add(Path::new(library), Path::new(library));
    }

    let tar = |arguments: &[&str]| drop(run(Command::new("tar").args(arguments).current_dir(&*dir), "").ok());
    tar(&["--create", "--file=layer.tar", "--mode=a+rX", "--directory=root", "."]);
    let layer = hex_digest(&SHA256, &fs::read(dir.join("layer.tar")).expect("cannot read a layer"));
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Entrypoint": [entrypoint], "Cmd": arguments},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer}")]},
    });
    dir.write("config.json", config.to_string());
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    dir.write("manifest.json", manifest.to_string());
    tar(&[
        "--create",
        "--file=image.tar",
        "layer.tar",
        "config.json",
        "manifest.json",
    ]);

    let mut ctr = runtime.command("ctr");
    run(
        ctr.args(["--namespace=k8s.io", "images", "import"])
            .arg(dir.join("image.tar")),
        "",
    )
    .ok();
}
