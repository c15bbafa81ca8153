use std::time::Duration;

use super::Reader;
use crate::{Drain, document, error::Problem};

/// Kubernetes allows 30 s unless it is told otherwise.
pub const DEFAULT: Drain = Drain { delay: Duration::ZERO, timeout: Duration::from_secs(25) };

pub fn read(reader: &Reader<'_>, written: &document::Drain) -> Result<Drain, Problem> {
    Ok(Drain {
        delay: reader.optional(&written.delay, Reader::duration)?.unwrap_or(DEFAULT.delay),
        timeout: reader.optional(&written.timeout, Reader::duration)?.unwrap_or(DEFAULT.timeout),
    })
}
