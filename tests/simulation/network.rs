//! Connections that delay messages, and lose the last of them when they break.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use gleaner_master::cores::{Call, Event, Subscribe};
use gleaner_protocol::link::{ToAgent, ToMaster};

use crate::stage::{NEVER, Stage, Time};

/// Three heartbeats, after which either side gives a connection up.
const SILENCE_MILLIS: u64 = 15_000;

pub type Link = Connection<ToMaster, ToAgent>;
pub type Stream = Connection<FromFramework, Event>;

#[derive(Clone, Debug)]
pub enum FromFramework {
    Subscribe(Box<Subscribe>),
    Call(Call),
}

pub struct Connection<Up, Down> {
    /// To the master.
    pub up: Wire<Up>,
    pub down: Wire<Down>,
}

impl<Up, Down> Connection<Up, Down> {
    pub fn open(stage: &Rc<Stage>) -> Rc<Self> {
        Rc::new(Self {
            up: Wire::new(stage),
            down: Wire::new(stage),
        })
    }

    /// Each side finds out in its own time.
    pub fn sever(&self) {
        self.up.sever();
        self.down.sever();
    }
}

struct Packet<T> {
    arrives: Time,
    /// `None` is the end of the connection.
    message: Option<T>,
    /// It has left its place in the order.
    stray: bool,
}

/// One direction of a connection.
pub struct Wire<T> {
    stage: Rc<Stage>,
    packets: RefCell<VecDeque<Packet<T>>>,
    last_in_order: Cell<Time>,
    closed: Cell<bool>,
}

impl<T> Wire<T> {
    fn new(stage: &Rc<Stage>) -> Self {
        Self {
            stage: Rc::clone(stage),
            packets: RefCell::default(),
            last_in_order: Cell::default(),
            closed: Cell::default(),
        }
    }

    fn insert(&self, arrives: Time, message: Option<T>, stray: bool) {
        if self.closed.get() {
            return;
        }
        let arrives = arrives.max(self.last_in_order.get());
        if !stray {
            self.last_in_order.set(arrives);
        }
        self.closed.set(message.is_none());
        let mut packets = self.packets.borrow_mut();
        let place = packets.partition_point(|packet| packet.arrives <= arrives);
        let packet = Packet {
            arrives,
            message,
            stray,
        };
        packets.insert(place, packet);
    }

    pub fn send(&self, message: T) {
        self.insert(self.stage.soon(), Some(message), false);
    }

    /// Later messages may overtake it.
    pub fn send_astray(&self, message: T) {
        let arrives = self.stage.within_any(&[5, 500, 10_000]);
        self.insert(arrives, Some(message), true);
    }

    /// For a message that is said to be harmless when it is repeated or late.
    pub fn send_roughly(&self, message: T, may_be_lost: bool)
    where
        T: Clone,
    {
        let stage = &self.stage;
        if stage.mishap(5) {
            stage.count("messages repeated");
            self.send_astray(message.clone());
        }
        if may_be_lost && stage.mishap(8) {
            stage.count("messages lost");
        } else if stage.mishap(8) {
            self.send_astray(message);
        } else {
            self.send(message);
        }
    }

    pub fn drop_strays(&self, doomed: impl Fn(&T) -> bool) {
        self.packets
            .borrow_mut()
            .retain(|packet| !(packet.stray && packet.message.as_ref().is_some_and(&doomed)));
    }

    /// What was sent still arrives.
    pub fn close(&self) {
        self.insert(self.stage.soon(), None, false);
    }

    fn sever(&self) {
        if self.closed.get() {
            return;
        }
        let in_flight = self.packets.borrow().len();
        let kept = self.stage.index(in_flight + 1);
        self.packets.borrow_mut().truncate(kept);
        let last_kept = self.packets.borrow().back().map(|packet| packet.arrives);
        self.last_in_order.set(last_kept.unwrap_or_default());
        self.insert(self.stage.within_any(&[3, SILENCE_MILLIS]), None, false);
    }

    pub fn due(&self) -> Time {
        let packets = self.packets.borrow();
        packets.front().map_or(NEVER, |packet| packet.arrives)
    }

    pub fn is_due(&self) -> bool {
        self.due() <= self.stage.now()
    }

    /// The packet that is due. `None` is the end of the connection.
    pub fn receive(&self) -> Option<T> {
        self.packets.borrow_mut().pop_front()?.message
    }
}
