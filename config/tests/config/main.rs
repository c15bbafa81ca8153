#![cfg(test)]

mod diagnostics;
mod import;
mod import_grants;
mod loading;
mod published;
mod site;
