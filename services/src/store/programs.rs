//! The contents of programs: all that a worker needs of them.

use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::program::{Expected, Inputs, Program, Reference, Standing, StartModule};
use sqlx::PgExecutor;
use sqlx::types::{Json, Uuid};

use super::Store;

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

pub(super) async fn add_contents<'a>(
    database: impl PgExecutor<'_>,
    toolchain: &str,
    contents: &[(&'a Program, &'a Expected)],
) -> anyhow::Result<()> {
    let (programs, expected) = (|| contents.iter().map(|pair| pair.0), || contents.iter().map(|pair| pair.1));
    let inputs = || programs().map(|program| &program.inputs);
    let bounds = |length: fn(&Inputs) -> usize| {
        let ends = inputs().scan(0, |end, inputs| {
            *end += length(inputs) as i32;
            Some(*end)
        });
        Vec::from_iter([0].into_iter().chain(ends))
    };
    sqlx::query(sql!("add_contents"))
        .bind(toolchain)
        .bind(Vec::from_iter(programs().map(|program| Uuid::from_u128(program.id.0))))
        .bind(Vec::from_iter(programs().map(|program| Uuid::from_u128(program.module.state.0))))
        .bind(Vec::from_iter(programs().map(|program| program.module.ir_count as i64)))
        .bind(Vec::from_iter(programs().map(|program| &program.module.bitcode[..])))
        .bind(Vec::from_iter(inputs().map(|inputs| &inputs.stdin[..])))
        .bind(Vec::from_iter(programs().map(|program| program.standing.reference().map(Json))))
        .bind(Vec::from_iter(programs().map(|program| program.standing.obstacle().map(String::as_str))))
        .bind(Vec::from_iter(expected().map(|expected| expected.stdout.as_ref().map(|text| &text[..]))))
        .bind(Vec::from_iter(expected().map(|expected| i16::from(expected.exit_code))))
        .bind(Vec::from_iter(inputs().flat_map(|inputs| &inputs.args).map(String::as_str)))
        .bind(Vec::from_iter(inputs().flat_map(|inputs| inputs.files.keys()).map(String::as_str)))
        .bind(Vec::from_iter(inputs().flat_map(|inputs| inputs.files.values()).map(|content| &content[..])))
        .bind(Vec::from_iter(inputs().flat_map(|inputs| &inputs.libraries).map(String::as_str)))
        .bind(bounds(|inputs| inputs.args.len()))
        .bind(bounds(|inputs| inputs.files.len()))
        .bind(bounds(|inputs| inputs.libraries.len()))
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

    pub async fn program(&self, id: ProgramId) -> anyhow::Result<Program> {
        Ok(content(&self.pool, id).await?.0)
    }
}
