//! Corpora, and the names and descriptions of programs. Imports write them many at a time.

use phasemill_schema::id::ProgramId;
use phasemill_schema::origin::Mark;
use phasemill_schema::program::{Expected, Program};
use sqlx::types::Uuid;

use super::{ImportNumber, Store, marks, programs};

/// The most names that one statement changes.
const BATCH: usize = 1000;

/// A stored program under one of its names.
#[derive(Clone, sqlx::FromRow)]
pub struct Member {
    pub name: String,
    #[sqlx(try_from = "StoredId")]
    pub id: ProgramId,
    #[sqlx(try_from = "i64")]
    pub ir_count: u64,
    pub not_runnable: Option<String>,
    pub toolchain: String,
    pub license: Option<String>,
    pub language: Option<String>,
    pub target: Option<String>,
    pub tags: Vec<String>,
}

#[derive(sqlx::Type)]
#[sqlx(transparent)]
struct StoredId(Uuid);

impl From<StoredId> for ProgramId {
    fn from(id: StoredId) -> Self {
        Self(id.0.as_u128())
    }
}

/// What an import has to store of one program.
pub struct Entry {
    pub member: Member,
    pub source: Option<String>,
    pub corpus: Option<String>,
    /// It has one if it is part of a `corpus add`.
    pub stamp: Option<u128>,
    /// There is none if it was taken from another corpus.
    pub content: Option<(Program, Expected, Vec<Mark>)>,
}

/// What an import has added to a corpus.
#[derive(sqlx::FromRow)]
pub struct Settled {
    pub added: i64,
    pub runnable: i64,
    /// The names that were left out, because the corpus has their programs under others.
    pub copies: Vec<String>,
}

impl Store {
    /// `tags` go to all that join a corpus.
    pub async fn add_entries(
        &self,
        entries: &[&Entry],
        import: ImportNumber,
        tags: &[String],
    ) -> anyhow::Result<()> {
        let mut transaction = self.pool.begin().await?;
        let fresh =
            || entries.iter().filter_map(|entry| Some((&*entry.member.name, entry.content.as_ref()?)));
        let contents: Vec<_> = fresh().map(|(_, (program, expected, _))| (program, expected)).collect();
        programs::add_contents(&mut *transaction, &self.toolchain.to_string(), &contents).await?;
        let marked: Vec<_> = fresh().map(|(name, (program, _, marks))| (name, program, &marks[..])).collect();
        marks::mark(&mut *transaction, &marked, import).await?;
        let texts =
            |field: fn(&Entry) -> Option<&str>| Vec::from_iter(entries.iter().map(|entry| field(entry)));
        sqlx::query(sql!("name_programs"))
            .bind(texts(|entry| Some(&entry.member.name)))
            .bind(Vec::from_iter(entries.iter().map(|entry| Uuid::from_u128(entry.member.id.0))))
            .bind(texts(|entry| entry.member.license.as_deref()))
            .bind(texts(|entry| entry.member.language.as_deref()))
            .bind(texts(|entry| entry.source.as_deref()))
            .bind(texts(|entry| entry.member.target.as_deref()))
            .bind(texts(|entry| entry.corpus.as_deref()))
            .bind(Vec::from_iter(entries.iter().map(|entry| entry.stamp.map(Uuid::from_u128))))
            .bind(tags)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Whether an import into `corpus` that has not ended has added a source with that stamp, or with any.
    pub async fn is_added(&self, corpus: &str, stamp: Option<u128>) -> anyhow::Result<bool> {
        let query = sqlx::query_scalar(match stamp {
            Some(_) => "SELECT EXISTS (SELECT FROM store.adding WHERE stamp = $2 AND corpus || '' = $1)",
            None => "SELECT EXISTS (SELECT FROM store.adding WHERE corpus = $1 AND $2::uuid IS NULL)",
        });
        Ok(query.bind(corpus).bind(stamp.map(Uuid::from_u128)).fetch_one(&self.pool).await?)
    }

    /// Ends an import.
    pub async fn settle(&self, corpus: &str, drops_copies: bool) -> anyhow::Result<Settled> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query_as(sql!("settle_corpus")).bind(corpus).bind(drops_copies);
        let settled: Settled = query.fetch_one(&mut *transaction).await?;
        for names in settled.copies.chunks(BATCH) {
            sqlx::query(sql!("leave_corpus")).bind(corpus).bind(names).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(settled)
    }

    pub async fn leave(&self, corpus: &str, names: &[String]) -> anyhow::Result<()> {
        for names in names.chunks(BATCH) {
            sqlx::query(sql!("leave_corpus")).bind(corpus).bind(names).execute(&self.pool).await?;
        }
        Ok(())
    }

    pub async fn retag(
        &self,
        corpus: &str,
        names: &[String],
        add: &[String],
        remove: &[String],
    ) -> anyhow::Result<()> {
        let query = sqlx::query(
            "UPDATE store.corpus_member SET tags = ARRAY(SELECT unnest(tags || $3) EXCEPT SELECT unnest($4::text[]) ORDER BY 1)
             WHERE corpus = $1 AND name = ANY ($2)",
        );
        query.bind(corpus).bind(names).bind(add).bind(remove).execute(&self.pool).await?;
        Ok(())
    }

    /// The programs of a corpus, or only the one called `name`.
    pub async fn corpus(&self, corpus: &str, name: Option<&str>) -> anyhow::Result<Vec<Member>> {
        Ok(sqlx::query_as(sql!("corpus")).bind(corpus).bind(name).fetch_all(&self.pool).await?)
    }
}
