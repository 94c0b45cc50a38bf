use serde_json::json;
use skillpen_skill::{Severity, lint};

use crate::{package, rules, try_package};

#[test]
fn a_description_is_read_as_its_author_meant_it() {
    let check = |header: &str, description: &str, rule: Option<&str>| {
        for ending in ["\n", "\r\n", "\r"] {
            let text = format!("---\nname: demo\n{header}\n---\nBody\n").replace('\n', ending);
            let package = package(&[("SKILL.md", &text)]);
            assert_eq!(
                (package.header.description.as_str(), rules(&package).first().copied()),
                (description, rule),
                "{text:?}"
            );
        }
    };
    let yaml = Some("header-yaml");
    check("description: Plain", "Plain", None);
    check("description: \"Quoted: yes\" # a comment", "Quoted: yes", None);
    check("description: Plain # a comment", "Plain", None);
    check("description: |\n  One\n  ---\n  Two", "One\n---\nTwo", None);
    check("description:\n  On the\n  next lines", "On the next lines", None);
    check("description: no", "no", None);
    check("description: 2048", "2048", None);
    check("description: Use when: asked\n  or when: told", "Use when: asked or when: told", yaml);
    check("description: Wraps\nonto the margin", "Wraps onto the margin", yaml);
    check("description: \"Say \"hi\" twice\"", "Say \"hi\" twice", yaml);
    check("description: 'It's fine'", "It's fine", yaml);
    check("description: \"Reads C:\\Users\"", "Reads C:\\Users", yaml);
    check("description: \"Go\" means start", "\"Go\" means start", yaml);
    check("description: [TODO: fill in]", "[TODO: fill in]", yaml);
    check("description: [beta] Sorts", "[beta] Sorts", yaml);
    check("description: **Bold** start", "**Bold** start", yaml);
    check("description: `code` start", "`code` start", yaml);
    check("description: @mentions people", "@mentions people", yaml);
    check("description: Fixes ticket #12 fast", "Fixes ticket #12 fast", yaml);
    check("description:No space", "No space", yaml);
    check("description:\u{a0}No-break space", "No-break space", yaml);
    check("description：全角", "全角", yaml);
    check(" description: Stray indent", "Stray indent", yaml);
    check("description: >\n\tTab indent", "Tab indent", yaml);
    check("Description: Capital", "Capital", Some("key-spelling"));
    check("description: First\ndescription: Last", "Last", yaml);
}

#[test]
fn the_header_is_found_among_what_surrounds_it() {
    let keys = "name: demo\ndescription: Found";
    for text in [
        format!("\n\n---\n{keys}\n---\n"),
        format!("<!-- A licence\nnotice -->\n---\n{keys}\n---\n"),
        format!("```markdown\n---\n{keys}\n---\n```\n"),
        format!("# Title\n\n---\n{keys}\n---\n"),
        format!("-----\n{keys}\n-----\n"),
        format!("—\n{keys}\n—\n"),
        format!("---\n{keys}\n...\n"),
        format!("---\n{keys}\n\n# No closing row\n"),
        format!("{keys}\n---\nText"),
        format!("  ---\n  {}\n  ---\n", keys.replace('\n', "\n  ")),
    ] {
        let package = package(&[("SKILL.md", &text)]);
        assert_eq!(
            (package.header.description.as_str(), rules(&package)[0]),
            ("Found", "header-fence"),
            "{text:?}"
        );
    }
    assert_eq!(rules(&package(&[("SKILL.md", &format!("---  \n{keys}\n---"))])), [""; 0]);
}

