//! Each tool's templates, joined to its server's sandbox.

use std::sync::Arc;

use warden_config::Server;
use warden_model::Allowlist;
use warden_pipeline::grant::Reach;

/// A server's sandbox with each path also as it really is, since servers tell agents of their folders that way.
pub(super) fn sandbox(settings: &Server) -> Option<Arc<Allowlist>> {
    let mut allowlist = settings.transport.allowlist().filter(|allowlist| !allowlist.ceiling.is_empty())?.clone();
    let Allowlist { read, write, ceiling, .. } = &mut allowlist;
    for paths in [read, write, &mut ceiling.read, &mut ceiling.write, &mut ceiling.exec] {
        let real = paths.iter().filter_map(|path| path.canonicalize().ok().filter(|real| real != path));
        paths.extend(real.collect::<Vec<_>>());
    }
    Some(Arc::new(allowlist))
}

pub(super) fn of(tool: &str, settings: &Server, sandbox: Option<&Arc<Allowlist>>) -> Option<Reach> {
    let own = settings.tools.get(tool).and_then(|tool| tool.sandbox.as_ref());
    Some(Reach { templates: own.or(settings.profile_templates.get(tool))?.clone(), sandbox: sandbox?.clone() })
}
