//! Sentence embeddings, in process.
