//! Receipts that are written together share one signature, over the root of a tree of their hashes. Each carries the
//! steps from its own hash to that root, so it still verifies alone.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use warden_model::Digest;

/// The most lines under one signature.
pub const LARGEST_BATCH: usize = 64;
/// A side, a hash and a dot.
const STEP: usize = 45;
pub const LONGEST_PROOF: usize = LARGEST_BATCH.ilog2() as usize * STEP;

pub struct Tree {
    /// Level by level from the leaves, each with its base64. A level's odd last node is repeated in the next.
    nodes: Vec<(Digest, [u8; 43])>,
    leaves: usize,
}

impl Tree {
    pub fn new(leaves: impl ExactSizeIterator<Item = Digest>) -> Self {
        let node = |hash: Digest| {
            let mut text = [0; 43];
            let _ = BASE64.encode_slice(hash.0, &mut text);
            (hash, text)
        };
        let (count, mut nodes) = (leaves.len(), Vec::with_capacity(2 * leaves.len() + 6));
        nodes.extend(leaves.map(node));
        let mut level = 0..count;
        while level.len() > 1 {
            for left in level.clone().step_by(2) {
                let is_paired = left + 1 < level.end;
                nodes.push(if is_paired { node(parent(nodes[left].0, nodes[left + 1].0)) } else { nodes[left] });
            }
            level = level.end..nodes.len();
        }
        Self { nodes, leaves: count }
    }

    pub fn root(&self) -> Digest {
        self.nodes.last().map(|node| node.0).unwrap_or_default()
    }

    pub fn write_proof(&self, mut leaf: usize, out: &mut String) {
        let (mut start, mut width, mut separator) = (0, self.leaves, "");
        while width > 1 {
            if leaf ^ 1 < width {
                let sibling = str::from_utf8(&self.nodes[start + (leaf ^ 1)].1).unwrap_or_default();
                out.extend([separator, if leaf % 2 == 1 { "L" } else { "R" }, sibling]);
                separator = ".";
            }
            (start, width, leaf) = (start + width, width.div_ceil(2), leaf / 2);
        }
    }
}

/// Where a proof leads from a line's hash.
pub fn root(leaf: Digest, proof: &str) -> Option<Digest> {
    proof.split('.').try_fold(leaf, |own, step| {
        let (side, sibling) = step.split_at_checked(1)?;
        let sibling = Digest(BASE64.decode(sibling).ok()?.try_into().ok()?);
        match side {
            "L" => Some(parent(sibling, own)),
            "R" => Some(parent(own, sibling)),
            _ => None,
        }
    })
}

/// No line starts with the byte 1, so none can pass for a node.
fn parent(left: Digest, right: Digest) -> Digest {
    let mut bytes = [1; 65];
    bytes[1..33].copy_from_slice(&left.0);
    bytes[33..].copy_from_slice(&right.0);
    Digest::of(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_proof_leads_from_its_own_leaf_alone() {
        for count in 2..=LARGEST_BATCH {
            let leaf = |at: usize| Digest::of(at.to_string());
            let tree = Tree::new((0..count).map(leaf));
            for at in 0..count {
                let mut proof = String::new();
                tree.write_proof(at, &mut proof);
                assert!(proof.len() <= LONGEST_PROOF);
                assert_eq!(root(leaf(at), &proof), Some(tree.root()));
                assert_ne!(root(leaf(at + 1), &proof), Some(tree.root()));
            }
        }
    }
}
