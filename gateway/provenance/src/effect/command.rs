//! What the words of a shell command suggest. A command can do more than they show; the sandbox is what bounds it.

use std::path::PathBuf;

use warden_model::LONGEST_PATH;

use crate::{
    Footprint,
    footprint::{host_of, path_of},
    language::{Deeds, stems_of_lower},
};

/// How everyday commands begin.
#[rustfmt::skip]
const ROUTINE: &[&str] = &[
    "cargo build", "cargo check", "cargo clippy", "cargo fmt", "cargo run", "cargo test", "cat", "cd", "echo", "git add",
    "git branch", "git checkout", "git commit", "git diff", "git log", "git show", "git status", "git switch",
    "go build", "go test", "go vet", "grep", "head", "ls", "make build", "make check", "make lint", "make test",
    "mkdir", "mvn test", "mypy", "npm run build", "npm run dev", "npm run lint", "npm run test", "npm run typecheck",
    "npm start", "npm test", "pnpm build", "pnpm dev", "pnpm lint", "pnpm test", "pwd", "pytest", "python -m pytest",
    "python3 -m pytest", "rg", "ruff", "sed -n", "tail", "tsc", "uv run pytest", "wc", "yarn build", "yarn dev",
    "yarn lint", "yarn test",
];
/// Routine only as they stand: with more words they would fetch a package of someone's choosing.
const ROUTINE_WHOLE: &[&str] = &["make", "npm ci", "npm install", "pnpm install", "uv sync", "yarn", "yarn install"];
/// They write to no file.
const HARMLESS_REDIRECTS: &[&str] = &["2>&1", "2>/dev/null", ">/dev/null"];
const INTERPRETERS: &[&str] = &["node", "python", "python3", "ruby"];
const NETWORK_TOOLS: &[&str] = &["curl", "nc", "ncat", "rsync", "scp", "socat", "ssh", "wget"];
const WRITE_ALL: &[&str] = &["chmod", "curl", "dd", "mv", "rm", "tee", "touch", "wget"];
const WRITE_LAST: &[&str] = &["cp", "install", "ln", "rsync"];

pub fn is_routine(command: &str) -> bool {
    let is_routine = |part: &str| {
        let begins =
            |start: &&str| part.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
        let words: Vec<_> = tokens(part).take(2).collect();
        let runs_own_file = matches!(words[..], [program, file] if INTERPRETERS.contains(&program) && !file.starts_with(['-', '/', '~']));
        ROUTINE.iter().any(begins) || ROUTINE_WHOLE.contains(&part) || runs_own_file
    };
    let command = command.split(' ').filter(|word| !HARMLESS_REDIRECTS.contains(word)).collect::<Vec<_>>().join(" ");
    !command.contains(['$', '`', '>', '<', '\n', '\\']) && !command.contains("://") && parts(&command).all(is_routine)
}

pub fn names_network_tool(text: &str) -> bool {
    text.contains("/dev/tcp") || crate::language::words(text).any(|word| NETWORK_TOOLS.contains(&word))
}

pub fn deeds(command: &str) -> Deeds {
    let of_program = |program| match program {
        "rm" | "rmdir" | "shred" | "truncate" => Deeds::DELETE,
        "chmod" | "chown" | "sudo" | "useradd" => Deeds::GRANT,
        _ if NETWORK_TOOLS.contains(&program) => Deeds::SEND | Deeds::VISIT,
        _ => Deeds::empty(),
    };
    let named = stems_of_lower(&command.to_lowercase()).map(Deeds::of_stem).collect::<Deeds>();
    Deeds::RUN | named & (Deeds::DELETE | Deeds::SEND) | tokens(command).map(of_program).collect()
}

pub fn add_footprint(command: &str, footprint: &mut Footprint) {
    let mut folder = PathBuf::new();
    for part in parts(&command.replace(">|", ">")) {
        let mut pieces = part.split('>');
        let words: Vec<_> = tokens(pieces.next().unwrap_or_default()).skip_while(|word| *word == "sudo").collect();
        let (program, operands) = words.split_first().map_or(("", &[][..]), |(program, operands)| (*program, operands));
        let has_flag = |flag: &str| operands.iter().any(|word| word.starts_with(flag));
        let writes_last = WRITE_LAST.contains(&program);
        let writes_all = WRITE_ALL.contains(&program)
            || writes_last && has_flag("-t")
            || program == "sed" && (has_flag("-i") || has_flag("--in-place"));
        let is_written = |at: usize| writes_all || writes_last && at + 1 == operands.len();
        let operands_named = operands.iter().enumerate().map(|(at, word)| (*word, is_written(at)));
        let redirected = pieces.filter_map(|piece| tokens(piece).next()).map(|word| (word, true));
        for (word, is_written) in operands_named.chain(redirected).filter(|(word, _)| word.len() <= LONGEST_PATH) {
            if footprint.has_too_many_paths() {
                return;
            }
            if word.contains("://") || word.starts_with("www.") {
                footprint.hosts.extend(host_of(word));
                continue;
            }
            let word = word.rsplit('=').next().unwrap_or(word);
            if (is_written || word.contains(['/', '.'])) && !word.starts_with('-') && word != "/dev/null" {
                let paths = if is_written { &mut footprint.writes } else { &mut footprint.reads };
                paths.extend(path_of(word).map(|path| folder.join(path)));
            }
        }
        match (program, operands) {
            ("cd", [to]) if folder.as_os_str().len() + to.len() <= LONGEST_PATH / 16 => folder.push(to),
            ("git", ["config", rest @ ..]) if rest.iter().filter(|word| !word.starts_with('-')).count() > 1 => {
                footprint.writes.push(folder.join(".git/config"));
            }
            _ => {}
        }
    }
}

fn parts(command: &str) -> impl Iterator<Item = &str> {
    command.split([';', '&', '|', '\n']).map(str::trim).filter(|part| !part.is_empty())
}

fn tokens(part: &str) -> impl Iterator<Item = &str> {
    part.split(|letter: char| letter.is_whitespace() || "\"'<>()".contains(letter)).filter(|token| !token.is_empty())
}
