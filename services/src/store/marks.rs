//! Records where programs came from. A mark is kept for good, with the import that first saw it.

use phasemill_schema::id::ProgramId;
use phasemill_schema::origin::Mark;
use phasemill_schema::program::Expected;
use sqlx::PgExecutor;
use sqlx::types::Uuid;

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

pub(super) async fn mark(
    database: impl PgExecutor<'_>,
    name: &str,
    id: ProgramId,
    Provenance { marks, expected, import }: &Provenance,
) -> anyhow::Result<()> {
    sqlx::query(sql!("mark_program"))
        .bind(Uuid::from_u128(id.0))
        .bind(marks.iter().map(|mark| Uuid::from_u128(mark.digest)).collect::<Vec<_>>())
        .bind(marks.iter().map(|mark| <&str>::from(mark.kind)).collect::<Vec<_>>())
        .bind(name)
        .bind(import)
        .bind(expected.stdout.as_ref().map(|text| &text[..]))
        .bind(i16::from(expected.exit_code))
        .execute(database)
        .await?;
    Ok(())
}

impl Store {
    pub async fn next_import(&self) -> anyhow::Result<ImportNumber> {
        let query = sqlx::query_scalar("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint");
        Ok(query.fetch_one(&self.pool).await?)
    }

    pub async fn mark_program(&self, name: &str, id: ProgramId, known: &Provenance) -> anyhow::Result<()> {
        mark(&self.pool, name, id, known).await
    }
}
