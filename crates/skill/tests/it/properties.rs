use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skillpen_skill::{PackagePath, lint};

use crate::try_package;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn no_path_leads_out_of_its_package(raw in r"([a.]{0,2}[/\\\x00]?){0,8}") {
        for path in [PackagePath::parse(&raw), PackagePath::normalize(&raw)].into_iter().flatten() {
            let steps = std::path::Path::new(path.as_str()).components();
            prop_assert!(steps.into_iter().all(|step| matches!(step, std::path::Component::Normal(_))));
            prop_assert_eq!(PackagePath::normalize(path.as_str()), Some(path));
        }
    }

    #[test]
    fn a_quoted_description_comes_back_exactly(description in r"[!-~é한][ -~é한]{0,40}[!-~]") {
        let text = format!("---\nname: demo\ndescription: {}\n---\n", serde_json::json!(description));
        let package = try_package(&[("SKILL.md", text.as_bytes())]).unwrap();
        prop_assert_eq!(lint(&package, true).iter().filter(|finding| finding.rule.starts_with("header")).count(), 0);
        prop_assert_eq!(package.header.description, description);
    }

    #[test]
    fn an_unquoted_sentence_comes_back_exactly(description in r#"[A-Z][a-z]{4,6}( [a-z:,'"\[\]{}*&!|>%@`-]{1,5}){0,6}"#) {
        let text = format!("---\nname: demo\ndescription: {description}\nlicense: MIT\n---\n");
        let header = try_package(&[("SKILL.md", text.as_bytes())]).unwrap().header;
        prop_assert_eq!((header.description, header.fields["license"].as_str()), (description, Some("MIT")));
    }

    #[test]
    fn any_header_loads_with_a_safe_id_or_is_refused_with_a_fix(
        header in r#"((name|description|metadata|é|)[:：]?[ \t\u{a0}]?[-—|>"'\[{&*!#:a한 ]{0,6}(\n|\r\n|\r)[ \t]?){0,6}"#,
    ) {
        match try_package(&[("SKILL.md", format!("---\n{header}\n---\n").as_bytes())]) {
            Ok(package) => {
                prop_assert!(!package.header.description.is_empty() && PackagePath::parse(&package.id).is_some());
                prop_assert!(package.id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'));
                prop_assert!(lint(&package, true).iter().all(|finding| finding.line.is_some()));
            }
            Err(refusal) => prop_assert!(!refusal.fix.is_empty()),
        }
    }
}
