//! Nothing here is resolved or dialled: each case gives the address that a name is taken to have.

use super::*;

const PUBLIC: &str = "93.184.215.14";

fn policy(text: &str) -> NetworkPolicy {
    text.parse().unwrap()
}

fn target(text: &str) -> Target {
    let (host, port) = text.rsplit_once(':').unwrap();
    Target { host: Host::parse(host).unwrap(), port: port.parse().unwrap() }
}

fn verdict<T>(judged: Result<T, Denial>, shown: impl Fn(T) -> String) -> String {
    judged
        .map(shown)
        .unwrap_or_else(|denial| format!("{denial:?}").split('(').next().unwrap().to_owned())
}

/// Each case is a target, the address that it leads to, and `ok` or the denial.
#[track_caller]
fn check(policy: &NetworkPolicy, cases: &[(&str, &str, &str)]) {
    for (name, address, expected) in cases {
        let target = target(name);
        let judged =
            policy.listed(&target).and_then(|listed| listed.permit(address.parse().unwrap()));
        assert_eq!(verdict(judged, |_| "ok".into()), *expected, "{policy}: {name} at {address}");
    }
}

#[test]
fn a_list_covers_its_hosts_and_ports_and_nothing_else() {
    let policy = policy("api.test, *.example.com:8443, db.test:*");
    for name in ["api.test:443", "API.test.:80", "a.b.example.com:8443", "db.test:9"] {
        check(&policy, &[(name, PUBLIC, "ok")]);
    }
    for name in [
        "api.test:22",
        "sub.api.test:443",
        "example.com:8443",
        "notexample.com:8443",
        "a.example.com.other.test:8443",
        "a.example.com:443",
        "93.184.215.14:443",
    ] {
        check(&policy, &[(name, PUBLIC, "NotListed")]);
    }
    check(&NetworkPolicy::default(), &[("api.test:443", PUBLIC, "NotListed")]);
}

#[test]
fn public_is_judged_on_the_address_in_every_form() {
    let classes = [
        ("ok", "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"),
        (
            "Private",
            "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 240.0.0.1",
        ),
        (
            "Private",
            "fc00::1 fd12::1 fec0::1 2001:db8::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:c0a8:101::",
        ),
        ("Local", "127.0.0.1 127.9.9.9 0.0.0.0 224.0.0.1 255.255.255.255 :: ::1 fe80::1 ff02::1"),
        (
            "Local",
            "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd20:ce::254",
        ),
        ("Local", "::ffff:127.0.0.1 ::ffff:169.254.169.254 ::127.0.0.1 ::ffff:0:7f00:1"),
        ("Local", "64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1"),
    ];
    for (expected, addresses) in classes {
        for address in addresses.split(' ') {
            let by_number = format!("[{address}]:81");
            check(
                &policy("public"),
                &[("any.test:81", address, expected), (&by_number, address, expected)],
            );
        }
    }
}

#[test]
fn only_an_exact_name_reaches_a_private_address_and_only_the_address_a_local_one() {
    check(
        &policy("db.test:5432,app.test:8080,*.wild.test,localhost:8080,10.1.1.1:443"),
        &[
            ("db.test:5432", "10.0.0.5", "ok"),
            ("db.test:5432", "127.0.0.1", "Local"),
            ("db.test:5432", "169.254.169.254", "Local"),
            ("app.test:8080", "127.0.0.1", "ok"),
            ("app.test:8080", "127.0.0.2", "Local"),
            ("a.wild.test:443", "10.0.0.5", "Private"),
            ("a.wild.test:443", "10.1.1.1", "ok"),
            ("a.wild.test:80", "10.1.1.1", "Private"),
            ("[::1]:8080", "::1", "ok"),
            ("localhost:8081", "127.0.0.1", "NotListed"),
        ],
    );
}

#[test]
fn downloads_reach_mirrors_by_name_and_builds_only_the_public() {
    let mut downloads = NetworkPolicy::downloads(None);
    downloads.allow("localhost", 3141).unwrap();
    check(
        &downloads,
        &[
            ("mirror.test:443", "10.0.0.5", "ok"),
            ("mirror.test:80", PUBLIC, "NotListed"),
            ("10.0.0.5:443", "10.0.0.5", "NotListed"),
            ("mirror.test:443", "169.254.169.254", "Local"),
            ("localhost:443", "127.0.0.1", "Local"),
            ("localhost:3141", "127.0.0.1", "ok"),
        ],
    );
    let list = || Some(policy("*.corp.test,git.test,localhost:443,10.0.0.5"));
    check(
        &NetworkPolicy::downloads(list()),
        &[
            ("a.corp.test:443", "10.0.0.6", "ok"),
            ("other.test:443", PUBLIC, "NotListed"),
            ("localhost:443", "127.0.0.1", "Local"),
            ("10.0.0.5:443", "10.0.0.5", "NotListed"),
        ],
    );
    check(
        &NetworkPolicy::builds(list()),
        &[
            ("git.test:443", PUBLIC, "ok"),
            ("git.test:443", "10.0.0.5", "Private"),
            ("localhost:443", "127.0.0.1", "Local"),
            ("other.test:443", PUBLIC, "NotListed"),
        ],
    );
    assert_eq!(NetworkPolicy::builds(None), policy("public"));
}

