//! Answers that list entries. They are streamed a batch at a time, and large batches take turns.

use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::stream;
use http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use super::Problem;
use crate::entry::RawEntry;
use crate::ledger::{Matches, in_time};

/// Each connection may hold a batch of this size without a turn.
const MAX_SMALL_BATCH_BYTES: usize = 128 << 10;
/// For the JSON of all larger batches together. One that is larger still goes alone.
const SHARED_BYTES: u32 = 3 << 20;
static LARGE_BATCHES: Semaphore = Semaphore::const_new(SHARED_BYTES as usize);
const TURN_TIMEOUT: Duration = Duration::from_secs(45);
/// For sending one large batch. Without it, a client that stopped reading would keep its turn for ever.
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
/// What a stalled connection goes on holding once its answer has been given up.
const PIECE_BYTES: usize = 64 << 10;

/// Entries as they are shown.
pub(super) struct Batch<T> {
    pub items: Vec<T>,
    turn: Option<SemaphorePermit<'static>>,
}

/// Reads the next entries, after waiting for a turn if they are large. None at the end.
pub(super) async fn next_batch<T: Send + 'static>(
    matches: &mut Matches,
    show: impl Fn(&RawEntry) -> T + Send + 'static,
) -> Result<Option<Batch<T>>, Problem> {
    let bytes = matches.next_batch_bytes();
    let turn = if bytes > MAX_SMALL_BATCH_BYTES {
        Some(take_turn(bytes).await?)
    } else {
        None
    };
    let Some(entries) = in_time(matches.next_batch()).await? else {
        return Ok(None);
    };
    // Not `block_in_place`: that moves the runtime from thread to thread, and the allocator keeps memory for each.
    let shown = tokio::task::spawn_blocking(move || entries.iter().map(show).collect()).await;
    let items = shown.map_err(|_| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "An entry could not be shown"))?;
    Ok(Some(Batch { items, turn }))
}

async fn take_turn(bytes: usize) -> Result<SemaphorePermit<'static>, Problem> {
    let share = u32::try_from(bytes).unwrap_or(u32::MAX).min(SHARED_BYTES);
    match timeout(TURN_TIMEOUT, LARGE_BATCHES.acquire_many(share)).await {
        Ok(Ok(turn)) => Ok(turn),
        _ => Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "Too many large entries are being read: try again",
        )),
    }
}

/// An answer: `head`, each entry as `show` gives it with `separator` between two, and `tail`.
pub(super) struct Listing {
    pub head: String,
    pub matches: Matches,
    pub show: fn(&RawEntry) -> String,
    pub separator: &'static str,
    pub tail: String,
}

impl Listing {
    /// A failure breaks the connection off, so that no client takes part of an answer for the whole.
    pub fn into_body(self) -> Body {
        let (sender, receiver) = mpsc::channel(1);
        // The body is not polled while the client reads nothing, so the timeout runs in a task of its own.
        let task = tokio::spawn(self.send(sender));
        Body::from_stream(stream::try_unfold((receiver, task), |(mut receiver, task)| async {
            match receiver.recv().await {
                Some(piece) => Ok(Some((piece, (receiver, task)))),
                None => task.await?.map(|()| None),
            }
        }))
    }

    async fn send(mut self, sender: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
        let mut output = PieceWriter {
            sender,
            piece: Vec::new(),
        };
        output.write(&self.head).await?;
        let mut separator = "";
        let failed = |problem: Problem| {
            tracing::warn!(why = problem.message, "broke off an answer");
            anyhow::Error::msg(problem.message)
        };
        while let Some(batch) = next_batch(&mut self.matches, self.show).await.map_err(failed)? {
            let limit = if batch.turn.is_some() {
                SEND_TIMEOUT
            } else {
                Duration::MAX
            };
            let write = async {
                for item in &batch.items {
                    output.write(separator).await?;
                    output.write(item).await?;
                    separator = self.separator;
                }
                anyhow::Ok(())
            };
            timeout(limit, write).await??;
        }
        output.write(&self.tail).await?;
        output.flush().await
    }
}

/// Hands text to the connection in pieces of about [`PIECE_BYTES`] bytes.
struct PieceWriter {
    sender: mpsc::Sender<Bytes>,
    piece: Vec<u8>,
}

impl PieceWriter {
    async fn write(&mut self, text: &str) -> anyhow::Result<()> {
        for part in text.as_bytes().chunks(PIECE_BYTES) {
            self.piece.extend_from_slice(part);
            if self.piece.len() >= PIECE_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.sender.send(std::mem::take(&mut self.piece).into()).await?)
    }
}
