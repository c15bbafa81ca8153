//! Callers' JWTs and upstreams' OAuth credentials.
