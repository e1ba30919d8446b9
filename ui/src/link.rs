//! The pages' addresses. Names go in the query, where a slash or `..` means nothing.

use maud::Render;

#[derive(Clone)]
pub struct Link(String);

impl Link {
    pub fn to(path: &str) -> Self {
        Self(path.to_owned())
    }

    pub fn run(run: &str) -> Self {
        Self::to("/run").with("run", run)
    }

    /// A page about one program of a run.
    pub fn program(path: &str, run: &str, program: &str) -> Self {
        Self::to(path).with("run", run).with("program", program)
    }

    pub fn with(&self, key: &str, value: impl ToString) -> Self {
        let pair =
            form_urlencoded::Serializer::new(String::new()).append_pair(key, &value.to_string()).finish();
        Self(format!("{}{}{pair}", self.0, if self.0.contains('?') { '&' } else { '?' }))
    }

    pub fn with_any(&self, key: &str, value: Option<impl ToString>) -> Self {
        value.map_or_else(|| self.clone(), |value| self.with(key, value))
    }
}

impl Render for Link {
    fn render_to(&self, buffer: &mut String) {
        self.0.render_to(buffer);
    }
}
