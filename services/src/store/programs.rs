//! Programs and corpora.

use anyhow::ensure;
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::program::{Expected, Inputs, Program, Reference, Standing, StartModule};
use sqlx::PgExecutor;
use sqlx::types::{Json, Uuid};

use super::Store;

/// A stored program under one of its names.
#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub id: ProgramId,
    pub ir_count: u64,
    pub not_runnable: Option<String>,
}

#[derive(sqlx::FromRow)]
struct MemberRow {
    name: String,
    id: Uuid,
    ir_count: i64,
    not_runnable: Option<String>,
    toolchain: String,
}

#[derive(sqlx::FromRow)]
struct ContentRow {
    start_state: Uuid,
    ir_count: i64,
    bitcode: Vec<u8>,
    args: Vec<String>,
    stdin: Vec<u8>,
    file_paths: Vec<String>,
    file_contents: Vec<Vec<u8>>,
    libraries: Vec<String>,
    reference: Option<Json<Reference>>,
    not_runnable: Option<String>,
    expected_output: Option<Vec<u8>>,
    expected_exit_code: Option<i16>,
}

pub(super) async fn add_content(
    database: impl PgExecutor<'_>,
    toolchain: &str,
    Program { id, module, inputs, standing }: &Program,
) -> anyhow::Result<()> {
    sqlx::query(sql!("add_content"))
        .bind(Uuid::from_u128(id.0))
        .bind(toolchain)
        .bind(Uuid::from_u128(module.state.0))
        .bind(module.ir_count as i64)
        .bind(&module.bitcode[..])
        .bind(&inputs.args)
        .bind(&inputs.stdin[..])
        .bind(inputs.files.keys().cloned().collect::<Vec<_>>())
        .bind(inputs.files.values().map(|content| &content[..]).collect::<Vec<_>>())
        .bind(&inputs.libraries)
        .bind(standing.reference().map(Json))
        .bind(standing.obstacle())
        .execute(database)
        .await?;
    Ok(())
}

/// A program, with what its author expects of it if that was recorded.
pub(super) async fn content(
    database: impl PgExecutor<'_>,
    id: ProgramId,
) -> anyhow::Result<(Program, Option<Expected>)> {
    let query = sqlx::query_as("SELECT * FROM store.content WHERE id = $1").bind(Uuid::from_u128(id.0));
    let row: ContentRow = query.fetch_one(database).await?;
    let files = row.file_paths.into_iter().zip(row.file_contents.into_iter().map(Into::into)).collect();
    let program = Program {
        id,
        module: StartModule {
            bitcode: row.bitcode.into(),
            state: StateId(row.start_state.as_u128()),
            ir_count: row.ir_count as u64,
        },
        inputs: Inputs { args: row.args, stdin: row.stdin.into(), files, libraries: row.libraries },
        standing: match (row.reference, row.not_runnable) {
            (Some(Json(reference)), _) => Standing::Runnable(reference),
            (None, reason) => reason.map_or(Standing::Untried, Standing::NotRunnable),
        },
    };
    let stdout = row.expected_output.map(Into::into);
    Ok((program, row.expected_exit_code.map(|code| Expected { stdout, exit_code: code as u8 })))
}

impl Store {
    /// Nothing if the program is not stored, and else whether it is known to run.
    pub async fn is_runnable(&self, id: ProgramId) -> anyhow::Result<Option<bool>> {
        let query = sqlx::query_scalar("SELECT reference IS NOT NULL FROM store.content WHERE id = $1");
        Ok(query.bind(Uuid::from_u128(id.0)).fetch_optional(&self.pool).await?)
    }

    pub async fn add_program(&self, program: &Program) -> anyhow::Result<()> {
        add_content(&self.pool, &self.toolchain.to_string(), program).await
    }

    /// Gives a stored program a name. In `corpus`, it replaces whichever program had that name.
    pub async fn name_program(
        &self,
        name: &str,
        id: ProgramId,
        license: Option<&str>,
        corpus: Option<&str>,
    ) -> anyhow::Result<()> {
        let query = sqlx::query(sql!("name_program"))
            .bind(name)
            .bind(Uuid::from_u128(id.0))
            .bind(license)
            .bind(corpus);
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn program(&self, id: ProgramId) -> anyhow::Result<Program> {
        Ok(content(&self.pool, id).await?.0)
    }

    pub async fn has_corpus(&self, corpus: &str) -> anyhow::Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM store.corpus_member WHERE corpus = $1)");
        Ok(query.bind(corpus).fetch_one(&self.pool).await?)
    }

    /// The programs of a corpus, or only the one called `name`.
    pub async fn corpus(&self, corpus: &str, name: Option<&str>) -> anyhow::Result<Vec<Member>> {
        let rows: Vec<MemberRow> =
            sqlx::query_as(sql!("corpus")).bind(corpus).bind(name).fetch_all(&self.pool).await?;
        let members = rows.into_iter().map(|MemberRow { name, id, ir_count, not_runnable, toolchain }| {
            let ours = self.toolchain.to_string();
            ensure!(
                toolchain == ours,
                "{corpus}/{name} was imported with {toolchain}; add it again to use it with {ours}"
            );
            Ok(Member { name, id: ProgramId(id.as_u128()), ir_count: ir_count as u64, not_runnable })
        });
        members.collect()
    }
}
