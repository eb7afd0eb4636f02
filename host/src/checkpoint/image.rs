//! One actor, whole. Each part of the node fills in its own field, so this knows nothing of any node-wide table.

use crate::actor::address::Address;
use crate::actor::envelope::Ticket;
use crate::actor::mailbox::MailboxImage;
use crate::lifecycle::LifecycleImage;
use crate::resources::ResourcesImage;
use crate::sandbox::SnapshotImage;
use crate::stored::{Index, stored};
use crate::supervision::ChildKey;

stored! {
    pub struct Image {
        pub address: Address,
        /// The actor's position in the order of spawns.
        pub serial: u64,
        pub parent: Address,
        pub has_remote_parent: bool,
        pub children: Vec<Address>,
        pub watchers: Vec<Ticket>,
        pub shared: SharedIndexes,
        pub lifecycle: LifecycleImage,
        pub mailbox: MailboxImage,
        pub resources: ResourcesImage,
        pub memory_size: usize,
        pub table_elements: usize,
        /// `None` for an actor that has yet to run.
        pub snapshot: Option<SnapshotImage>,
    }

    /// The earlier records that an actor refers to. `runtime::References` says what each is.
    pub struct SharedIndexes {
        pub role: Index,
        /// A supervisor, and the actor's key there.
        pub supervised_as: Option<(Index, ChildKey)>,
        pub subtree: Option<Index>,
        pub supervisor: Option<Index>,
        pub descent: Option<Index>,
        pub lineage: Option<Index>,
    }
}
