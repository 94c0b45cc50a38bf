//! All live session sandboxes: finds or rebuilds one for a run, and freezes and stops idle ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use skillpen_environments::Provision;
use skillpen_sandbox::SandboxSpec;
use skillpen_store::Clock;

use super::room::{Furniture, Room, Stay, Tenant};
use super::tree::Tree;
use super::{SandboxInfo, Session};
use crate::loaded::Origin;
use crate::run::{Fingerprint, Scene, stage};
use crate::{Error, ErrorKind, Grant, Principal, Service};

/// So many of a skill's other scripts get their environments in its sandbox beforehand.
const NEIGHBOURS: usize = 64;

/// A workspace's id, and what stands for a skill.
type Key = (String, String);

#[derive(Default)]
pub(crate) struct Rooms(Mutex<State>);

#[derive(Default)]
struct State {
    live: HashMap<Key, Arc<Room>>,
    /// Lets one run at a time look for the room, so that it is built once.
    doors: HashMap<Key, Weak<tokio::sync::Mutex<()>>>,
    /// The store's, when the rooms' grants were last checked.
    checked: Option<Clock>,
}

impl Rooms {
    pub(super) fn of(&self, workspace: &str) -> Vec<Arc<Room>> {
        self.state()
            .live
            .iter()
            .filter(|((id, _), _)| id == workspace)
            .map(|(_, room)| room.clone())
            .collect()
    }

    /// With their workspaces' ids.
    pub fn described_for(&self, owner: &str) -> Vec<(String, SandboxInfo)> {
        let state = self.state();
        let own = state.live.iter().filter(|(_, room)| room.tenant.who.id == owner);
        let described = own.map(|((workspace, _), room)| {
            let skill = room.tenant.skill.package().id.clone();
            (workspace.clone(), SandboxInfo { skill, state: room.condition().to_owned() })
        });
        described.collect()
    }

    pub(super) fn by_web_id(&self, id: &str) -> Option<Arc<Room>> {
        self.state().live.values().find(|room| room.web_id == id).cloned()
    }

    /// Takes out those that are `unwanted`. One that a run holds stops when that ends.
    pub(super) fn take(&self, unwanted: impl Fn(&Key, &Room) -> bool) -> Vec<Arc<Room>> {
        self.state()
            .live
            .extract_if(|key, room| unwanted(key, room))
            .map(|(_, room)| room)
            .collect()
    }

    pub fn count(&self) -> usize {
        self.state().live.len()
    }

    fn all(&self) -> Vec<Arc<Room>> {
        self.state().live.values().cloned().collect()
    }

    fn door(&self, key: &Key) -> Arc<tokio::sync::Mutex<()>> {
        let mut state = self.state();
        state.doors.retain(|_, door| door.strong_count() > 0);
        let door = state.doors.get(key).and_then(Weak::upgrade).unwrap_or_default();
        state.doors.insert(key.clone(), Arc::downgrade(&door));
        door
    }

