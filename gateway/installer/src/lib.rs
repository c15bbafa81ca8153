//! Installs tool servers and finds what they need to run.
