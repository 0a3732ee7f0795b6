//! Live readers and clocks.

use std::sync::mpsc::channel;
use std::time::Duration;

use tidejoin_runtime::Run;

use super::{DELAY, Event, Input, check, collect, nanos};
use crate::{
    ChannelReader, Clock, Error, EventTime, Flow, Gaps, ManualClock, Polled, Reader, Result,
    WallClock, Windows,
};

/// Far longer than anything should take. A test that waits this long has failed.
const PATIENCE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

/// Times out before every third record.
struct Stuttering(Vec<Event>, usize, bool);

impl Reader for Stuttering {
    type Item = Event;

    fn offset(&self) -> u64 {
        self.1 as u64
    }

    fn next_with_timeout(
        &mut self,
        clock: &dyn WallClock,
        _: EventTime,
        _: Duration,
    ) -> Result<Polled<Event>> {
        self.2 = !self.2 && self.1.is_multiple_of(3);
        Ok(match self.0.get(self.1) {
            _ if self.2 => Polled::TimedOut,
            Some(event) if event.key == u8::MAX => return Err(Error::failed("a torn record")),
            Some(&item) => {
                self.1 += 1;
                Polled::Record { item, arrived: clock.now() }
            }
            None => Polled::Finished,
        })
    }
}

fn event_clock() -> Clock<Event> {
    Clock::event(|event: &Event| EventTime(event.time), nanos(DELAY))
}

#[test]
fn each_partition_of_a_reader_has_its_own_watermark() {
    check(5, |rng, flow| {
        let inputs = [0, 100, 200].map(|first| Input::random(rng, first));
        let records = inputs.each_ref().map(|input| input.all.clone());
        let open = move |partition: usize, offset| {
            Ok(Stuttering(records[partition].clone(), offset as usize, false))
        };
        let events = flow.read("events", 3, open, event_clock()).key_by(|_| ());
        let mut expected: Vec<_> = inputs.iter().flat_map(|input| input.accepted.clone()).collect();
        expected.sort_unstable();
        (
            events.fold_windows(Windows::global(), Vec::new, Vec::push).map(|(_, (_, all))| all),
            vec![expected],
        )
    });
}

#[test]
fn a_readers_error_names_its_partition_and_offset() {
    let flow = Flow::new();
    let records = |partition| {
        [0, if partition == 1 { u8::MAX } else { 0 }].map(|key| Event { time: 0, id: 0, key })
    };
    flow.read(
        "events",
        2,
        move |partition, _| Ok(Stuttering(records(partition).into(), 0, false)),
        event_clock(),
    );
    assert_eq!(
        flow.run_as(&Run::on(2)).unwrap_err().to_string(),
        "events, partition 1, offset 1: a torn record"
    );
}

#[test]
fn a_channel_reader_waits_on_the_clock_that_it_is_given() {
    let ((sender, receiver), clock) = (channel(), ManualClock::new(EventTime::from_secs(100)));
    let mut reader = ChannelReader::new(receiver);
    assert_eq!(
        reader.next_with_timeout(&clock, EventTime::from_secs(90), 10 * SECOND).unwrap(),
        Polled::TimedOut
    );
    std::thread::scope(|scope| {
        let waiting = scope
            .spawn(|| reader.next_with_timeout(&clock, EventTime::from_secs(100), 3_600 * SECOND));
        clock.advance(3_600 * SECOND);
        assert_eq!(waiting.join().unwrap().unwrap(), Polled::TimedOut);
    });
    assert_eq!(reader.offset(), 0);
    sender.send(7).unwrap();
    drop(sender);
    let record = Polled::Record { item: 7, arrived: EventTime::from_secs(3_700) };
    assert_eq!(
        (reader.next_with_timeout(&clock, clock.now(), SECOND).unwrap(), reader.offset()),
        (record, 1)
    );
    assert_eq!(reader.next_with_timeout(&clock, clock.now(), SECOND).unwrap(), Polled::Finished);
}

#[test]
fn on_the_system_clock_matches_come_at_once_and_time_alone_releases_the_rest() {
    let (wall, (orders, ordered), (payments, paid)) =
        (ManualClock::new(EventTime(0)), channel(), channel());
    let (hand_over, taken) = channel();
    let clock = Clock::system().on(wall.clone());
    let running = std::thread::spawn(move || {
        let flow = Flow::new();
        let (orders, payments) =
            (flow.channel("orders", ordered, clock.clone()), flow.channel("payments", paid, clock));
        hand_over
            .send(collect(
                &orders.left_join(&payments, Gaps::new(Duration::ZERO, 10 * SECOND)),
                "joined",
            ))
            .unwrap();
        flow.run_as(&Run::on(2))
    });
    let joined = taken.recv().unwrap();
    orders.send((1, 'a')).and_then(|()| orders.send((2, 'b'))).unwrap();
    payments.send((2, 'p')).unwrap();
    assert_eq!(joined.recv_timeout(PATIENCE), Ok((2, ('b', Some('p')))));
    wall.advance(10 * SECOND);
    assert!(
        joined.recv_timeout(SECOND / 4).is_err(),
        "a payment at this very instant would still match"
    );
    wall.advance(SECOND);
    assert_eq!(joined.recv_timeout(PATIENCE), Ok((1, ('a', None))));
    drop((orders, payments));
    assert_eq!(running.join().unwrap().unwrap().joins[0].unmatched, 1);
}
