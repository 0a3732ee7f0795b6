//! One start of the dataflow, on one set of connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tidejoin_graph::Stats;
use tidejoin_operators::{Error, ErrorKind, Result};

use super::Job;
use super::leader::Leader;
use super::member::Member;
use super::watcher::Watcher;
use crate::checkpoint::{Manifest, Replay};
use crate::cluster::{Links, Pairs};
use crate::message::{Event, Message};

/// How often to check for a signal.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) enum Ending {
    Done(Stats),
    /// State has been rebuilt, and the job itself is still to run.
    Upgraded,
    /// A stop has cut a wait short, and there is no new checkpoint.
    Interrupted,
    Lost {
        who: String,
        had_started: bool,
    },
}

/// `reached` is the latest checkpoint that this process has seen in the store.
pub(super) fn attempt(job: &Arc<Job>, pairs: Pairs, reached: u64) -> Result<Ending> {
    let (sender, events) = crossbeam_channel::unbounded();
    let links = Links::new(job.shape, pairs, sender.clone())?;
    let (mut leader, mut member) =
        ((job.shape.process == 0).then(|| Leader::new(job, &links, sender.clone(), reached)), None);
    let start = |manifest, replay| Member::start(job, &links, manifest, replay, sender.clone());
    let ending = match serve(job, &links, &events, &mut leader, &mut member, start) {
        Err(Failure::Own(error) | Failure::Told(error)) if is_interruption(job, &error) => {
            Ok(Ending::Interrupted)
        }
        other => other,
    };
    match &ending {
        Err(Failure::Own(error)) => {
            let (process, kind, message) = (job.shape.process, error.kind(), error.to_string());
            links.broadcast(&Message::Failed { process, kind, message })?;
        }
        Ok(Ending::Done(_) | Ending::Upgraded) if job.shape.process > 0 => {
            // Wait for the leader to close first. A process that has not yet received `Done` would
            // otherwise think that this one was lost.
            links.send(0, Message::Leaving)?;
            while !matches!(events.recv(), Ok(Event::Lost(_)) | Err(_)) {}
        }
        Ok(Ending::Interrupted) => links.broadcast(&Message::Interrupted)?,
        Ok(Ending::Lost { who, .. }) => links.broadcast(&Message::Lost(who.clone()))?,
        _ => {}
    }
    member.iter().for_each(|member| member.shared.halt());
    links.close();
    ending.map_err(|(Failure::Own(error) | Failure::Told(error))| error)
}

fn is_interruption(job: &Job, error: &Error) -> bool {
    error.kind() == ErrorKind::Closed && job.is_stopping()
}

enum Failure {
    /// An error in this process, which must be sent to the others.
    Own(Error),
    Told(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

fn serve<'a>(
    job: &Job,
    links: &Links,
    events: &Receiver<Event>,
    leader: &mut Option<Leader<'_>>,
    member: &mut Option<Member<'a>>,
    start: impl Fn(Manifest, Option<Replay>) -> Result<Member<'a>>,
) -> Result<Ending, Failure> {
    links.send(0, Message::Ready)?;
    let (mut has_asked_to_stop, mut watcher) = (false, Watcher::new(job));
    loop {
        job.run.cancel.check()?;
        if job.is_stopping() && !std::mem::replace(&mut has_asked_to_stop, true) {
            links.send(0, Message::Stop)?;
            if job.is_signalled() {
                links.send(0, Message::Signalled)?;
            }
        }
        let due = match (&mut *leader, &*member) {
            (Some(leader), Some(member)) => leader.prompt(&member.shared)?,
            _ => None,
        };
        member.iter().try_for_each(|member| watcher.prompt(&member.shared, links))?;
        let glance = Instant::now() + POLL_INTERVAL;
        let Ok(event) = events.recv_deadline(due.map_or(glance, |due| due.min(glance))) else {
            continue;
        };
        match (event, &mut *leader, &mut *member) {
            (Event::ForLeader(message), ..) => links.send(0, message)?,
            (Event::Failed(error), ..) => return Err(error.into()),
            (Event::Message(Message::Failed { process, kind, message }), ..) => {
                return Err(Failure::Told(
                    Error::new(kind, message).at(format_args!("process {process}")),
                ));
            }
            (Event::Lost(who) | Event::Message(Message::Lost(who)), _, member) => {
                return Ok(Ending::Lost { who, had_started: member.is_some() });
            }
            (Event::Message(Message::Start(manifest, counts, replay)), _, member) => {
                watcher.set_committed(counts);
                *member = Some(start(*manifest, replay.map(|replay| *replay))?)
            }
            // The next run finds these again. This one must still come to its last checkpoint.
            (Event::Message(Message::Found { .. }), ..) if job.is_stopping() => {}
            (Event::Message(Message::Found { source, partitions, cleared }), _, Some(member)) => {
                match member.take(source, partitions, true, cleared) {
                    Err(error) if is_interruption(job, &error) => {}
                    outcome => outcome?,
                }
            }
            (Event::Message(Message::Gauges(process, gauges)), ..) => {
                watcher.take(process, *gauges, links)?
            }
            (Event::Message(Message::Totals(gauges)), _, Some(member)) => {
                watcher.show(*gauges, &member.shared)
            }
            (Event::Drained(drained, counts), _, Some(member)) => {
                watcher.begin_checkpoint();
                member.store(drained, counts)?
            }
            (Event::Message(Message::Committed(counts)), _, Some(member)) => {
                watcher.set_committed(counts);
                watcher.end_checkpoint(member.checkpoint);
                member.publish()?
            }
            (Event::Message(Message::Done { counts, has_finished, is_whole }), _, Some(member)) => {
                if is_whole {
                    member.close()?;
                }
                return Ok(Ending::Done(job.graph.stats(&counts, has_finished)));
            }
            (Event::Message(Message::Abandon), _, Some(member)) => {
                links.send(0, Message::Abandoned(member.shared.counts()))?
            }
            (Event::Message(Message::Upgraded), ..) => return Ok(Ending::Upgraded),
            (Event::Message(Message::Interrupted), ..) => return Ok(Ending::Interrupted),
            (event, Some(leader), _) => leader.handle(event)?,
            _ => {}
        }
    }
}
