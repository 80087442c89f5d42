//! The part of jq that `jqPathExpressions` commonly use.
//!
//! 1. [`Program::read`] parses as much of an expression as the subset has (`parse`, `ast`).
//! 2. [`Program::delete`] runs it on an object, and deletes each value that it reaches (`run`).
//!
//! Tenants write these expressions and synchronous code cannot be cancelled, so the webhook runs no general jq. This
//! subset has no loops, and takes time in proportion to the expression and the object. An expression that goes beyond
//! it stands for everything under the part that could be read: it may ignore more than Argo CD does, never less.

mod ast;
mod parse;
mod run;

pub use ast::Program;
