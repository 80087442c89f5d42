//! The position of a walk through an object.

use super::scan::MAX_DEPTH;
use super::{Path, Shape, Step};

/// A path, and the shape there. Only lists need the shape, so it is worked out when it is asked for.
pub(super) struct Cursor<'s> {
    root: &'s Shape<'s>,
    path: Path,
    /// The shape after each step of `path`, as far as it has been asked for.
    shapes: Vec<Shape<'s>>,
}

impl<'s> Cursor<'s> {
    pub fn new(root: &'s Shape<'s>, path: Path) -> Self {
        Self {
            root,
            path,
            shapes: Vec::new(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a walk must stop here, to bound its stack.
    pub fn is_too_deep(&self) -> bool {
        self.path.steps().len() >= MAX_DEPTH
    }

    pub fn push(&mut self, step: Step) {
        self.path.push(step);
    }

    pub fn pop(&mut self) -> Option<Step> {
        self.shapes.truncate(self.path.steps().len().saturating_sub(1));
        self.path.pop()
    }

    pub fn shape(&mut self) -> &Shape<'s> {
        for step in self.path.steps().iter().skip(self.shapes.len()) {
            self.shapes.push(self.shapes.last().unwrap_or(self.root).child(step));
        }
        self.shapes.last().unwrap_or(self.root)
    }
}
