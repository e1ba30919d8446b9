//! Users' own SQL, with every value as the text that Postgres prints.

use futures::TryStreamExt;
use sqlx::postgres::PgColumn;
use sqlx::{AssertSqlSafe, Column as _, Either, Executor, Row, SqlSafeStr, Statement, TypeInfo};

use super::Store;

pub struct Column {
    pub name: String,
    pub is_text: bool,
}

/// A part of a query's answer. Each result starts with its header.
pub enum Piece<'a> {
    Header(Vec<Column>),
    Row(Vec<Option<&'a str>>),
}

fn header(columns: &[PgColumn]) -> Piece<'static> {
    let is_text =
        |column: &PgColumn| matches!(column.type_info().name(), "TEXT" | "VARCHAR" | "CHAR" | "NAME");
    Piece::Header(
        columns
            .iter()
            .map(|column| Column { name: column.name().to_owned(), is_text: is_text(column) })
            .collect(),
    )
}

/// Postgres's own words, without the driver's.
fn plain(error: sqlx::Error) -> anyhow::Error {
    error
        .as_database_error()
        .map(|error| anyhow::anyhow!("{}", error.message()))
        .unwrap_or_else(|| error.into())
}

impl Store {
    /// Streams the answer to `text`, which may hold several statements.
    pub async fn query(
        &self,
        text: &str,
        mut take: impl FnMut(Piece) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut connection = self.pool.acquire().await?;
        let (mut any, mut begun) = (false, false);
        let mut answer = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(text)));
        while let Some(piece) = answer.try_next().await.map_err(plain)? {
            let Either::Right(row) = piece else {
                begun = false;
                continue;
            };
            if !std::mem::replace(&mut begun, true) {
                take(header(row.columns()))?;
            }
            any = true;
            take(Piece::Row(
                (0..row.len()).map(|index| row.try_get_unchecked(index)).collect::<Result<_, _>>()?,
            ))?;
        }
        drop(answer);
        // An answer without rows comes without its columns, so they have to be asked for.
        if !any
            && let Ok(statement) = connection.prepare(AssertSqlSafe(text).into_sql_str()).await
            && !statement.columns().is_empty()
        {
            take(header(statement.columns()))?;
        }
        Ok(())
    }
}
