//! With nothing to enforce, the executor only says how to start a server, and the gateway starts it.
//!
//! The gateway writes a server's name, and the executor answers with a [`Recipe`] or a refusal: a line of JSON each.

use std::{
    io::{self, BufRead, Write},
    os::unix::net::UnixStream,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::{mpsc, oneshot},
};
use warden_model::Grant;

use super::process::{Process, Recipe};
use crate::{Error, Launch, Survey, error::During};

type Answer = Result<Recipe, String>;
type Question = (String, oneshot::Sender<Answer>);

#[derive(Debug)]
pub struct Executor(mpsc::Sender<Question>);

/// Returns when the gateway's end closes.
pub fn serve(connection: UnixStream, launches: impl Fn(&str) -> Result<Launch, String>) -> Result<(), Error> {
    let answer = |line: io::Result<String>| {
        let launch = launches(&serde_json::from_str::<String>(&line?)?);
        let answer: Answer = launch.and_then(|launch| Recipe::of(launch).map_err(|error| error.to_string()));
        writeln!(&connection, "{}", serde_json::to_string(&answer)?)
    };
    io::BufReader::new(&connection).lines().try_for_each(answer).during("serve the gateway")
}

impl Executor {
    /// Must be called inside a tokio runtime.
    pub fn new(connection: UnixStream) -> io::Result<Self> {
        connection.set_nonblocking(true)?;
        let (questions, asked) = mpsc::channel(1);
        tokio::spawn(converse(tokio::net::UnixStream::from_std(connection)?, asked));
        Ok(Self(questions))
    }

    /// An unconfined process has whatever could be granted.
    pub async fn start(&self, server: &str, _: &Grant) -> Result<Process, Error> {
        self.ask(server).await?.start()
    }

    pub async fn check(&self, server: &str) -> Result<(), Error> {
        self.ask(server).await.map(drop)
    }

    pub async fn survey(&self) -> Result<Survey, Error> {
        Ok(super::survey())
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }

    async fn ask(&self, server: &str) -> Result<Recipe, Error> {
        let (asker, answer) = oneshot::channel();
        self.0.send((server.to_owned(), asker)).await.map_err(|_| Error::Gone)?;
        answer.await.map_err(|_| Error::Gone)?.map_err(Error::Refused)
    }
}

/// A task of its own, so that a cancelled start leaves no answer for the next.
async fn converse(mut connection: tokio::net::UnixStream, mut asked: mpsc::Receiver<Question>) -> io::Result<()> {
    let (reader, mut writer) = connection.split();
    let mut answers = BufReader::new(reader).lines();
    loop {
        let question = tokio::select! {
            question = asked.recv() => question,
            _ = answers.next_line() => None,
        };
        let Some((server, asker)) = question else { return Ok(()) };
        writer.write_all((serde_json::to_string(&server)? + "\n").as_bytes()).await?;
        let _ = asker.send(serde_json::from_str(&answers.next_line().await?.unwrap_or_default())?);
    }
}
