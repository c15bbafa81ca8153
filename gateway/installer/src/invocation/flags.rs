//! The flags that each runner may be given. One that is not listed could change what runs, so it is refused.

use self::Meaning::{ExtraIndex, Index, Package, Python, With};
use crate::Error;

pub const NPM: Runner = Runner {
    name: "npx",
    ignored: &["-y", "--yes", "-q", "--quiet", "-s", "--silent", "--prefer-online", "--prefer-offline"],
    valued: &[("-p", Package), ("--package", Package), ("--registry", Index)],
};

pub const UV: Runner = Runner {
    name: "uvx",
    ignored: &["-q", "--quiet", "--isolated", "--refresh", "-n", "--no-cache", "--no-progress"],
    valued: &[
        ("--from", Package),
        ("-w", With),
        ("--with", With),
        ("-p", Python),
        ("--python", Python),
        ("-i", Index),
        ("--index-url", Index),
        ("--default-index", Index),
        ("--extra-index-url", ExtraIndex),
    ],
};

pub const PIPX: Runner = Runner {
    name: "pipx run",
    ignored: &["-q", "--quiet", "--no-cache"],
    valued: &[("--spec", Package), ("--python", Python), ("-i", Index), ("--index-url", Index)],
};

pub const ENV: Runner = Runner { name: "env", ignored: &[], valued: &[] };

pub struct Runner {
    pub name: &'static str,
    /// These make no difference to a fresh, unattended install.
    ignored: &'static [&'static str],
    valued: &'static [(&'static str, Meaning)],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Package,
    With,
    Python,
    Index,
    ExtraIndex,
}

pub struct Flags<'a> {
    values: Vec<(Meaning, &'a str)>,
    /// The first argument that is not a flag.
    pub operand: &'a str,
}

impl<'a> Flags<'a> {
    /// Also returns what follows the operand.
    pub fn parse<'r>(runner: &Runner, args: &'r [&'a str]) -> Result<(Self, &'r [&'a str]), Error> {
        let mut args = args.iter();
        let mut values = Vec::new();
        let operand = loop {
            let arg = match args.next() {
                Some(&"--") => break args.next(),
                Some(&arg) if arg.starts_with('-') => arg,
                operand => break operand,
            };
            if runner.ignored.contains(&arg) {
                continue;
            }
            let (flag, attached) = arg.split_once('=').map_or((arg, None), |(flag, value)| (flag, Some(value)));
            let Some(&(_, meaning)) = runner.valued.iter().find(|(known, _)| *known == flag) else {
                return Err(Error::UnknownFlag { runner: runner.name, flag: flag.to_owned() });
            };
            let value = attached.or_else(|| args.next().copied()).filter(|it| !it.is_empty() && !it.starts_with('-'));
            values.push((meaning, value.ok_or_else(|| Error::MissingValue(flag.to_owned()))?));
        };
        let operand = operand.filter(|operand| !operand.is_empty()).ok_or(Error::NothingToRun(runner.name))?;
        Ok((Self { values, operand }, args.as_slice()))
    }

    pub fn all(&self, wanted: Meaning) -> Vec<&'a str> {
        self.values.iter().filter(|(meaning, _)| *meaning == wanted).map(|&(_, value)| value).collect()
    }

    pub fn last(&self, wanted: Meaning) -> Option<&'a str> {
        self.all(wanted).pop()
    }
}
