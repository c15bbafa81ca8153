//! Lines from a pipe, each within a limit.

use tokio::io::{AsyncRead, AsyncReadExt};
use warden_wire::{TooLarge, lines::Decoder};

const READ_SIZE: usize = 16 * 1024;

pub struct Lines<R> {
    reader: R,
    decoder: Decoder,
    buffer: Vec<u8>,
    used: usize,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader, decoder: Decoder::new(limit), buffer: Vec::with_capacity(READ_SIZE), used: 0 }
    }

    /// Only lines that have their end. None once the pipe has closed or failed.
    pub async fn next(&mut self) -> Option<Result<Vec<u8>, TooLarge>> {
        loop {
            let mut rest = &self.buffer[self.used..];
            let line = self.decoder.next(&mut rest);
            self.used = self.buffer.len() - rest.len();
            if line.is_some() {
                return line;
            }
            self.used = 0;
            self.buffer.clear();
            self.reader.read_buf(&mut self.buffer).await.ok().filter(|count| *count > 0)?;
        }
    }

    /// Also a last line that has no end.
    pub async fn next_or_last(&mut self) -> Option<Result<Vec<u8>, TooLarge>> {
        let line = self.next().await;
        line.or_else(|| self.decoder.next(&mut &b"\n"[..]).filter(|last| !last.as_ref().is_ok_and(Vec::is_empty)))
    }
}
