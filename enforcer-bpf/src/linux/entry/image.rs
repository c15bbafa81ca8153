//! A program with its arguments and environment, laid out as `execve` takes them.

use std::{
    ffi::{CString, OsStr, c_char},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use crate::Launch;

pub struct Image {
    /// The first is the program.
    arguments: Vec<CString>,
    variables: Vec<CString>,
}

pub struct SealedImage {
    image: Image,
    /// Both lists, each ended by a null.
    pointers: Vec<*const c_char>,
}

// SAFETY: the pointers lead into strings that the value owns and never changes.
unsafe impl Send for SealedImage {}
// SAFETY: as above.
unsafe impl Sync for SealedImage {}

impl Image {
    pub fn new(program: &Path, launch: &Launch) -> io::Result<Self> {
        let words = [program.as_os_str().as_bytes()].into_iter().chain(launch.args.iter().map(String::as_bytes));
        let mut image = Self { arguments: words.map(CString::new).collect::<Result<_, _>>()?, variables: Vec::new() };
        launch.env.iter().try_for_each(|(name, value)| image.set(name, value.expose().as_ref()))?;
        Ok(image)
    }

    pub fn set(&mut self, name: &str, value: &OsStr) -> io::Result<()> {
        self.variables.push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?);
        Ok(())
    }

    pub fn seal(self) -> SealedImage {
        let lists = [&self.arguments, &self.variables].into_iter();
        let pointers = lists.flat_map(|list| list.iter().map(|text| text.as_ptr()).chain([ptr::null()])).collect();
        SealedImage { image: self, pointers }
    }
}

impl SealedImage {
    /// Returns only if it fails. Does not allocate.
    pub fn execute(&self) -> io::Error {
        let (arguments, variables) = self.pointers.split_at(self.image.arguments.len() + 1);
        // SAFETY: each list holds live strings and ends with a null, and the first has the program.
        unsafe { libc::execve(arguments[0], arguments.as_ptr(), variables.as_ptr()) };
        io::Error::last_os_error()
    }
}
