//! Finds where the running kernel keeps the fields that the programs read, from its type information (BTF).
//!
//! aya parses the same data, but does not show a structure's members.

use std::io;

use super::shared::Layout;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;

/// Kernels without this function skip an LSM program while another run of it on the same CPU is preempted.
const NEVER_SKIPS: &str = "__bpf_prog_enter_recur";

struct Types<'a> {
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// For a structure or a union, three words for each member: its name, its type and its offset in bits.
    details: &'a [[u8; 4]],
}

pub fn read(btf: &[u8]) -> io::Result<Layout> {
    let types =
        Types::parse(btf).ok_or_else(|| io::Error::other("the kernel's type information is in an unknown format"))?;
    if types.named(FUNCTION, NEVER_SKIPS).next().is_none() {
        return Err(io::Error::other("the kernel is older than Linux 6.2, and may skip an LSM program under load"));
    }
    let offset = |structure: &str, field: &str| {
        let found = types.named(STRUCT, structure).find_map(|candidate| types.offset(candidate, field));
        found.ok_or_else(|| io::Error::other(format!("the kernel's `struct {structure}` has no `{field}`")))
    };
    Ok(Layout {
        file_path: offset("file", "f_path")?,
        file_flags: offset("file", "f_flags")?,
        path_mount: offset("path", "mnt")?,
        path_dentry: offset("path", "dentry")?,
        dentry_parent: offset("dentry", "d_parent")?,
        dentry_inode: offset("dentry", "d_inode")?,
        dentry_name: offset("dentry", "d_name")? + offset("qstr", "name")?,
        dentry_filesystem: offset("dentry", "d_sb")?,
        filesystem_depth: offset("super_block", "s_stack_depth")?,
        vfsmount_root: offset("vfsmount", "mnt_root")?,
        mount_vfsmount: offset("mount", "mnt")?,
        mount_parent: offset("mount", "mnt_parent")?,
        mount_point: offset("mount", "mnt_mountpoint")?,
        task_credentials: offset("task_struct", "cred")?,
        credentials_capabilities: offset("cred", "cap_effective")?,
    })
}

impl<'a> Types<'a> {
    fn parse(btf: &'a [u8]) -> Option<Self> {
        let header = |index: usize| Some(u32::from_ne_bytes(*btf.as_chunks().0.get(index)?) as usize);
        let section = |index| btf.get(header(1)? + header(index)?..)?.get(..header(index + 1)?);
        let (mut words, mut types) = (section(2)?.as_chunks().0, Vec::new());
        while let [name, info, _, rest @ ..] = words {
            let (name, info) = (u32::from_ne_bytes(*name), u32::from_ne_bytes(*info));
            let (kind, entries) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let length = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * entries,
                STRUCT | UNION | 15 | 19 => 3 * entries,
                _ => return None,
            };
            let details;
            (details, words) = rest.split_at_checked(length)?;
            types.push(Type { name, kind, details });
        }
        Some(Self { types, strings: section(4)? })
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = &Type<'a>> {
        self.types.iter().filter(move |candidate| candidate.kind == kind && self.is(candidate.name, name))
    }

    /// Looks inside unnamed members too.
    fn offset(&self, structure: &Type, field: &str) -> Option<u32> {
        structure.details.as_chunks().0.iter().find_map(|member: &[_; 3]| {
            let [name, id, bits] = member.map(u32::from_ne_bytes);
            let offset = (bits & 0xff_ffff) / 8;
            if name != 0 {
                return self.is(name, field).then_some(offset);
            }
            let inner = self.types.get((id as usize).checked_sub(1)?)?;
            matches!(inner.kind, STRUCT | UNION).then(|| Some(offset + self.offset(inner, field)?))?
        })
    }

    fn is(&self, name: u32, text: &str) -> bool {
        let rest = self.strings.get(name as usize..).and_then(|name| name.strip_prefix(text.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}
