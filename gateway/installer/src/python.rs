//! Installs what `uvx` or `pipx run` would run, into a venv.

use std::{
    fs,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{
    Error,
    host::{Host, file_name, utf8},
    invocation::PythonRequest,
    settings::Settings,
    site::{Installed, Site},
    startup::Startup,
};

const VENV: &str = "venv";

const UV_VARIABLES: &str = "UV_INDEX* UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_NO_INDEX UV_FIND_LINKS UV_NATIVE_TLS \
    UV_SYSTEM_CERTS UV_INSECURE_HOST UV_HTTP_* UV_EXCLUDE_NEWER UV_CONSTRAINT UV_NO_BUILD UV_CONFIG_FILE UV_NO_CONFIG \
    UV_PYTHON_DOWNLOADS UV_PYTHON_INSTALL_MIRROR SSL_CLIENT_CERT NETRC";
const PIP_VARIABLES: &str = "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_NO_INDEX PIP_FIND_LINKS PIP_TRUSTED_HOST PIP_CERT \
    PIP_CLIENT_CERT PIP_PROXY PIP_TIMEOUT PIP_DEFAULT_TIMEOUT PIP_RETRIES PIP_CONSTRAINT PIP_ONLY_BINARY \
    PIP_CONFIG_FILE NETRC";

pub fn install(request: &PythonRequest<'_>, site: &Site<'_>) -> Result<Installed, Error> {
    let python = find_python(request.python, site.host);
    let uv = (request.prefers_uv || python.is_none()).then(|| site.host.find("uv")).flatten();
    match (uv, python) {
        (Some(uv), python) => with_uv(request, site, &uv, python.as_deref())?,
        (None, Some(python)) => with_pip(request, site, &python)?,
        (None, None) => return Err(Error::NoPython(request.python.unwrap_or("3").to_owned())),
    }
    entry_point(request.program, &site.tree().join(VENV))
}

fn find_python(wanted: Option<&str>, host: &Host<'_>) -> Option<PathBuf> {
    match wanted.unwrap_or("3") {
        version if version.starts_with(|c: char| c.is_ascii_digit()) => host.find(&format!("python{version}")),
        command => host.locate(Path::new(command)).ok(),
    }
}

fn with_uv(request: &PythonRequest<'_>, site: &Site<'_>, uv: &Path, python: Option<&Path>) -> Result<(), Error> {
    let mut settings = settings(request, site, "UV", UV_VARIABLES)?;
    ["/etc/uv/uv.toml", "/etc/xdg/uv/uv.toml"].iter().try_for_each(|file| settings.add_file(site, Path::new(file)))?;
    settings.add_user_file(site, ".config/uv/uv.toml")?;
    // A Python that uv downloads becomes part of the tree.
    settings.set(site, "UV_PYTHON_INSTALL_DIR", &utf8(&site.tree().join("python"))?)?;
    // uv searches upwards for a project's settings. This ends the search before it leaves the tree.
    let boundary = site.tree().join("uv.toml");
    fs::write(&boundary, "").map_err(Error::at(&boundary))?;

    let mut uv = Startup::of(site.host, uv, &[])?;
    if let Some(python) = python {
        let (read, exec) = Startup::of(site.host, python, &[])?.grants.into_lists();
        read.iter().for_each(|path| uv.grants.read(path));
        exec.iter().for_each(|path| uv.grants.exec(path));
    }
    let python = python.map_or_else(|| Ok(request.python.unwrap_or("3").to_owned()), utf8)?;
    site.run("uv", uv.clone(), &["venv", "--no-cache", "--no-project", "--python", &python, VENV], &settings)?;
    let install = ["pip", "install", "--no-cache", "--link-mode=copy", "--compile-bytecode", "--python", VENV];
    site.run("uv", uv, &with_requirements(&install, request), &settings)
}

fn with_pip(request: &PythonRequest<'_>, site: &Site<'_>, python: &Path) -> Result<(), Error> {
    let mut settings = settings(request, site, "PIP", PIP_VARIABLES)?;
    ["/etc/pip.conf", "/etc/xdg/pip/pip.conf"].iter().try_for_each(|file| settings.add_file(site, Path::new(file)))?;
    [".pip/pip.conf", ".config/pip/pip.conf"].iter().try_for_each(|file| settings.add_user_file(site, file))?;

    site.run("venv", Startup::of(site.host, python, &[])?, &["-m", "venv", VENV], &Settings::default())?;
    let python = Startup::of(site.host, &site.tree().join(VENV).join("bin/python"), &[])?;
    let install = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-input",
        "--no-user",
        "--no-cache-dir",
        "--disable-pip-version-check",
        "--compile",
    ];
    site.run("pip", python, &with_requirements(&install, request), &settings)
}

fn with_requirements<'a>(command: &[&'a str], request: &'a PythonRequest<'_>) -> Vec<&'a str> {
    command.iter().copied().chain(["--"]).chain(request.requirements.iter().map(String::as_str)).collect()
}

/// Indexes go in variables: a URL can hold a credential, and every user can see a command line.
fn settings(request: &PythonRequest<'_>, site: &Site<'_>, tool: &str, variables: &str) -> Result<Settings, Error> {
    let mut settings = Settings::from_environment(site, &variables.split(' ').collect::<Vec<_>>())?;
    if let Some(file) = site.host.path_in(&format!("{tool}_CONFIG_FILE")) {
        settings.add_file(site, &file)?;
    }
    if let Some(index) = request.index {
        settings.env.remove("UV_DEFAULT_INDEX");
        settings.set(site, &format!("{tool}_INDEX_URL"), index)?;
    }
    if !request.extra_indexes.is_empty() {
        settings.set(site, &format!("{tool}_EXTRA_INDEX_URL"), &request.extra_indexes.join(" "))?;
    }
    Ok(settings)
}

/// Finds the distribution whose record lists the program.
fn entry_point(program: &str, venv: &Path) -> Result<Installed, Error> {
    let mut available = Vec::new();
    for entry in WalkDir::new(venv.join("lib")).min_depth(3).max_depth(3).sort_by_file_name() {
        let folder = entry.map_err(|error| Error::at(venv)(error.into()))?.into_path();
        let Some((name, version)) = file_name(&folder).strip_suffix(".dist-info").and_then(|it| it.rsplit_once('-'))
        else {
            continue;
        };
        let record = fs::read_to_string(folder.join("RECORD")).map_err(Error::at(&folder))?;
        for script in record.lines().filter_map(|line| line.strip_prefix("../../../bin/")?.split(',').next()) {
            if script == program {
                let (name, version, bin) = (name.replace('_', "-"), version.to_owned(), venv.join("bin"));
                return Ok(Installed { name, version, entry_point: bin.join(script), bin });
            }
            available.push(script.to_owned());
        }
    }
    Err(Error::NoEntryPoint { wanted: program.to_owned(), available, usage: "uvx --from PACKAGE PROGRAM" })
}
