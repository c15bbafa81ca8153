@id("no-env-files")
@reason("Environment files hold secrets. Ask a person")
forbid (principal, action in Action::"files", resource)
when { context.args has path && context.args.path like "*.env*" };
