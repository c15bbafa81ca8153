//! Names of tools in the config, checked against the pins. A misspelt one would leave a guard silently off.

use miette::miette;
use warden_config::Config;
use warden_model::{Bound, Limit, Pattern, ToolId};
use warden_pipeline::Definition;

use super::server::Draft;

pub(super) fn check(config: &Config, drafts: &[Draft<'_>], warnings: &mut Vec<String>) -> miette::Result<()> {
    let pinned = |server: &str| drafts.iter().find(|draft| draft.name == server && draft.is_pinned());
    for draft in drafts.iter().filter(|draft| draft.is_pinned()) {
        let marked = draft.settings.memory.iter().flat_map(|memory| &memory.named);
        if let Some(name) =
            draft.settings.tools.keys().chain(marked).find(|name| draft.tool_names().all(|known| known != **name))
        {
            return Err(unknown(config, draft, name, name, 1));
        }
        draft.definitions().try_for_each(|tool| check_arguments(draft, tool))?;
        let settings = draft.settings;
        if settings.transport.allowlist().is_some_and(|allowlist| !allowlist.ceiling.is_empty())
            && settings.profile_templates.is_empty()
            && settings.tools.values().all(|tool| tool.sandbox.is_none())
        {
            warnings.push(format!(
                "the ceiling of `{0}` opens nothing until a tool says what its arguments name, as in \
                 `mcpServers.{0}.tools.TOOL.sandbox: {{network: [\"{{url}}\"]}}`",
                draft.name
            ));
        }
    }
    let unmatched = |pattern: &'_ Pattern| {
        let draft = pinned(pattern.server().filter(|server| pattern.as_str().strip_prefix(server) != Some("/*"))?)?;
        draft.tool_names().all(|name| !pattern.matches(&ToolId::new(draft.name, &name))).then_some(draft)
    };
    let report = |pattern: &Pattern, from_line| {
        unmatched(pattern)
            .map(|draft| unknown(config, draft, &pattern.as_str()[draft.name.len() + 1..], pattern.as_str(), from_line))
    };
    for limit in &config.limits {
        let mut patterns = limit.earlier().into_iter().chain([&limit.tools]).flat_map(|scope| &scope.0);
        patterns.find_map(|pattern| report(pattern, limit.line)).map_or(Ok(()), Err)?;
        drafts.iter().try_for_each(|draft| check_sum(config, limit, draft))?;
    }
    let granted = config.agents.values().flat_map(|agent| &agent.tools.0);
    warnings.extend(granted.filter_map(|pattern| report(pattern, 1)).take(20).map(|error| match error.help() {
        Some(help) => format!("{error}; {help}"),
        None => error.to_string(),
    }));
    Ok(())
}

fn check_sum(config: &Config, limit: &Limit, draft: &Draft<'_>) -> miette::Result<()> {
    let Bound::Sum { argument, .. } = &limit.bound else { return Ok(()) };
    let first = argument.first().map_or("", String::as_str);
    let lacks_it = |tool: &&Definition| tool.input_schema().get("properties").and_then(|all| all.get(first)).is_none();
    let mut tools = draft.definitions().filter(lacks_it).map(|tool| ToolId::new(draft.name, &tool.name()));
    tools.find(|tool| limit.tools.allows(tool)).map_or(Ok(()), |tool| {
        Err(miette!(
            help = "a limit with `sum` can cover only tools that have that argument",
            "{}:{}: `{tool}` has no argument `{first}`",
            config.file.display(),
            limit.line
        ))
    })
}

fn check_arguments(draft: &Draft<'_>, tool: &Definition) -> miette::Result<()> {
    let name = tool.name();
    let templates = draft.settings.tools.get(&*name).and_then(|tool| tool.sandbox.as_ref());
    let (Some(templates), Some(known)) = (templates, tool.input_schema().get("properties")) else { return Ok(()) };
    match templates.arguments().filter_map(<[_]>::first).find(|argument| known.get(argument).is_none()) {
        Some(argument) => Err(miette!(
            help = format!("its arguments are {:?}", known.entries().map(|(key, _)| key).collect::<Vec<_>>()),
            "`mcpServers.{}.tools.{name}.sandbox` uses `{{{argument}}}`, but the tool has no such argument",
            draft.name
        )),
        None => Ok(()),
    }
}

fn unknown(config: &Config, draft: &Draft<'_>, tool: &str, as_written: &str, from_line: u64) -> miette::Report {
    let text = warden_config::read_text(&config.file).unwrap_or_default();
    let is_whole_word =
        |line: &str| line.split(|letter: char| " \t\"'[]{},:".contains(letter)).any(|word| word == as_written);
    let line = text
        .lines()
        .zip(1..)
        .find(|(line, number)| *number >= from_line && is_whole_word(line))
        .map_or(from_line, |found| found.1);
    let help = match warden_model::nearest(tool, draft.tool_names()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "if the tool is new, run `warden pin`".into(),
    };
    miette!(help = help, "{}:{line}: `{}` has no pinned tool `{tool}`", config.file.display(), draft.name)
}
