//! Which processes are a tool's. Every one descends from its keeper, so this needs no cgroup.

use std::fs;

/// How often a line of ancestors is walked again when one of them dies on the way.
const WALKS: usize = 4;

#[derive(Clone, Copy)]
pub struct Tree {
    keeper: i32,
}

/// A file in `/proc/PID` whose lines are `Name: value`.
pub struct Status(String);

impl Tree {
    pub fn beneath(keeper: i32) -> Self {
        Self { keeper }
    }

    /// Whether a process or thread is in the tree. `None` if there is none with this id.
    pub fn holds(self, pid: i32) -> Option<bool> {
        let walk = |_| {
            let mut current = pid;
            while current != 1 {
                current = Status::of(current)?.number("PPid")? as i32;
                if current == self.keeper {
                    return Some(true);
                }
            }
            Some(false)
        };
        (0..WALKS).find_map(walk).or_else(|| Status::of(pid).map(|_| false))
    }

    pub fn has_group(self, group: i32) -> bool {
        self.members().filter_map(Status::of).any(|member| member.number("NSpgid") == Some(group as u64))
    }

    /// The processes, parents first. One that moves to the keeper meanwhile may be missed.
    pub fn members(self) -> impl Iterator<Item = i32> {
        let mut waiting = children(self.keeper);
        std::iter::from_fn(move || waiting.pop().inspect(|member| waiting.extend(children(*member))))
    }
}

impl Status {
    pub fn of(pid: i32) -> Option<Self> {
        Self::read(pid, "status")
    }

    pub fn read(pid: i32, file: &str) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.split_whitespace().next()?.parse().ok()
    }
}

pub fn threads(pid: i32) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn children(pid: i32) -> Vec<i32> {
    let lists =
        threads(pid).filter_map(|thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
}
