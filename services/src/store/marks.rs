//! Records where programs came from. A mark is kept for good, with the import that first saw it.

use futures::{StreamExt, TryStreamExt};
use phasemill_schema::id::ProgramId;
use phasemill_schema::origin::{Mark, MarkKind};
use phasemill_schema::program::{Expected, Program};
use sqlx::types::Uuid;
use sqlx::{PgExecutor, Row};

use super::Store;

/// One command that imports programs. Later ones have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(transparent)]
pub struct ImportNumber(i64);

/// What is known of a program beside its content.
pub struct Provenance {
    pub marks: Vec<Mark>,
    pub expected: Expected,
    pub import: ImportNumber,
}

/// Each program comes with its name and its marks, and gets one for its start state too.
pub(super) async fn mark(
    database: impl PgExecutor<'_>,
    programs: &[(&str, &Program, &[Mark])],
    import: ImportNumber,
) -> anyhow::Result<()> {
    let marks = programs.iter().flat_map(|(_, program, marks)| {
        let state = Mark { kind: MarkKind::State, digest: program.module.state.0 };
        marks.iter().copied().chain([state]).map(|mark| (program.id, mark))
    });
    let marks: Vec<_> = marks.collect();
    sqlx::query(sql!("mark_programs"))
        .bind(Vec::from_iter(marks.iter().map(|(id, _)| Uuid::from_u128(id.0))))
        .bind(Vec::from_iter(marks.iter().map(|(_, mark)| Uuid::from_u128(mark.digest))))
        .bind(Vec::from_iter(marks.iter().map(|(_, mark)| <&str>::from(mark.kind))))
        .bind(Vec::from_iter(programs.iter().map(|(_, program, _)| Uuid::from_u128(program.id.0))))
        .bind(Vec::from_iter(programs.iter().map(|(name, ..)| *name)))
        .bind(import)
        .execute(database)
        .await?;
    Ok(())
}

pub(super) async fn kindred(
    database: impl PgExecutor<'_>,
    programs: &[ProgramId],
) -> anyhow::Result<Vec<(ProgramId, Mark, ImportNumber)>> {
    let ids: Vec<_> = programs.iter().map(|id| Uuid::from_u128(id.0)).collect();
    let marks = sqlx::query(sql!("kindred_marks")).bind(ids).fetch(database).map(|row| {
        let row = row?;
        let id = |column| row.try_get::<Uuid, _>(column).map(|id| id.as_u128());
        let mark = Mark { kind: row.try_get::<&str, _>("kind")?.parse()?, digest: id("digest")? };
        Ok((ProgramId(id("content")?), mark, row.try_get("import")?))
    });
    marks.try_collect().await
}

impl Store {
    /// The marks of `programs` and of all their relatives.
    pub async fn marks(
        &self,
        programs: &[ProgramId],
    ) -> anyhow::Result<Vec<(ProgramId, Mark, ImportNumber)>> {
        kindred(&self.pool, programs).await
    }

    pub async fn next_import(&self) -> anyhow::Result<ImportNumber> {
        let query = sqlx::query_scalar("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint");
        Ok(query.fetch_one(&self.pool).await?)
    }
}
