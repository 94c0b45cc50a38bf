//! For clients that keep skills themselves: a scan gives a signed ticket, with which that very
//! package may be run.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;
use skillpen_policy::{Ability, Error, Principal};
use skillpen_runner::{Contents, Origin, ResolvedSkill, Unattended};
use skillpen_skill::Package;
use skillpen_store::{Keys, Purpose};
use utoipa::ToSchema;

use crate::check::Checked;
use crate::namesakes::Namesake;
use crate::{Catalogue, RefusedSkill, SkillReport, Upload};

const SCANNER: &str = concat!("skillpen-", env!("CARGO_PKG_VERSION"));
const GOOD_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Serialize, ToSchema)]
pub struct ScanReport {
    pub skills: Vec<ScannedSkill>,
    pub refused: Vec<RefusedSkill>,
    /// That of the only skill, where there is just one and none was refused.
    pub attestation: Option<String>,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ScannedSkill {
    #[serde(flatten)]
    pub report: SkillReport,
    pub revision_id: String,
    pub attestation: String,
    /// The stored skills of its name that you may change. Adding it to one's scope makes a revision of that.
    pub existing: Vec<Namesake>,
}

impl Catalogue {
    pub async fn scan(
        self: &Arc<Self>,
        who: &Principal,
        upload: Upload,
    ) -> Result<ScanReport, Error> {
        self.policy.require(who, Ability::Upload)?;
        let parts = self.receive(who, upload, &Unattended).await?;
        let outline = |package: &Package| {
            (package.digest(), package.files.keys().map(ToString::to_string).collect::<Vec<_>>())
        };
        let Checked { skills, refused, .. } = self.check_parts(who, parts, false, outline).await?;
        let (store, expires_at) = (self.policy.store().await?, Timestamp::now() + GOOD_FOR);
        let mut scanned = Vec::new();
        for (report, ((revision_id, paths), _)) in skills {
            self.policy.check_not_blocked(&report.id, &revision_id).await?;
            let details = json!({ "revision_id": revision_id });
            self.policy.record(who, "skill.scan", &report.id, "succeeded", details);
            let attestation = attest(store.keys(), SCANNER, &revision_id, expires_at);
            let existing = self.namesakes(who, &report.id, &paths).await?;
            scanned.push(ScannedSkill { report, revision_id, attestation, existing });
        }
        for skill in &refused {
            self.policy.refused(who, "skill.scan", &skill.path, json!({}), skill.error());
        }
        let attestation = match (&scanned[..], &refused[..]) {
            ([only], []) => Some(only.attestation.clone()),
            _ => None,
        };
        Ok(ScanReport { skills: scanned, refused, attestation, expires_at })
    }

    /// It has no grant.
    pub async fn open_attested(
        &self,
        who: &Principal,
        upload: Upload,
        attestation: &str,
    ) -> Result<ResolvedSkill, Error> {
        let store = self.policy.store().await?;
        let digest = attested_digest(store.keys(), attestation)?;
        let local = upload.into_tree()?;
        let (wanted, policy) = (digest.clone(), self.policy.clone());
        let reading = self.read_for(who, move || {
            local.open(&policy).map(|source| {
                policy
                    .for_storing(source)
                    .read_all(|_, package| (package.digest() == wanted).then_some(package))
            })
        });
        let skills = reading.await??.skills;
        let package = skills.into_iter().find_map(|(_, package)| package.ok().flatten());
        let package =
            package.ok_or_else(|| refusal("the package is not the one that was scanned"))?;
        self.policy.check_not_blocked(&package.id, &digest).await?;
        let cached = self.cache.get(&digest);
        let contents = cached.unwrap_or_else(|| self.cache.keep(&digest, Contents::new(package)));
        Ok(ResolvedSkill::new(contents, Origin::Sent, who.via))
    }
}

fn attest(keys: &Keys, scanner: &str, digest: &str, expires_at: Timestamp) -> String {
    let claims = format!("{scanner}~{digest}~{}", expires_at.as_second());
    format!("{claims}~{}", keys.sign(Purpose::Attestation, claims.as_bytes()))
}

fn attested_digest(keys: &Keys, attestation: &str) -> Result<String, Error> {
    let signed = attestation.rsplit_once('~').filter(|(claims, signature)| {
        keys.verify(Purpose::Attestation, claims.as_bytes(), signature)
    });
    match signed.map(|(claims, _)| claims.split('~').collect::<Vec<_>>()).as_deref() {
        Some([scanner, ..]) if *scanner != SCANNER => {
            Err(refusal("the attestation is from another version of the scanner"))
        }
        Some([_, digest, end])
            if end.parse().is_ok_and(|end: i64| Timestamp::now().as_second() < end) =>
        {
            Ok((*digest).to_owned())
        }
        Some(_) => Err(refusal("the attestation has expired")),
        None => Err(refusal("the attestation was not signed here")),
    }
}

fn refusal(message: &str) -> Error {
    Error::denied(message, "Scan the package again, and send it with the new attestation.")
}

#[cfg(test)]
mod tests {
    use skillpen_store::Store;

    use super::*;

    #[tokio::test]
    async fn a_ticket_holds_only_here_in_time_and_for_this_scanner() {
        let homes = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (ours, theirs) = (
            Store::open(homes[0].path(), &Default::default()).await.unwrap(),
            Store::open(homes[1].path(), &Default::default()).await.unwrap(),
        );
        let (later, earlier) =
            (Timestamp::now() + GOOD_FOR, Timestamp::now() - SignedDuration::from_secs(1));
        let judge = |ticket: String| {
            attested_digest(ours.keys(), &ticket).unwrap_or_else(|error| error.message)
        };

        assert_eq!(judge(attest(ours.keys(), SCANNER, "sha256:1", later)), "sha256:1");
        assert!(judge(attest(ours.keys(), SCANNER, "sha256:1", earlier)).contains("expired"));
        assert!(
            judge(attest(ours.keys(), "skillpen-0.0.0", "sha256:1", later))
                .contains("another version")
        );
        assert!(
            judge(attest(theirs.keys(), SCANNER, "sha256:1", later)).contains("not signed here")
        );
        assert!(
            judge(attest(ours.keys(), SCANNER, "sha256:1", later).replace("sha256:1", "sha256:2"))
                .contains("not signed here")
        );
    }
}