#[test]
fn a_proxy_gets_listed_names_and_otherwise_the_address_that_was_judged() {
    for (name, resolved, expected) in [
        ("api.test:443", &[][..], "api.test:443"),
        ("api.test:443", &["10.0.0.5"], "api.test:443"),
        ("api.test:443", &[PUBLIC, "169.254.169.254"], "Local"),
        ("other.test:443", &["2606:4700::1", PUBLIC], "93.184.215.14:443"),
        ("other.test:443", &["10.0.0.5"], "Private"),
        ("other.test:443", &[], "Unjudged"),
    ] {
        let resolved: Vec<_> = resolved.iter().map(|address| address.parse().unwrap()).collect();
        let judged =
            policy("public,api.test").listed(&target(name)).unwrap().permit_for_proxy(&resolved);
        assert_eq!(verdict(judged, |permit| permit.target().to_string()), expected);
    }
}

#[test]
fn a_policy_is_shown_in_one_spelling_and_a_bad_one_is_told_its_fix() {
    for (text, shown) in [
        ("none", "none"),
        ("public, API.test.:8443,api.test:8443", "public,api.test:8443"),
        (
            "*,*.a.test:*,2606:4700::1,[::ffff:10.0.0.1]:22",
            "*,*.a.test:*,[2606:4700::1],10.0.0.1:22",
        ),
    ] {
        assert_eq!(policy(text).to_string(), shown);
        assert_eq!(policy(shown), policy(text));
    }
    for (text, fix) in [
        ("", "write a name"),
        ("a.test,", "write a name"),
        ("a*.test", "write a name"),
        ("2130706433", "write a name"),
        ("0x7f.1", "write a name"),
        ("https://a.test", "without a scheme"),
        ("a.test:0", "from 1 to 65535"),
        ("none,a.test", "stands alone"),
        ("localhost", "localhost:5432"),
        ("127.0.0.1:*", "localhost:5432"),
        ("0.0.0.0:80", "localhost:PORT"),
        ("bücher.test", "xn--"),
    ] {
        let error = text.parse::<NetworkPolicy>().unwrap_err().to_string();
        assert!(error.contains(fix), "{text}: {error}");
    }
}

#[test]
fn a_ceiling_has_room_for_what_it_includes() {
    for (ceiling, asked, beyond) in [
        ("none", "none", ""),
        ("none", "a.test,public", "a.test public"),
        ("public", "public,*,*.a.test:*,a.test:22,8.8.8.8:53", ""),
        (
            "public",
            "localhost:80,10.0.0.5,169.254.169.254",
            "localhost:80 10.0.0.5 169.254.169.254",
        ),
        ("*", "*,*.a.test,a.test:443,a.test:22,8.8.8.8,public", "a.test:22 8.8.8.8 public"),
        ("*:*", "a.test:*,localhost:80,public", "localhost:80 public"),
        ("*.a.test", "*.a.test,*.b.a.test,b.a.test,a.test,*.ba.test,*", "a.test *.ba.test *"),
        ("a.test:443", "a.test:443,a.test,a.test:*,*.a.test:443", "a.test a.test:* *.a.test:443"),
        ("localhost:5432", "127.0.0.1:5432,localhost:5433", "localhost:5433"),
    ] {
        let (ceiling, asked) = (policy(ceiling), policy(asked));
        assert_eq!(asked.beyond(&ceiling).join(" "), beyond, "{asked} under {ceiling}");
        assert!(asked.under(&ceiling).beyond(&ceiling).is_empty());
    }
}

#[test]
fn under_a_ceiling_a_name_reaches_no_further_than_the_ceiling_does() {
    let asked = || policy("db.test,other.test,localhost:8080");
    check(
        &asked().under(&policy("public")),
        &[
            ("db.test:443", PUBLIC, "ok"),
            ("db.test:443", "10.0.0.5", "Private"),
            ("unasked.test:443", PUBLIC, "NotListed"),
            ("localhost:8080", "127.0.0.1", "NotListed"),
        ],
    );
    check(
        &asked().under(&policy("public,db.test,localhost:8080")),
        &[
            ("db.test:443", "10.0.0.5", "ok"),
            ("other.test:443", "10.0.0.5", "Private"),
            ("localhost:8080", "127.0.0.1", "ok"),
        ],
    );
}

#[test]
fn a_policy_is_read_as_text_or_as_a_list_and_written_as_text() {
    let read = |json: &str| serde_json::from_str::<NetworkPolicy>(json);
    for (json, shown) in [
        (r#""none""#, "none"),
        ("[]", "none"),
        (r#"["none"]"#, "none"),
        (r#""public""#, "public"),
        (r#""a.test, b.test:22""#, "a.test,b.test:22"),
        (r#"["A.test", " localhost:5432"]"#, "a.test,localhost:5432"),
    ] {
        let written = serde_json::to_string(&read(json).unwrap()).unwrap();
        assert_eq!(written, format!("{shown:?}"));
        assert_eq!(read(&written).unwrap(), read(json).unwrap());
    }
    for (json, fix) in [
        ("true", "a list of hosts"),
        ("[443]", "a list of hosts"),
        (r#""""#, "write a name"),
        (r#"["https://a.test"]"#, "without a scheme"),
    ] {
        let error = read(json).unwrap_err().to_string();
        assert!(error.contains(fix), "{json}: {error}");
    }
}

#[test]
fn a_refused_name_is_offered_as_a_grant_only_if_it_is_one_new_host() {
    let refused = "new.test localhost:80 a.test public none *.a.test b.test,c.test b.test:* $(x)";
    let refused: Vec<_> = refused.split(' ').map(str::to_owned).collect();
    let offered: Vec<_> = policy("a.test").lacking(&refused).collect();
    assert_eq!(offered, ["new.test", "localhost:80"]);
}
