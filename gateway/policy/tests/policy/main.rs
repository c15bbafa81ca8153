#![cfg(test)]

mod arguments;
mod consequences;
mod diagnostics;
mod layers;
mod manual;
mod model;
mod places;
mod site;
