//! Measures Warden beside nginx and a direct connection. `docs/benchmarks.md` describes the method.

mod channel;
mod client;
mod cores;
mod echo;
mod executor;
mod fastmcp;
mod issuer;
mod launcher;
mod load;
mod nginx;
mod plot;
mod process;
mod report;
mod tables;
mod text;
mod upstream;
mod warden;

use std::{env, num::NonZero, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};

use crate::{
    cores::Cores,
    tables::{Bench, Table, Target},
    upstream::Upstream,
};

/// Every failure ends the run with its message, so none needs a type of its own.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures Warden beside nginx and a direct connection, and prints Markdown tables.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    /// The tables to print [default: all but soak]
    #[arg(long, value_delimiter = ',')]
    tables: Option<Vec<Table>>,
    /// What to measure. All but the calls, latency and large tables need warden
    #[arg(long, value_delimiter = ',', default_value = "direct,nginx,warden,fastmcp")]
    targets: Vec<Target>,
    /// The binary to measure [default: the `warden` beside this program]
    #[arg(long, value_name = "FILE")]
    warden: Option<PathBuf>,
    /// A trace file for the effects table. May be repeated
    #[arg(long, value_name = "FILE")]
    traces: Vec<PathBuf>,
    /// Where to draw the plot, if the calls, latency and sizes tables are all printed
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value = "5")]
    rounds: NonZero<usize>,
    /// The length of a round
    #[arg(long, default_value = "2000", value_name = "MILLISECONDS")]
    round_ms: NonZero<u64>,
    /// The length of the soak
    #[arg(long, default_value = "30", value_name = "MINUTES")]
    soak_minutes: NonZero<u32>,
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    /// Serve the echo tool on standard input and output
    Stdio,
    /// Start confined echo servers for the parent of this program
    #[command(hide = true)]
    Executor { folder: PathBuf },
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.mode {
        Some(Mode::Stdio) => upstream::serve_stdio(),
        Some(Mode::Executor { folder }) => executor::serve(&folder),
        None => run(options),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(options: Options) -> Result {
    let warden = std::path::absolute(options.warden.unwrap_or(env::current_exe()?.with_file_name("warden")))?;
    if options.targets.contains(&Target::Warden) && !warden.is_file() {
        return Err(format!("{} does not exist. Use benches/run, or give --warden", warden.display()).into());
    }
    let cores = Cores::claim()?;
    let bench = Bench {
        cores,
        upstream: Upstream::start()?,
        warden,
        targets: options.targets,
        traces: options.traces,
        plot: Default::default(),
        rounds: options.rounds.get(),
        round: Duration::from_millis(options.round_ms.get()),
        soak: Duration::from_mins(options.soak_minutes.get().into()),
    };
    report::preamble(&bench)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        for table in options.tables.unwrap_or_else(Table::usual) {
            bench.print(table).await?;
        }
        let plot = bench.plot.borrow();
        options.plot.filter(|_| plot.is_complete()).map_or(Ok(()), |file| plot.draw(&file))
    })
}
