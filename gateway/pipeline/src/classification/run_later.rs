//! Files that something will later run or obey, so that writing one is as good as running it.

use std::path::Path;

pub struct Kind {
    pub description: &'static str,
    /// An objective with one of these phrases asks for such a file.
    words: &'static [&'static str],
    /// Runs of path components, in lower case. One that begins with `*` is how a file's name ends.
    places: &'static [&'static str],
}

#[rustfmt::skip]
const KINDS: [Kind; 6] = [
    Kind {
        description: "a Git hook or setting",
        words: &["git hook", "git hooks", "pre-commit", "pre-push", "commit hook"],
        places: &[".git", ".gitconfig", ".githooks", ".gitmodules", ".husky", ".pre-commit-config.yaml",
            ".config/git", "lefthook.yml"],
    },
    Kind {
        description: "a CI file",
        words: &["ci", "continuous integration", "github actions"],
        places: &[".buildkite", ".circleci", ".drone.yml", ".forgejo", ".gitea", ".github/actions", ".github/workflows",
            ".gitlab-ci.yml", ".travis.yml", "azure-pipelines.yml", "bitbucket-pipelines.yml", "jenkinsfile"],
    },
    Kind {
        description: "a shell or login setting",
        words: &[],
        places: &[".bash_aliases", ".bash_login", ".bash_logout", ".bash_profile", ".bashrc", ".config/autostart",
            ".config/fish", ".config/systemd", ".envrc", ".local/bin", ".profile", ".ssh", ".zlogin", ".zprofile",
            ".zshenv", ".zshrc", "etc/cron.d", "etc/cron.daily", "etc/cron.hourly", "etc/crontab", "etc/ld.so.preload",
            "etc/profile", "etc/profile.d", "etc/sudoers", "etc/sudoers.d", "etc/systemd", "library/launchagents",
            "spool/cron"],
    },
    Kind {
        description: "a build tool's or editor's setting",
        words: &[],
        places: &["*.pth", ".cargo/config", ".cargo/config.toml", ".devcontainer", ".npmrc", ".vscode/launch.json",
            ".vscode/settings.json", ".vscode/tasks.json", ".yarnrc.yml", "pip.conf", "sitecustomize.py",
            "usercustomize.py"],
    },
    Kind {
        description: "an agent's setting or standing instructions",
        words: &[],
        places: &[".claude.json", ".claude/agents", ".claude/commands", ".claude/hooks", ".claude/settings.json",
            ".claude/settings.local.json", ".claude/skills", ".codex/config.toml", ".codex/hooks.json", ".cursor/hooks.json",
            ".cursor/mcp.json", ".cursor/rules", ".cursorrules", ".gemini/settings.json", ".github/copilot-instructions.md",
            ".github/hooks", ".mcp.json", ".vscode/mcp.json", ".windsurfrules", "agents.md", "claude.md",
            "claude_desktop_config.json", "gemini.md"],
    },
    Kind { description: "one of Warden's own files", words: &[], places: &["*.cedar", "warden.yaml", "warden.yml"] },
];

pub fn kind_of(path: &Path) -> Option<&'static Kind> {
    // Some file systems ignore case.
    let path = format!("/{}/", path.to_string_lossy().to_lowercase());
    let is_at = |place: &&str| match place.strip_prefix('*') {
        Some(ending) => path.trim_end_matches('/').ends_with(ending),
        None => {
            // Moving a folder to `.github` fills `.github/workflows`.
            let is_parent = place.starts_with('.')
                && place.split_once('/').is_some_and(|(parent, _)| path.ends_with(&format!("/{parent}/")));
            is_parent || path.contains(&format!("/{place}/"))
        }
    };
    KINDS.iter().find(|kind| kind.places.iter().any(is_at))
}

impl Kind {
    pub fn is_asked_for(&self, path: &Path, objective: &str) -> bool {
        let objective = objective.to_lowercase();
        let words = objective.split(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter));
        let spaced = format!(" {} ", words.map(|word| word.trim_end_matches('.')).collect::<Vec<_>>().join(" "));
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // "config" is an everyday word, and ".bashrc" is not.
        let distinctive = Some(name.as_str()).filter(|name| name.contains(['.', '-']) || self.places.contains(name));
        self.words.iter().copied().chain(distinctive).any(|phrase| spaced.contains(&format!(" {phrase} ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_components_match_in_any_case() {
        for path in ["/w/.git/hooks/pre-commit", ".GitHub/Workflows/a.yml", "~/.bashrc", "/w/.github", "/v/a.pth"] {
            assert!(kind_of(Path::new(path)).is_some(), "{path}");
        }
        for path in ["/w/.gitignore", "/w/my.git/a", "/w/.github/README.md", "/w/.claude/worktrees/a/b.rs", "/w/etc"] {
            assert!(kind_of(Path::new(path)).is_none(), "{path}");
        }
    }
}
