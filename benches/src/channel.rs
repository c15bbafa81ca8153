//! Carries one message at a time to a server, and its reply back.

use std::{env, ffi::OsString, net::SocketAddr, process::Stdio, sync::Arc};

use http_body_util::BodyExt;
use hyper::{
    Method, Request, Uri,
    body::{Bytes, Incoming},
    client::conn::http1::{self, SendRequest},
    header::{self, HeaderMap, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{ChildStdin, ChildStdout, Command},
};

use crate::{Result, executor::Spawner};

const SESSION: &str = "mcp-session-id";

#[derive(Clone)]
pub enum Address {
    Http {
        socket: SocketAddr,
        path: String,
        key: String,
    },
    /// A new echo server, as a child of this program.
    Stdio,
    /// A command that is run anew for each message.
    Fresh(Vec<OsString>),
    /// Likewise, but started by an executor.
    Confined(Arc<Spawner>),
}

pub enum Channel {
    Http { sender: SendRequest<String>, path: Uri, usual: HeaderMap },
    Stdio { input: ChildStdin, output: BufReader<ChildStdout> },
    Fresh(Vec<OsString>),
    Confined(Arc<Spawner>),
}

pub struct Message {
    pub body: String,
    pub headers: HeaderMap,
    pub is_notification: bool,
}

impl Channel {
    pub async fn open(address: &Address) -> Result<Self> {
        let (socket, path, key) = match address {
            Address::Http { socket, path, key } => (socket, path, key),
            Address::Stdio => return Self::spawn(&[env::current_exe()?.into(), "stdio".into()]),
            Address::Fresh(command) => return Ok(Self::Fresh(command.clone())),
            Address::Confined(spawner) => return Ok(Self::Confined(Arc::clone(spawner))),
        };
        let usual = HeaderMap::from_iter([
            (header::HOST, socket.to_string().try_into()?),
            (header::AUTHORIZATION, format!("Bearer {key}").try_into()?),
            (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
        ]);
        Ok(Self::Http { sender: connect(*socket).await?, path: path.parse()?, usual })
    }

    pub async fn exchange(&mut self, message: Message) -> Result<Bytes> {
        match self {
            Self::Http { .. } => Ok(self.send(Method::POST, message).await?.collect().await?.to_bytes()),
            Self::Stdio { input, output } => exchange_lines(input, output, message).await,
            Self::Fresh(command) => Box::pin(Self::spawn(command)?.exchange(message)).await,
            Self::Confined(spawner) => {
                let mut process = spawner.start().await?;
                exchange_lines(&mut process.stdin, &mut BufReader::new(&mut process.stdout), message).await
            }
        }
    }

    /// Gives the body as soon as it starts.
    pub async fn send(&mut self, method: Method, message: Message) -> Result<Incoming> {
        let Self::Http { sender, path, usual } = self else { return Err("this channel is not HTTP".into()) };
        let mut request = Request::builder().method(method).uri(path.clone()).body(message.body)?;
        *request.headers_mut() = usual.clone();
        request.headers_mut().extend(message.headers);
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        if !head.status.is_success() {
            let body = body.collect().await?.to_bytes();
            return Err(format!("HTTP {}: {:.500}", head.status, String::from_utf8_lossy(&body)).into());
        }
        if let Some(session) = head.headers.get(SESSION) {
            usual.insert(SESSION, HeaderValue::from_bytes(session.as_bytes())?);
        }
        Ok(body)
    }

    pub fn has_session(&self) -> bool {
        matches!(self, Self::Http { usual, .. } if usual.contains_key(SESSION))
    }

    /// The server ends when its input closes.
    fn spawn(command: &[OsString]) -> Result<Self> {
        let (program, arguments) = command.split_first().ok_or("the command is empty")?;
        let child = Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("the server has no pipes")?;
        Ok(Self::Stdio { input, output: BufReader::new(output) })
    }
}

async fn exchange_lines(
    input: &mut (impl AsyncWrite + Unpin),
    output: &mut (impl AsyncBufRead + Unpin),
    message: Message,
) -> Result<Bytes> {
    input.write_all((message.body + "\n").as_bytes()).await?;
    let mut reply = Vec::new();
    if !message.is_notification {
        output.read_until(b'\n', &mut reply).await?;
    }
    Ok(reply.into())
}

/// Whether `GET path` answers 200.
pub async fn probe(socket: SocketAddr, path: &str) -> bool {
    let status = async || -> Result<_> {
        let request = Request::get(path).header(header::HOST, socket.to_string()).body(String::new())?;
        Ok(connect(socket).await?.send_request(request).await?.status())
    };
    status().await.is_ok_and(|status| status == 200)
}

pub async fn connect(socket: SocketAddr) -> Result<SendRequest<String>> {
    let stream = TcpStream::connect(socket).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
