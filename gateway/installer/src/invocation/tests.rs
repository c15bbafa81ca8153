use super::{Invocation, Target};

/// What is wanted, then what is left for the server.
fn read(line: &str) -> String {
    let (command, args) = line.split_once(' ').unwrap_or((line, ""));
    let args: Vec<_> = args.split_whitespace().map(String::from).collect();
    let Invocation { target, consumed_args } = match Invocation::parse(command, &args) {
        Ok(invocation) => invocation,
        Err(error) => return error.to_string(),
    };
    let wanted = match target {
        Target::Program(program) => program.to_owned(),
        Target::Npm(npm) => format!("{} as {}", npm.packages.join(" "), npm.program.unwrap_or("default")),
        Target::Python(it) => {
            format!("{} as {} on {}", it.requirements.join(" "), it.program, it.python.unwrap_or("any"))
        }
    };
    format!("{wanted} | {}", args[consumed_args..].join(" "))
}

#[test]
fn the_runners_arguments_are_told_from_the_servers() {
    for (line, expected) in [
        ("npx -y @scope/a@1.2.3 ./work -y", "@scope/a@1.2.3 as default | ./work -y"),
        ("/opt/node/bin/npx --yes -p a --package=b@2 -- run --port 1", "a b@2 as run | --port 1"),
        ("npm exec a -- --port 1", "a as default | --port 1"),
        ("npm exec -y -- a --port 1", "a as default | --port 1"),
        ("env npx a x", "a as default | x"),
        ("/usr/bin/env node server.js", "node | server.js"),
        ("uvx a@1.0 --python x", "a==1.0 as a on any | --python x"),
        ("uvx a[x,y]@latest", "a[x,y] as a on any | "),
        ("uvx --python=3.12 a==1.0", "a==1.0 as a on 3.12 | "),
        ("uv tool run --from a[x]>=1 --with b[x,y]>=1,<2,c -w d@2 run", "a[x]>=1 b[x,y]>=1,<2 c d==2 as run on any | "),
        ("uvx --from git+https://example.com/a@v1 run", "git+https://example.com/a@v1 as run on any | "),
        ("pipx run --spec a==1 run x", "a==1 as run on any | x"),
        ("docker run -i image", "docker | run -i image"),
    ] {
        assert_eq!(read(line), expected);
    }
}

#[test]
fn what_cannot_be_understood_is_refused() {
    for (line, expected) in [
        ("npx --token=hunter2 a", "the flag \"--token\" of `npx`"),
        ("uvx --with-editable . a", "the flag \"--with-editable\" of `uvx`"),
        ("uvx --from", "\"--from\" needs a value"),
        ("uvx --with=-rfile a", "\"--with\" needs a value"),
        ("npx -y", "is not told what to run"),
        ("npm exec a --port 1", "put `--` right after"),
        ("npx ./server", "is a local package"),
        ("uvx --from . run", "is a local package"),
        ("env KEY=hunter2 node", "move them to the server's `env`"),
    ] {
        let error = read(line);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{line}: {error}");
    }
}
