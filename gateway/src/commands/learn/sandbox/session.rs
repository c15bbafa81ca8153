//! The conversation with an observed server. Messages pass unchanged, and the diary hears each one first.

use std::{io, os::fd::OwnedFd, sync::Arc, time::Duration};

use miette::{IntoDiagnostic, bail};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{io::AsyncWriteExt, net::unix::pipe, time::timeout};
use warden_enforcer::Child;

use super::diary::Diary;
use crate::{lines::Lines, terminal::printable};

/// How long a server gets to finish once its input has closed. Clients soon kill a command that they have left.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Session {
    pub input: Input,
    pub output: Output,
    limit: usize,
}

pub struct Input(pipe::Sender, Arc<Mutex<Diary>>);
pub struct Output(Lines<pipe::Receiver>, Arc<Mutex<Diary>>);

impl Session {
    /// Must be called inside a tokio runtime. `limit` is the size of the largest message.
    pub fn new(child: &mut Child, diary: Arc<Mutex<Diary>>, limit: usize) -> io::Result<Self> {
        let take = |pipe: &mut Option<OwnedFd>| pipe.take().ok_or(io::ErrorKind::BrokenPipe);
        let lines = |pipe| io::Result::Ok(Lines::new(pipe::Receiver::from_owned_fd(pipe)?, limit));
        let mut log = lines(take(&mut child.stderr)?)?;
        tokio::spawn(async move {
            while let Some(Ok(line)) = log.next_or_last().await {
                eprintln!("| {}", printable(&String::from_utf8_lossy(&line)));
            }
        });
        let input = Input(pipe::Sender::from_owned_fd(take(&mut child.stdin)?)?, diary.clone());
        Ok(Self { input, output: Output(lines(take(&mut child.stdout)?)?, diary), limit })
    }

    /// Serves the client on standard input and output, until it leaves.
    pub async fn relay(self) -> miette::Result<()> {
        let Self { mut input, mut output, limit } = self;
        let forward = async move {
            let mut client = Lines::new(tokio::io::stdin(), limit);
            while let Some(line) = client.next_or_last().await {
                input.send(line.map_err(io::Error::other)?).await?;
            }
            io::Result::Ok(())
        };
        let mut backward = Box::pin(async {
            let mut client = tokio::io::stdout();
            while let Some((line, _)) = output.receive().await? {
                client.write_all(&[&line[..], b"\n"].concat()).await?;
                client.flush().await?;
            }
            io::Result::Ok(())
        });
        tokio::select! {
            forwarded = forward => forwarded.into_diagnostic()?,
            _ = &mut backward => bail!("the conversation ended before the client had finished"),
        }
        let _server_may_linger = timeout(FAREWELL, backward).await;
        Ok(())
    }

    /// What a server does on its way out needs granting too.
    pub async fn close(self) {
        let Self { input, mut output, .. } = self;
        drop(input);
        let _server_may_linger = timeout(FAREWELL, async { while let Ok(Some(_)) = output.receive().await {} }).await;
    }
}

impl Input {
    pub async fn send(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        self.1.lock().client_said(&parse(&line));
        line.push(b'\n');
        self.0.write_all(&line).await
    }
}

impl Output {
    pub async fn receive(&mut self) -> io::Result<Option<(Vec<u8>, Value)>> {
        let Some(line) = self.0.next().await.transpose().map_err(io::Error::other)? else { return Ok(None) };
        let message = parse(&line);
        self.1.lock().server_said(&message);
        Ok(Some((line, message)))
    }
}

fn parse(line: &[u8]) -> Value {
    warden_model::json::deserialize(line).unwrap_or_default()
}
