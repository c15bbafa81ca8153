#![cfg(test)]

mod arguments;
mod diagnostics;
mod layers;
mod manual;
mod model;
mod site;
