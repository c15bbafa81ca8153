//! `warden run`: an unmodified agent, in a task of its own.

mod child;
mod secrecy;

use std::{
    ffi::OsString,
    num::NonZero,
    path::PathBuf,
    process::{self, Command},
    time::Duration,
};

use clap::Args;
use http::{Method, StatusCode};
use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use url::Url;
use warden_config::Launcher;
use warden_model::{PatternError, Scope};
use warden_registry::Terms;

use self::child::{Ending, Supervisor};
use super::{
    api::{self, Api, KEY_VARIABLE, TASK_VARIABLE},
    attest::{Credentials, Holder},
    launched::{Task, close, keep_alive},
    plan,
};
use crate::{registry::keyring, terminal::printable};

const LAUNCHER_VARIABLE: &str = "WARDEN_LAUNCHER_KEY";

/// As `env` and `timeout` say that the failure was their own.
const NOT_STARTED: i32 = 125;

/// The gateway may have to load the embedding model first.
const OPENING: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Options {
    /// What the agent is meant to do
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, required_unless_present = "card")]
    objective: Option<String>,
    /// The agent's name in the config [default: the only one with a launcher key]
    #[arg(long, value_name = "NAME", conflicts_with = "card")]
    agent: Option<String>,
    /// The end user that it works for, who then has a trust score and limits of their own
    #[arg(long, value_name = "NAME", conflicts_with = "card")]
    user: Option<String>,
    /// The only tools that it may call, such as 'files/*' [default: all of the agent's]
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// The steps that it may take, in YAML or JSON. Calls that depart from them are held
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// How long its token works if this command can no longer renew it, such as 10m [default: `task_ttl`]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    ttl: Option<u64>,
    #[command(flatten)]
    credentials: Credentials,
    /// Pass on this variable although a server's credential is read from it
    #[arg(long, value_name = "VARIABLE")]
    keep: Vec<String>,
    /// Read no config: use this gateway, and `--card` or the key in WARDEN_LAUNCHER_KEY
    #[arg(long, conflicts_with = "agent")]
    url: Option<Url>,
    /// Extra roots to trust, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The agent's command
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(config_file: impl FnOnce() -> miette::Result<PathBuf>, options: &Options) -> ! {
    match launcher(config_file, options).and_then(|launcher| launch(&launcher, options)) {
        Ok(ending) => ending.repeat(),
        Err(error) => {
            eprintln!("{error:?}");
            process::exit(NOT_STARTED)
        }
    }
}

fn launcher(config_file: impl FnOnce() -> miette::Result<PathBuf>, options: &Options) -> miette::Result<Launcher> {
    let bare = |url: Url| Launcher {
        url,
        key: None,
        all_keys: Vec::new(),
        secret_variables: [].into(),
        secret_paths: Vec::new(),
    };
    if options.credentials.card.is_some() {
        let mut launcher = match options.url.clone() {
            Some(url) => bare(url),
            None => Launcher::keyless(&config_file()?, &super::environment)?,
        };
        launcher.secret_paths.insert(0, keyring::folder()?);
        return Ok(launcher);
    }
    let Some(url) = options.url.clone() else {
        return Ok(Launcher::load(&config_file()?, &super::environment, options.agent.as_deref())?);
    };
    let key = api::secret_in(LAUNCHER_VARIABLE)
        .ok_or_else(|| miette!("with `--url`, put the agent's launcher key in {LAUNCHER_VARIABLE}"))?;
    Ok(Launcher { all_keys: vec![key.clone()], key: Some(key), ..bare(url) })
}

fn launch(launcher: &Launcher, options: &Options) -> miette::Result<Ending> {
    let is_blank = options.objective.as_ref().is_some_and(|text| text.trim().is_empty());
    ensure!(!is_blank, "`--objective` is empty; say what the agent is meant to do");
    let (program, arguments) = options.command.split_first().ok_or_else(|| miette!("name a command after `--`"))?;
    // The command may have this user's rights, and the launcher key stays in this process until the end.
    warden_enforcer::hide_memory().into_diagnostic()?;
    let holder = options.credentials.holder(&launcher.url, options.ca_file.as_deref())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
    let (api, task) = runtime
        .block_on(open(launcher, holder.as_ref(), options))
        .wrap_err("cannot open a task, so the command was not run")?;

    let mut command = Command::new(program);
    command.args(arguments);
    secrecy::withhold(&mut command, launcher, &options.keep);
    secrecy::mention_what_is_readable(launcher);
    command.env(KEY_VARIABLE, &task.token).env(TASK_VARIABLE, &task.token);
    // It lives until the task is closed, so that a second Ctrl-C cannot leave the token working.
    let mut supervisor = Supervisor::new();
    let finished = CancellationToken::new();
    let ending = std::thread::scope(|scope| {
        scope.spawn(|| runtime.block_on(finished.run_until_cancelled(keep_alive(&api, &task.id, holder.as_ref()))));
        let _finishing = finished.clone().drop_guard();
        supervisor.as_mut().map_err(|error| miette!("{error}")).and_then(|it| it.run(&mut command))
    });
    let id = printable(&task.id);
    match runtime.block_on(close(&api, &task)) {
        Ok(Some(report)) => eprint!("{}", plan::render(&report)),
        Ok(None) if options.plan.is_some() => eprintln!("The task had already ended. See `warden plan report {id}`."),
        Ok(None) => {}
        Err(failure) => eprintln!("Warning: task {id} is still open, and its token works until it expires: {failure}"),
    }
    ending
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let time = humantime::parse_duration(text).map(|time| time.as_secs());
    time.ok().filter(|seconds| *seconds > 0).ok_or("give a second or more, with its unit, as in `30s`, `10m` or `2h`")
}

/// Also gives the way to renew and close it.
async fn open(launcher: &Launcher, holder: Option<&Holder>, options: &Options) -> miette::Result<(Api, Task)> {
    let plan = options.plan.as_deref().map(plan::read).transpose()?;
    if let Some(holder) = holder {
        let tools = options.tools.as_ref().map(|tools| tools.iter().map(|tool| tool.parse()).collect());
        let terms = Terms {
            objective: options.objective.clone(),
            tools: tools.transpose().map_err(|error: PatternError| miette!("{error}"))?.map(Scope),
            plan: plan.map(|plan| json!(plan)),
            ttl: options.ttl.and_then(NonZero::new),
            ..Terms::default()
        };
        return holder.open_task(terms).await;
    }
    let key = launcher.key.as_ref().ok_or_else(|| miette!("there is no launcher key"))?;
    let api = Api::new(&launcher.url, key, options.ca_file.as_deref(), OPENING)?;
    let Options { objective, user, tools, ttl, .. } = options;
    let body = json!({"objective": objective, "user": user, "tools": tools, "plan": plan, "ttl": ttl});
    let answer = api.send(api.request(Method::POST, "tasks").json(&body), StatusCode::CREATED).await?;
    Ok((api, Task::of(answer)?))
}
