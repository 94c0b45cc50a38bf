use secrecy::ExposeSecret;
use skillpen_policy::Ability::*;
use skillpen_policy::{Access, ErrorKind, Policy, PolicySettings, Principal, TokenRequest, Via};
use skillpen_store::{Role, TokenScope};

use crate::{admin, policy, user};

fn abilities(access: &Access, who: &Principal) -> String {
    let policy = Policy::new(PolicySettings { access: access.clone(), ..Default::default() });
    let all = [Read, Run, Upload, Install, Authoring, Shell, E2b, Chat, Administer].into_iter();
    let held: Vec<_> = all.filter(|it| policy.may(who, *it)).map(|it| format!("{it:?}")).collect();
    held.join(" ")
}

#[test]
fn by_default_nobody_supplies_code_and_only_an_admin_installs() {
    let scoped = |scope| Principal { scopes: vec![scope], ..admin() };
    for (who, expected) in [
        (Principal::anonymous(Via::Rest), ""),
        (user("ann"), "Read Run Upload Chat"),
        (admin(), "Read Run Upload Install Chat Administer"),
        (scoped(TokenScope::Read), "Read"),
        (scoped(TokenScope::Run), "Read Run Chat"),
        (Principal::local(Via::Cli), "Read Run Upload Install E2b Chat Administer"),
        (Principal::local(Via::Chat), "Read Run Upload Install Chat Administer"),
    ] {
        assert_eq!(abilities(&Access::default(), &who), expected, "{who:?}");
    }
}

#[test]
fn whoever_may_run_may_read_but_a_caller_without_a_token_owns_nothing() {
    let access = Access { read: None, run: Some(Role::Anonymous), ..Access::default() };
    let anonymous = Principal::anonymous(Via::Rest);
    assert_eq!(abilities(&access, &anonymous), "Read Run");
    let policy = Policy::new(PolicySettings { access, ..Default::default() });
    assert_eq!(policy.require_own(&anonymous, Run).unwrap_err().kind, ErrorKind::Unauthenticated);
    assert!(policy.require_own(&user("ann"), Run).is_ok());
}

#[test]
fn a_chatbots_user_is_never_an_admin_and_cannot_delegate() {
    assert_eq!(admin().on_behalf_of("ann").unwrap_err().kind, ErrorKind::AccessDenied);
    let ann = Principal { may_delegate: true, ..admin() }.on_behalf_of("ann").unwrap();
    assert_eq!((&*ann.id, ann.role), ("token:admin/ann", Role::User));
    assert!(ann.on_behalf_of("bob").is_err());
}

#[tokio::test]
async fn only_an_admin_makes_a_token_and_it_works_until_it_is_revoked() {
    let (policy, _home) = policy();
    let request: TokenRequest = serde_json::from_str(r#"{"name": "bot", "role": "user"}"#).unwrap();
    let refusal = policy.create_token(&user("ann"), request.clone()).await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::AccessDenied);

    let (_, text) = policy.create_token(&admin(), request).await.unwrap();
    let authenticate = async || policy.authenticate(text.expose_secret(), Via::Rest).await;
    assert_eq!(authenticate().await.unwrap(), user("bot"));
    policy.revoke_token(&admin(), "bot").await.unwrap();
    assert_eq!(authenticate().await.unwrap_err().kind, ErrorKind::Unauthenticated);
}
