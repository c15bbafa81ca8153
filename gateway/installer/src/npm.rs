//! Installs what `npx` would run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Error,
    host::{is_executable, real_path, utf8},
    invocation::NpmRequest,
    settings::{Settings, entries},
    site::{Installed, Site},
    startup::Startup,
};

const PREFIX: &str = "npm_config_";
/// These outrank the user's settings, which could otherwise send the install elsewhere.
const FIXED_FLAGS: &str = "--global=false --workspaces=false --bin-links --save --save-prod --package-lock=false \
                           --audit=false --fund=false --update-notifier=false --color=false --loglevel=error";

/// `npx` prefers the project's own program. A package of that name in the registry could be anyone's.
pub fn in_project(request: &NpmRequest<'_>, folder: &Path) -> Option<PathBuf> {
    let name = request.packages.first().filter(|name| request.program.is_none() && !name.contains('/'))?;
    folder.ancestors().map(|folder| folder.join("node_modules/.bin").join(name)).find(|program| is_executable(program))
}

pub fn install(request: &NpmRequest<'_>, site: &Site<'_>) -> Result<Installed, Error> {
    let npm = Startup::of(site.host, &site.host.locate(Path::new("npm"))?, &[])?;
    let (download, build) = settings(request, site, &real_path(npm.program())?)?;
    let project = site.tree().join("package.json");
    fs::write(&project, r#"{"name": "server", "private": true}"#).map_err(Error::at(&project))?;

    let cache = format!("--cache={}/npm", utf8(site.scratch())?);
    let flags: Vec<_> = FIXED_FLAGS.split(' ').chain([cache.as_str()]).collect();
    let fetch = [&["install", "--ignore-scripts"], &flags[..], &["--"], &request.packages].concat();
    site.run("npm", npm.clone(), &fetch, &download)?;
    let installed = entry_point(request, site.tree())?;
    site.run("npm", npm, &[&["rebuild"], &flags[..]].concat(), &build)?;
    // These record where the packages came from. A URL can hold a credential, and everyone may read the tree.
    for record in [project, site.tree().join("node_modules/.package-lock.json")] {
        fs::write(&record, "{}").map_err(Error::at(&record))?;
    }
    Ok(installed)
}

/// The settings for the download, and those for the packages' own scripts, which get no registry credentials.
fn settings(request: &NpmRequest<'_>, site: &Site<'_>, node: &Path) -> Result<(Settings, Settings), Error> {
    let mut overrides: BTreeMap<_, _> = entries(&site.host.folder().join(".npmrc")).into_iter().collect();
    for (name, value) in site.host.environment {
        if let Some((start, key)) = name.split_at_checked(PREFIX.len())
            && start.eq_ignore_ascii_case(PREFIX)
        {
            let key = if key.starts_with(['/', '_']) { key.into() } else { key.to_lowercase().replace('_', "-") };
            overrides.insert(key, value.clone());
        }
    }
    overrides.extend(request.registry.map(|registry| ("registry".into(), registry.into())));

    let mut download = Settings::from_environment(site, &[])?;
    let mut build = download.clone();
    let mut files = match overrides.remove("globalconfig") {
        Some(file) => vec![file.into()],
        None => vec!["/etc/npmrc".into(), node.with_file_name("../etc/npmrc")],
    };
    let user_file = overrides.remove("userconfig").map(PathBuf::from);
    files.extend(user_file.or_else(|| Some(site.host.path_in("HOME")?.join(".npmrc"))));

    // Variables carry the settings, so that the files themselves stay out of reach.
    for (key, value) in merge(files.iter().flat_map(|file| entries(file)).chain(overrides)) {
        let name = format!("{PREFIX}{key}");
        download.set(site, &name, &value)?;
        if !is_credential(&key, &value) {
            build.set(site, &name, &value)?;
        }
    }
    Ok((download, build))
}

/// A later entry wins, and `key[]` adds to a list, which a variable holds with blank lines between.
fn merge(entries: impl Iterator<Item = (String, String)>) -> BTreeMap<String, String> {
    let mut merged = BTreeMap::<String, String>::new();
    for (key, value) in entries.filter(|(key, _)| key != "prefix") {
        let value = value.replace("\\n", "\n");
        if let Some(list) = key.strip_suffix("[]") {
            merged.entry(list.into()).and_modify(|items| *items += &format!("\n\n{value}")).or_insert(value);
        } else {
            merged.insert(key, value);
        }
    }
    merged
}

fn is_credential(key: &str, value: &str) -> bool {
    key.starts_with(['/', '_']) || key == "key" || key.ends_with("registry") || value.contains("${")
}

#[derive(Deserialize)]
struct Project {
    dependencies: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Manifest {
    name: String,
    version: String,
    bin: Option<Bin>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Bin {
    One(String),
    Named(BTreeMap<String, String>),
}

fn entry_point(request: &NpmRequest<'_>, tree: &Path) -> Result<Installed, Error> {
    let modules = tree.join("node_modules");
    let (mut wanted, mut available) = (String::new(), Vec::new());
    for dependency in read_json::<Project>(&tree.join("package.json"))?.dependencies.into_keys() {
        let package = modules.join(dependency);
        let Manifest { name, version, bin } = read_json(&package.join("package.json"))?;
        let unscoped = name.rsplit('/').next().unwrap_or_default();
        let programs = match bin {
            Some(Bin::One(file)) => BTreeMap::from([(unscoped.to_owned(), file)]),
            Some(Bin::Named(programs)) => programs,
            None => BTreeMap::new(),
        };
        wanted = request.program.unwrap_or(unscoped).to_owned();
        // As npx has it: the one named for the package, or the only file under all the names.
        let only_one = request.program.is_none() && programs.values().collect::<BTreeSet<_>>().len() == 1;
        if let Some(file) = programs.get(&wanted).or(programs.values().next().filter(|_| only_one)) {
            return Ok(Installed { name, version, entry_point: package.join(file), bin: modules.join(".bin") });
        }
        available.extend(programs.into_keys());
    }
    Err(Error::NoEntryPoint { wanted, available, usage: "npx -p PACKAGE PROGRAM" })
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    fs::read(path).and_then(|content| Ok(serde_json::from_slice(&content)?)).map_err(Error::at(path))
}
