//! A world's own database and prefix, on the real servers that interop/replicas.sh starts.

use std::process::Command;

use skillpen_sandbox::suite::unique_word;

/// Lets the tests' statements for SQLite work on PostgreSQL too.
const JSON_SET: &str = "CREATE OR REPLACE FUNCTION json_set(doc TEXT, path TEXT, value TEXT) RETURNS TEXT \
    RETURN jsonb_set(doc::jsonb, string_to_array(substr(path, 3), '.'), to_jsonb(value))::text";

#[derive(Clone)]
pub struct Backing {
    pub database_url: String,
    pub blob_url: String,
    /// Without one, each data folder has its own.
    pub key: Option<String>,
}

impl Backing {
    pub fn new() -> Self {
        let given = |name| std::env::var(name).expect("interop/replicas.sh sets it");
        let (server, name) =
            (given("SKILLPEN_TEST_POSTGRES"), format!("test_{}", uuid::Uuid::new_v4().simple()));
        psql(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}"));
        let blob_url = format!("{}/{}", given("SKILLPEN_TEST_BUCKET"), unique_word());
        Self { database_url: format!("{server}/{name}"), blob_url, key: None }
    }

    pub fn apply(&self, command: &mut Command) {
        command
            .env("SKILLPEN_DATABASE_URL", &self.database_url)
            .env("SKILLPEN_BLOB_URL", &self.blob_url);
        command.envs(self.key.iter().map(|key| ("SKILLPEN_KEY", key)));
    }

    /// Ends the database's connections, and takes or refuses new ones.
    pub fn admit(&self, admits: bool) {
        let (server, name) = self.database_url.rsplit_once('/').unwrap();
        let server = format!("{server}/postgres");
        psql(&server, &format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {admits}"));
        let ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname =";
        psql(&server, &format!("{ending} '{name}'"));
    }

    pub fn sql(&self, statements: &str) -> String {
        psql(&self.database_url, &format!("{JSON_SET}; {statements}"))
    }
}

fn psql(url: &str, statements: &str) -> String {
    let output = Command::new("psql").args(["-qAtX", url, "-c", statements]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
