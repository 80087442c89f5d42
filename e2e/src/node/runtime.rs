//! Debian's container runtime, unpacked into the cache. Installing it would add a service to the machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{Scratch, run, tools};

const PACKAGES: [&str; 4] = ["containerd", "runc", "containernetworking-plugins", "busybox-static"];

pub(super) struct Runtime {
    root: PathBuf,
}

impl Runtime {
    pub fn installed() -> Self {
        let bin = tools::cached("container-runtime", |root| {
            let downloads = Scratch::new("packages");
            run(Command::new("apt-get").args(["-qq", "update"]), "").ok();
            let mut download = Command::new("apt-get");
            run(
                download
                    .args(["-qq", "download"])
                    .args(PACKAGES)
                    .current_dir(&*downloads),
                "",
            )
            .ok();
            fs::create_dir_all(root).expect("cannot write to the cache");
            for package in fs::read_dir(&*downloads).expect("cannot list the downloads").flatten() {
                run(
                    Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(root),
                    "",
                )
                .ok();
            }
        });
        Self {
            root: bin.parent().expect("bin is in a folder").to_owned(),
        }
    }

    /// A command for `containerd` or `ctr`, which finds `runc` and the shim.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.root.join("usr/bin").join(program));
        command.env("PATH", self.search_path());
        command
    }

    fn search_path(&self) -> OsString {
        let own = ["usr/bin", "usr/sbin"].map(|folder| self.root.join(folder));
        env::join_paths(own.into_iter().chain(tools::search_path())).expect("a folder's name has a colon in it")
    }

    pub fn cni_plugins(&self) -> PathBuf {
        self.root.join("usr/lib/cni")
    }

    /// Debian moved it in version 13.
    pub fn busybox(&self) -> PathBuf {
        let places = ["bin/busybox", "usr/bin/busybox"].map(|path| self.root.join(path));
        places
            .into_iter()
            .find(|path| path.exists())
            .expect("busybox-static has no busybox")
    }
}
