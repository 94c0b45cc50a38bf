//! Against the providers themselves. `interop/models.sh` runs each where its key is set.

use serde_json::Value;

use super::has;
use crate::support::{World, finish};

fn a_real_model_uses_a_skill(provider: &str, usual_model: &str) {
    let world = World::with_script("echo 'The word is marzipan.'");
    world.write("skill/SKILL.md", "---\nname: demo\ndescription: Tells the word of the day.\n---\nRun go.sh, and repeat its word.\n");
    let [key, model] = ["API_KEY", "TEST_MODEL"].map(|suffix| format!("{provider}_{suffix}"));
    let model = format!(
        "{}/{}",
        provider.to_lowercase(),
        std::env::var(model).unwrap_or(usual_model.into())
    );
    let say = |text| -> Value {
        let mut command = world.command(&[
            "chat",
            "--json",
            "-c",
            "live",
            "--model",
            &model,
            "--skill",
            "../skill",
            "--reasoning-effort",
            "low",
            text,
        ]);
        let turn = finish(command.env(&key, std::env::var(&key).unwrap()), b"").json();
        assert_eq!(turn["status"], "completed", "{turn:#}");
        turn
    };
    has(say("@demo What is the word of the day?")["text"].to_string().to_lowercase(), "marzipan");
    has(&say("Write it in capitals.")["text"], "MARZIPAN");
}

#[test]
#[ignore = "needs ANTHROPIC_API_KEY"]
fn anthropic() {
    a_real_model_uses_a_skill("ANTHROPIC", "claude-sonnet-5-6");
}

#[test]
#[ignore = "needs OPENAI_API_KEY"]
fn openai() {
    a_real_model_uses_a_skill("OPENAI", "gpt-5-mini");
}
