//! Serves containers' output to the master, one chunk for each request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gleaner_isolator::{self as isolator, OutputReader};
use gleaner_protocol::link::{OUTPUT_CHUNK_BYTES, Output, ReadOutput, ToMaster};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use crate::changes::Changes;
use crate::node::{Node, blocking};
use crate::task::Stage;

/// A watch on the files costs milliseconds to take down, which is more than a short task lasts.
/// So a follower's first waits are plain pauses, which the container's end cuts short.
const PAUSES_BEFORE_WATCHING: u32 = 5;
const PAUSE: Duration = Duration::from_millis(20);

/// Dropping it closes every reader.
pub(super) struct Readers {
    node: Arc<Node>,
    outgoing: mpsc::Sender<ToMaster>,
    open: HashMap<u64, (mpsc::Sender<ReadOutput>, AbortHandle)>,
    tasks: JoinSet<u64>,
}

impl Readers {
    pub fn new(node: Arc<Node>, outgoing: mpsc::Sender<ToMaster>) -> Self {
        Self {
            node,
            outgoing,
            open: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    pub fn read(&mut self, request: ReadOutput) {
        while let Some(ended) = self.tasks.try_join_next() {
            ended
                .iter()
                .for_each(|reader| drop(self.open.remove(reader)));
        }
        let (requests, _) = self.open.entry(request.reader).or_insert_with(|| {
            let (requests, queue) = mpsc::channel(2);
            let (node, outgoing, reader) = (
                Arc::clone(&self.node),
                self.outgoing.clone(),
                request.reader,
            );
            let task = self.tasks.spawn(async move {
                serve(node, queue, outgoing).await;
                reader
            });
            (requests, task)
        });
        // The master waits for each answer before it asks again, and never asks after the last.
        drop(requests.try_send(request));
    }

    pub fn close(&mut self, reader: u64) {
        if let Some((_, task)) = self.open.remove(&reader) {
            task.abort();
        }
    }
}

async fn serve(
    node: Arc<Node>,
    mut requests: mpsc::Receiver<ReadOutput>,
    outgoing: mpsc::Sender<ToMaster>,
) {
    let mut reader = Reader {
        node,
        stage: None,
        files: None,
        changes: Changes::default(),
        waits: 0,
    };
    while let Some(request) = requests.recv().await {
        let output = reader
            .answer(&request)
            .await
            .unwrap_or_else(|error| Output {
                last: true,
                error: Some(error),
                ..Output::default()
            });
        let last = output.last;
        let output = Output {
            reader: request.reader,
            ..output
        };
        if outgoing.send(ToMaster::Output(output)).await.is_err() || last {
            return;
        }
    }
}

struct Reader {
    node: Arc<Node>,
    /// Until the container has ended.
    stage: Option<watch::Receiver<Stage>>,
    files: Option<OutputReader>,
    changes: Changes,
    waits: u32,
}

impl Reader {
    async fn answer(&mut self, request: &ReadOutput) -> Result<Output, String> {
        let mut files = match self.files.take() {
            Some(files) => files,
            None => match self.open(request).await? {
                Some(files) => files,
                None => {
                    return Ok(Output {
                        last: true,
                        ..Output::default()
                    });
                }
            },
        };
        let &ReadOutput {
            follow,
            stdout_offset,
            stderr_offset,
            ..
        } = request;
        loop {
            let read;
            (read, files) = blocking(move || {
                (
                    files.read(stdout_offset, stderr_offset, OUTPUT_CHUNK_BYTES),
                    files,
                )
            })
            .await;
            let read = read.map_err(|error| error.to_string())?;
            let last = if follow {
                read.finished
            } else {
                read.caught_up
            };
            if last || !read.is_empty() {
                self.files = Some(files);
                return Ok(chunk(read, last));
            }
            self.wait(&mut files).await;
        }
    }

    /// `None` if the container is known and has no output to give.
    async fn open(&mut self, request: &ReadOutput) -> Result<Option<OutputReader>, String> {
        let (id, follow) = (request.container_id.clone(), request.follow);
        self.stage = self.node.registry.stage(&id);
        if let Some(stage) = &mut self.stage {
            if follow {
                drop(stage.wait_for(|stage| *stage != Stage::Waiting).await);
            } else if *stage.borrow() == Stage::Waiting {
                return Ok(None);
            }
        }
        let hold = follow && request.hold;
        let is_known = self.stage.is_some();
        let open = move |node: &Node| match node.state.find_run_dir(&id) {
            Some(dir) => OutputReader::open(&dir, hold)
                .map(Some)
                .map_err(|error| error.to_string()),
            None if is_known => Ok(None),
            None => Err("its host no longer has the output".to_owned()),
        };
        self.node.blocking(open).await
    }

    async fn wait(&mut self, files: &mut OutputReader) {
        self.waits = self.waits.saturating_add(1);
        if self.waits == PAUSES_BEFORE_WATCHING + 1 {
            self.changes = Changes::on(files.events().ok());
            // Something may have been written before the watch was set.
            return;
        }
        let changed = async {
            if self.waits > PAUSES_BEFORE_WATCHING {
                self.changes.next().await
            } else {
                sleep(PAUSE).await
            }
        };
        let Some(stage) = &mut self.stage else {
            return changed.await;
        };
        let ended = tokio::select! {
            () = changed => false,
            _ = stage.wait_for(|stage| *stage == Stage::Ended) => true,
        };
        if ended {
            self.stage = None;
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // Closing a watch blocks.
        if let (Some(changes), Ok(runtime)) =
            (self.changes.take(), tokio::runtime::Handle::try_current())
        {
            let watch = (changes, self.files.take());
            runtime.spawn_blocking(move || drop(watch));
        }
    }
}

fn chunk(read: isolator::Output, last: bool) -> Output {
    Output {
        stdout: read.stdout.bytes.into(),
        stderr: read.stderr.bytes.into(),
        stdout_dropped: read.stdout.dropped,
        stderr_dropped: read.stderr.dropped,
        last,
        ..Output::default()
    }
}
