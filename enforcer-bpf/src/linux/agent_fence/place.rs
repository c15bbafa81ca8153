//! Which cgroup the fence goes on.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{Around, Error, error::During, linux::resources::hierarchy};

/// Hex digits in a pod's UID.
const UID_DIGITS: usize = 32;

pub struct Place {
    pub cgroup: PathBuf,
    pub id: u64,
    /// The executor's own cgroup, if that is inside.
    pub executor: Option<u64>,
    is_whole_machine: bool,
}

impl Place {
    pub fn of(around: &Around) -> Result<Self, Error> {
        let (top, own) = hierarchy::locate(None).during("find a cgroup v2 hierarchy")?;
        let refuse = |reason: &str| Error::NoFence(reason.to_owned());
        let cgroup = match around {
            // Every cgroup but the machine's root has this file.
            Around::User if top == own && top.join("cgroup.type").exists() => {
                return Err(refuse(
                    "the executor sees only its container's cgroup, so it would miss the agent: set `fence.cgroup`",
                ));
            }
            Around::User => top,
            Around::Pod => {
                let mut visible = own.ancestors().skip(1).take_while(|cgroup| cgroup.starts_with(&top));
                let missing = "the executor sees no pod's cgroup above its own: run it in a pod, and mount the node's \
                               /sys/fs/cgroup in its container";
                visible.find(|cgroup| is_pod(cgroup)).ok_or_else(|| refuse(missing))?.to_owned()
            }
            Around::Cgroup(path) => {
                fs::canonicalize(path).ok().filter(|path| path.join("cgroup.controllers").exists()).ok_or_else(
                    || refuse(&format!("{path:?} is not a cgroup v2 folder: create it before the executor starts")),
                )?
            }
        };
        let identify = |cgroup: &Path| fs::metadata(cgroup).map(|folder| folder.ino()).during("identify a cgroup");
        let (id, own_id, is_whole_machine) = (identify(&cgroup)?, identify(&own)?, *around == Around::User);
        if id == own_id && !is_whole_machine {
            return Err(refuse("the executor itself runs in `fence.cgroup`: give one of them a cgroup of its own"));
        }
        Ok(Self { executor: own.starts_with(&cgroup).then_some(own_id), cgroup, id, is_whole_machine })
    }

    /// A machine can have a fence for each of several users, and a cgroup has one.
    pub fn name(&self, user: u32) -> String {
        if self.is_whole_machine { format!("user-{user}-in-{}", self.id) } else { format!("cgroup-{}", self.id) }
    }
}

/// The kubelet names it `podUID`, or `kubepods-burstable-podUID.slice` under systemd.
fn is_pod(cgroup: &Path) -> bool {
    let name = cgroup.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(".slice").rsplit_once("pod").is_some_and(|(_, uid)| {
        let digits = uid.replace(['-', '_'], "");
        digits.len() == UID_DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}
