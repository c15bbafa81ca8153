//! How a program on this machine is started, and what it must then reach.

mod grants;
mod shebang;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use warden_model::Installation;

pub use self::grants::Grants;
use self::shebang::Shebang;
use crate::{
    Error,
    host::{Host, file_name, real_path, utf8},
};

const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const INTERPRETERS: [&str; 12] =
    ["python", "pypy", "node", "nodejs", "bun", "deno", "ruby", "perl", "php", "sh", "bash", "dash"];
const SCRIPT_EXTENSIONS: [&str; 10] = ["js", "mjs", "cjs", "ts", "mts", "py", "rb", "pl", "php", "sh"];
/// What an interpreter keeps beside its `bin`. Source packages are built against `include`.
const INTERPRETER_FOLDERS: [&str; 7] =
    ["lib", "lib64", "include", "ssl/cacert.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"];

#[derive(Clone)]
pub struct Startup<'a> {
    host: &'a Host<'a>,
    /// Not resolved: a venv's Python and a multi-call binary go by the name that they are started under.
    program: PathBuf,
    leading_args: Vec<String>,
    env: BTreeMap<String, String>,
    /// Searched before the system's folders.
    own_path: Vec<String>,
    pub grants: Grants<'a>,
}

impl<'a> Startup<'a> {
    /// `args` are searched for a script, if the program is an interpreter.
    pub fn of(host: &'a Host<'a>, program: &Path, args: &[String]) -> Result<Self, Error> {
        let shebang = Shebang::of(program, host)?;
        let mut startup = Self {
            host,
            program: shebang.as_ref().map_or(program, |shebang| &shebang.interpreter).to_owned(),
            leading_args: Vec::new(),
            env: [("LANG", "C.UTF-8"), ("TZ", "UTC")].map(|(name, value)| (name.into(), value.into())).into(),
            own_path: Vec::new(),
            grants: Grants::new(host),
        };
        startup.grants.exec(&startup.program);
        if let Some(shebang) = shebang {
            startup.add_interpreter()?;
            startup.add_script(program)?;
            startup.leading_args = shebang.args.into_iter().chain([utf8(program)?]).collect();
        } else if INTERPRETERS.contains(&language(program)) {
            startup.add_interpreter()?;
            script_among(args, host.folder()).map_or(Ok(()), |script| startup.add_script(&script))?;
        }
        Ok(startup)
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn add_to_path(&mut self, folder: &Path) -> Result<(), Error> {
        let folder = utf8(folder)?;
        if !SYSTEM_PATH.contains(&folder.as_str()) && !self.own_path.contains(&folder) {
            self.own_path.push(folder);
        }
        Ok(())
    }

    pub fn into_installation(self) -> Installation {
        let Self { program, leading_args, mut env, mut own_path, grants, .. } = self;
        own_path.extend(SYSTEM_PATH.map(String::from));
        env.insert("PATH".into(), own_path.join(":"));
        let (read, exec) = grants.into_lists();
        Installation { program, leading_args, env, read, exec, ..Installation::default() }
    }

    fn add_interpreter(&mut self) -> Result<(), Error> {
        let (named, real) = (self.program.clone(), real_path(&self.program)?);
        named.parent().map_or(Ok(()), |folder| self.add_to_path(folder))?;
        real.parent().into_iter().for_each(|bin| self.add_libraries_beside(bin));
        if !matches!(language(&real), "python" | "pypy") {
            return Ok(());
        }
        // Even an unconfined server must leave its tree as it was pinned.
        self.env.extend(["PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"].map(|name| (name.into(), "1".into())));
        if let Some(venv) = venv_of(&named) {
            self.add_venv(venv);
        } else if let Some(user_base) = self.host.path_in("HOME").map(|home| home.join(".local"))
            && let user_packages = user_base.join("lib").join(file_name(&real))
            && user_packages.is_dir()
        {
            self.grants.read(user_packages);
            self.env.insert("PYTHONUSERBASE".into(), utf8(&user_base)?);
        }
        Ok(())
    }

    fn add_libraries_beside(&mut self, bin: &Path) {
        if bin.ends_with("bin") {
            INTERPRETER_FOLDERS.iter().for_each(|folder| self.grants.read(bin.with_file_name(folder)));
        }
    }

    fn add_venv(&mut self, venv: &Path) {
        // The parts stand in for a venv that is itself too broad to grant.
        ["", "bin", "lib", "lib64", "pyvenv.cfg"].iter().for_each(|part| self.grants.exec(venv.join(part)));
        let config = fs::read_to_string(venv.join("pyvenv.cfg")).unwrap_or_default();
        if let Some(base) = config.lines().find_map(|line| line.strip_prefix("home = ")) {
            self.add_libraries_beside(Path::new(base));
        }
    }

    fn add_script(&mut self, script: &Path) -> Result<(), Error> {
        let script = real_path(script)?;
        self.grants.read(&script);
        if let Some(modules) = script.ancestors().filter(|folder| folder.ends_with("node_modules")).last() {
            self.grants.exec(modules);
        } else if let Some(venv) = venv_of(&script) {
            self.add_venv(venv);
        } else {
            self.add_project_of(&script);
        }
        Ok(())
    }

    /// A script in a project comes with the modules beside it. A loose one may sit among anything, so it comes alone.
    fn add_project_of(&mut self, script: &Path) {
        let folders = || script.ancestors().skip(1);
        let is_project = |folder: &Path| ["package.json", "pyproject.toml"].iter().any(|it| folder.join(it).is_file());
        if folders().any(|folder| is_project(folder) && !self.host.is_shared(folder)) {
            script.parent().into_iter().for_each(|folder| self.grants.read(folder));
        }
        if matches!(language(&self.program), "node" | "nodejs" | "bun" | "deno") {
            let manifest = folders().map(|folder| folder.join("package.json")).find(|manifest| manifest.is_file());
            manifest.into_iter().for_each(|manifest| self.grants.read(manifest));
            folders().for_each(|folder| self.grants.exec(folder.join("node_modules")));
        }
    }
}

/// `python` for `/usr/bin/python3.12`.
fn language(program: &Path) -> &str {
    file_name(program).split(|c: char| c.is_ascii_digit()).next().unwrap_or_default()
}

fn venv_of(path: &Path) -> Option<&Path> {
    let is_inside = |venv: &Path| ["bin", "lib"].iter().any(|part| path.starts_with(venv.join(part)));
    path.ancestors().find(|venv| is_inside(venv) && venv.join("pyvenv.cfg").is_file())
}

/// The first argument or, after flags or a subcommand, the first that is named like a script.
fn script_among(args: &[String], folder: &Path) -> Option<PathBuf> {
    let before_inline_code = args.iter().take_while(|arg| !["-m", "-c", "-e", "--eval"].contains(&arg.as_str()));
    let named_like_one = |arg: &str| arg.rsplit_once('.').is_some_and(|(_, end)| SCRIPT_EXTENSIONS.contains(&end));
    before_inline_code
        .enumerate()
        .filter(|(index, arg)| *index == 0 || named_like_one(arg))
        .map(|(_, arg)| folder.join(arg))
        .find(|script| script.is_file())
}