#[test]
fn only_a_skill_without_header_or_description_is_refused() {
    let long = format!("---\ndescription: {}\n---\n", "x".repeat(70_000));
    for (text, cause) in [
        (&b""[..], "no header"),
        (b"# Title\n\nText\n\n---\n\nMore\n\n---\n", "no header"),
        (b"---\n---\n", "is missing"),
        (b"---\nname: demo\ndescription: \"  \"\n---\n", "is empty"),
        (b"-\0-\0-\0\n\0", "not UTF-8"),
        (b"../../real/SKILL.md", "only a path"),
        (long.as_bytes(), "64 KiB"),
    ] {
        let refusal = try_package(&[("SKILL.md", text)]).unwrap_err();
        assert!(refusal.message.contains(cause) && !refusal.fix.is_empty(), "{refusal:?}");
    }
}

#[test]
fn unknown_keys_keep_their_values_even_beside_a_fault() {
    for description in ["Plain", "Use when: asked"] {
        let text = format!(
            "---\nname: demo\ndescription: {description}\nversion: 1.10\ncount: 3\nflag: yes\ntags: [a, b]\nmetadata:\n  build: 007\n  on: true\n---\n"
        );
        let mut fields = package(&[("SKILL.md", &text)]).header.fields;
        fields.retain(|key, _| key != "description");
        let expected = json!({"name": "demo", "version": "1.10", "count": 3, "flag": "yes", "tags": ["a", "b"], "metadata": {"build": "007", "on": true}});
        assert_eq!(json!(fields), expected);
    }
    let nested = package(&[(
        "SKILL.md",
        "---\ndescription: D\nmetadata:\n\tnote: See: this\n\tother: 1\n---\n",
    )]);
    assert_eq!(nested.header.fields["metadata"], json!({"note": "See: this", "other": 1}));
}

#[test]
fn aliases_cannot_multiply_a_header() {
    let levels: String = (1..30)
        .map(|level| format!("k{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    let package =
        package(&[("SKILL.md", &format!("---\ndescription: D\nk0: &a0 x\n{levels}---\n"))]);
    assert!(json!(package.header.fields).to_string().len() < 10_000);
}

#[test]
fn aliases_cannot_multiply_a_header_that_is_read_key_by_key() {
    let value = "[&a words, &b [*a,*a,*a,*a,*a,*a], &c [*b,*b,*b,*b,*b,*b], &d [*c,*c,*c,*c,*c,*c], *d,*d,*d,*d,*d,*d]";
    let keys: String = (0..40).map(|key| format!("k{key}: {value}\n")).collect();
    let text = format!("---\ndescription: D\nfew: [&a one, *a, *a]\n{keys}---\n");
    let fields = package(&[("SKILL.md", &text)]).header.fields;
    assert!(json!(fields).to_string().len() < 2 * text.len());
    assert_eq!(fields["few"], json!(["one", "one", "one"]));
}

#[test]
fn a_file_in_another_encoding_loads_and_names_the_line() {
    let package =
        try_package(&[("SKILL.md", b"---\nname: demo\ndescription: Caf\xe9\n---\n")]).unwrap();
    let finding = &lint(&package, false)[0];
    assert_eq!((finding.rule, finding.line), ("encoding", Some(3)));
}

#[test]
fn tools_are_split_outside_their_brackets() {
    let package = package(&[(
        "SKILL.md",
        "---\ndescription: D\nallowed-tools: Read, Bash(git log:*) Grep\n---\n",
    )]);
    assert_eq!(package.header.allowed_tools, ["Read", "Bash(git log:*)", "Grep"]);
}

#[test]
fn strict_makes_errors_of_the_spec_and_leaves_advice_alone() {
    let package = package(&[(
        "SKILL.md",
        "---\nname: Demo\ndescription: D\nmetadata: {a: [1]}\n---\nRun scripts/a.py\n",
    )]);
    let shown = |strict| {
        lint(&package, strict)
            .iter()
            .map(|finding| (finding.rule, finding.severity == Severity::Error))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        shown(false),
        [("name-format", false), ("name-folder", false), ("script-missing", false)]
    );
    assert_eq!(
        shown(true),
        [
            ("name-format", true),
            ("name-folder", true),
            ("field-type", true),
            ("script-missing", false)
        ]
    );
}
