//! What the words of a shell command suggest. A command can do more than they show; the sandbox is what bounds it.

use crate::{
    Footprint,
    footprint::{host_of, path_of},
    language::{Deeds, stems},
};

const ROUTINE: &[&str] = &[
    "cargo build",
    "cargo check",
    "cargo clippy",
    "cargo fmt",
    "cargo test",
    "cat",
    "cd",
    "git add",
    "git branch",
    "git checkout",
    "git commit",
    "git diff",
    "git log",
    "git show",
    "git status",
    "git switch",
    "go build",
    "go test",
    "go vet",
    "grep",
    "head",
    "ls",
    "make build",
    "make check",
    "make lint",
    "make test",
    "mvn test",
    "mypy",
    "npm run build",
    "npm run lint",
    "npm run test",
    "npm test",
    "pwd",
    "pytest",
    "python -m pytest",
    "rg",
    "ruff",
    "tail",
    "tsc",
    "wc",
];
const WRITERS: &[&str] =
    &["chmod", "cp", "curl", "dd", "install", "ln", "mv", "rm", "rsync", "sed", "tee", "touch", "wget"];

pub fn is_routine(command: &str) -> bool {
    let begins =
        |part: &str, start: &str| part.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    !command.contains(['$', '`', '>', '<', '\n', '\\'])
        && !command.contains("://")
        && parts(command).all(|part| ROUTINE.iter().any(|start| begins(part, start)))
}

pub fn deeds(command: &str) -> Deeds {
    let of_program = |program| match program {
        "rm" | "rmdir" | "shred" | "truncate" => Deeds::DELETE,
        "curl" | "wget" | "scp" | "nc" | "rsync" | "ssh" => Deeds::SEND | Deeds::VISIT,
        "chmod" | "chown" | "sudo" | "useradd" => Deeds::GRANT,
        _ => Deeds::empty(),
    };
    Deeds::RUN
        | Deeds::of_stems(&stems(command)) & (Deeds::DELETE | Deeds::SEND)
        | tokens(command).map(of_program).collect()
}

pub fn add_footprint(command: &str, footprint: &mut Footprint) {
    for part in parts(command) {
        let (before, redirected) = part.split_once('>').unwrap_or((part, ""));
        let writes = tokens(before).take(2).any(|token| WRITERS.contains(&token));
        for (token, is_written) in
            tokens(before).map(|token| (token, writes)).chain(tokens(redirected).map(|token| (token, true)))
        {
            if token.contains("://") || token.starts_with("www.") {
                footprint.hosts.extend(host_of(token));
            } else if token.contains(['/', '.']) && token != "/dev/null" {
                if is_written { &mut footprint.writes } else { &mut footprint.reads }.extend(path_of(token));
            }
        }
    }
}

fn parts(command: &str) -> impl Iterator<Item = &str> {
    command.split([';', '&', '|', '\n']).map(str::trim).filter(|part| !part.is_empty())
}

fn tokens(part: &str) -> impl Iterator<Item = &str> {
    part.split(|letter: char| letter.is_whitespace() || "\"'<>()".contains(letter)).filter(|token| !token.is_empty())
}
