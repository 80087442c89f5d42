//! One write on its way through admission.
//!
//! 1. The API server's AdmissionReview is read into a [`Request`], which borrows from the body.
//! 2. A [`Write`] adds what every decision needs: whose object it is, and who is writing.
//! 3. The cures edit a [`Draft`] of the object, which works out the patch.
//! 4. The resulting [`Decision`] goes back in a [`Response`].
//!
//! These types are not the kube crate's, which build two full objects for each call, drop unknown metadata and send a
//! patch as an array of numbers.
//!
//! The one risk is a patch that does not apply, since that fails the write even under `failurePolicy: Ignore`. So the
//! draft tries its patch first.

mod decision;
mod draft;
pub(crate) mod notes;
mod review;
mod write;

pub use decision::Decision;
pub(crate) use draft::{Draft, MAX_ANNOTATION_BYTES};
pub use review::{BadReview, Request, Response, UserInfo, Verb};
pub(crate) use write::Write;