    /// The idlest of those that belong to whoever has the most.
    fn take_one_idle(&self) -> Option<Arc<Room>> {
        let mut state = self.state();
        let mut counts = HashMap::<&str, usize>::new();
        state.live.values().for_each(|room| *counts.entry(&room.tenant.who.id).or_default() += 1);
        let idle = state.live.iter().filter_map(|(key, room)| {
            Some((counts[room.tenant.who.id.as_str()], room.idle_for()?, key))
        });
        let key = idle.max()?.2.clone();
        state.live.remove(&key)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Service {
    pub(crate) async fn enter(
        &self,
        who: &Principal,
        session: &Session,
        scene: &Scene,
    ) -> Result<Stay, Error> {
        let key = (session.workspace.id.clone(), scene.skill.tenant());
        let door = self.rooms.door(&key);
        let (_turn, trust, home) =
            (door.lock().await, scene.trust(), self.home_tree(who, session, &key.1).await?);
        let found = self.rooms.state().live.get(&key).cloned();
        if let Some(room) = found {
            if room.fits(scene, &trust, &home)
                && let Ok(stay) = room.admit().await
            {
                return Ok(stay);
            }
            self.rooms.state().live.remove(&key);
            room.settle().await;
        }
        while self.rooms.count() >= self.config.limits.sandboxes {
            let busy = || {
                Error::new(
                    ErrorKind::Busy,
                    "every session sandbox is in use",
                    "Try again in a moment. The limit is limits.sandboxes.",
                )
            };
            self.rooms.take_one_idle().ok_or_else(busy)?.settle().await;
        }
        let room = self.build_room(who, scene, trust, session, home).await?;
        let stay = room.admit().await?;
        self.rooms.state().live.insert(key, room);
        Ok(stay)
    }

    /// Freezes and stops what is idle, and ends what has been blocked or has lost its grant. A
    /// server calls it about once a second.
    pub async fn tend(&self) -> Result<(), Error> {
        let limits = &self.config.limits;
        for room in self.rooms.take(|_, room| room.idle_for() >= Some(limits.sandbox_idle)) {
            room.settle().await;
        }
        for room in
            self.rooms.all().iter().filter(|room| room.idle_for() >= Some(limits.freeze_after))
        {
            room.freeze().await;
            room.rest();
        }
        self.standbys.expire(limits.standby_idle, |_| false);
        if self.rooms.count() + self.standbys.count() > 0 {
            let clock = Some(self.store().await?.clock().await?);
            if self.rooms.state().checked != clock {
                self.revoke().await?;
                self.rooms.state().checked = clock;
            }
        }
        self.metrics.sandboxes.set(self.rooms.count() as i64);
        self.metrics.standbys.set(self.standbys.count() as i64);
        Ok(())
    }

    /// Nothing more of them is saved.
    pub(crate) async fn evict_rooms(&self) {
        for room in self.rooms.take(|_, _| true) {
            room.evict().await;
        }
    }

    pub(crate) async fn close_rooms(&self) {
        for room in self.rooms.take(|_, _| true) {
            room.freeze().await;
        }
        self.standbys.expire(Duration::ZERO, |_| true);
    }

    /// A background process must not keep what its skill no longer has.
    async fn revoke(&self) -> Result<(), Error> {
        let blocked = self.store().await?.blocked_digests().await?;
        self.standbys
            .expire(self.config.limits.standby_idle, |post| blocked.contains(&post.revision));
        for room in self.rooms.all() {
            let Tenant { who, skill, .. } = &room.tenant;
            let terms = |grant: &Grant| Grant { timeout_seconds: None, ..grant.clone() };
            let stands = match &skill.origin {
                Origin::Stored { id, .. } => {
                    match self.open_skill(who, id, Some(skill.contents.digest())).await {
                        Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                        now => now.is_ok_and(|now| terms(&now.grant) == terms(&skill.grant)),
                    }
                }
                _ => !skill.can_be_blocked() || !blocked.contains(skill.contents.digest()),
            };
            if !stands {
                self.rooms.take(|_, other| other.serial == room.serial);
                room.settle().await;
            }
        }
        Ok(())
    }

    /// It gets the environments of the skill's other scripts too, so that all of them share it.
    async fn build_room(
        &self,
        who: &Principal,
        scene: &Scene,
        trust: Fingerprint,
        session: &Session,
        home: Tree,
    ) -> Result<Arc<Room>, Error> {
        let (skill, mut provisions) = (&scene.skill, Vec::<Arc<Provision>>::new());
        let mut more = SandboxSpec {
            items: scene.stage.spec.items.clone(),
            mounts: Vec::new(),
            ..scene.stage.spec.clone()
        };
        let shell = self.config.access.shell.map(|_| crate::shell::script());
        for script in skill.package().scripts().take(NEIGHBOURS).chain(shell) {
            let Some((_, found)) = self
                .assess(Some(&scene.ground), skill, &script)
                .ok()
                .filter(|(_, found)| found.is_ready())
            else {
                continue;
            };
            found.provision.apply(&mut more, &skill.folder());
            more.items.extend(stage::links(skill, &script));
            provisions.push(found.provision.into());
        }
        let mut furniture = Furniture {
            mounts: scene.stage.spec.mounts.clone(),
            items: Furniture::of(scene).cloned().collect(),
        };
        let mut items = more.items.split_off(scene.stage.spec.items.len());
        items.retain(|(path, item)| {
            !furniture.items.contains_key(path)
                && furniture.items.insert(path.clone(), item.clone()).is_none()
        });
        for mount in more.mounts {
            if !furniture.mounts.contains(&mount) {
                furniture.mounts.push(mount);
            }
        }
        let (mut local, placement) =
            (self.local_files(who, session, scene), scene.ground.driver.placement());
        let opening = self.open_venue(scene, provisions, |spec, _| {
            spec.items.extend(items.iter().cloned());
            spec.mounts.clone_from(&furniture.mounts);
            local.as_mut().map_or(Ok(()), |local| super::local::furnish(local, spec, placement))
        });
        let venue = opening.await?;
        let tenant = Tenant {
            who: who.clone(),
            skill: skill.clone(),
            trust,
            idle: self.config.limits.sandbox_idle,
        };
        Ok(Room::new(venue, tenant, furniture, session.workspace.clone(), home, local))
    }
}
