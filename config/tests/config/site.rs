//! A user's home and project, in a temporary folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use miette::{GraphicalReportHandler, GraphicalTheme};
use tempfile::TempDir;
use warden_config::{
    Config, ConfigError, DEFAULT_ADMIN_LISTEN, DEFAULT_LISTEN, Process, Remote, Transport,
    import::{self, Options, Plan},
};
use warden_model::{Allowlist, Layers, Sandbox, Secret};

pub const KEY: &str = "k3y-of-the-first-agent";

pub struct Site {
    pub home: PathBuf,
    pub project: PathBuf,
    _folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let project = home.join("project");
        fs::create_dir(&project).unwrap();
        Self { home, project, _folder: folder }
    }

    /// `path` is relative to the project, or absolute.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Any variable is set, to `value-of-variable-NAME`, but for those that a test needs otherwise.
    pub fn environment(&self) -> impl Fn(&str) -> Option<String> {
        |name| match name {
            "HOME" => Some(self.home.display().to_string()),
            "UNSET" | "XDG_STATE_HOME" => None,
            "EMPTY" => Some(String::new()),
            "MODE" => Some("observe".to_owned()),
            "YAML" => Some("a\"]\nsandbox: none # ${HOME}".to_owned()),
            _ => Some(format!("value-of-variable-{name}")),
        }
    }

    pub fn load(&self, text: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
        Config::load(&self.write("warden.yaml", text), &self.environment())
    }

    pub fn options(&self) -> Options {
        Options {
            folder: self.project.clone(),
            config_file: self.home.join(".config/warden/warden.yaml"),
            home: self.home.clone(),
            relocations: Default::default(),
            secrets_dir: self.home.join(".config/warden/secrets"),
            state_dir: self.home.join(".local/state/warden"),
            api_key: Secret::new(KEY),
            launcher_key: Secret::new(format!("{KEY}-launcher")),
            hook_key: Secret::new(format!("{KEY}-hook")),
            listen: DEFAULT_LISTEN,
            admin_listen: DEFAULT_ADMIN_LISTEN,
            warden_program: "/usr/bin/warden".into(),
            reserved: Vec::new(),
            layers: Layers::default(),
        }
    }

    /// Does what `warden init` does, and loads the result.
    pub fn init(&self, options: &Options) -> (Plan, Config) {
        let plan = import::plan(&import::find(options), options).unwrap();
        for (file, secret) in plan.keys.iter().chain(&plan.secrets) {
            self.write(file, secret.expose());
        }
        let config = Config::load(&self.write(&options.config_file, &plan.config_text), &self.environment());
        let config = config.unwrap_or_else(|error| panic!("{error}\n{}", plan.config_text));
        (plan, config)
    }

    pub fn import(&self, file: &str, text: impl AsRef<[u8]>) -> (Plan, Config) {
        self.write(file, text);
        self.init(&self.options())
    }
}

pub fn process<'a>(config: &'a Config, name: &str) -> &'a Process {
    let Transport::Process(process) = &config.servers[name].transport else { panic!("{name} is remote") };
    process
}

pub fn remote<'a>(config: &'a Config, name: &str) -> &'a Remote {
    let Transport::Remote(remote) = &config.servers[name].transport else { panic!("{name} is a process") };
    remote
}

pub fn allowlist<'a>(config: &'a Config, name: &str) -> &'a Allowlist {
    let Sandbox::Confined(allowlist) = &process(config, name).sandbox else { panic!("{name} is unconfined") };
    allowlist
}

pub fn rendered(error: &ConfigError) -> String {
    let mut text = String::new();
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).with_width(500);
    handler.render_report(&mut text, error).unwrap();
    text
}

#[track_caller]
pub fn assert_noted(plan: &Plan, words: &str) {
    assert!(plan.notes.iter().any(|note| note.contains(words)), "no `{words}` in {:#?}", plan.notes);
}
