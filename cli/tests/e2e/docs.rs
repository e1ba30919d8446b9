//! The manual's commands, SQL and files work as they are written, and what it names exists.
//!
//! `fixtures/manual/prelude.sh` makes the commands' work small, and says which tools are not run. A page that
//! needs more than [`desk`] has a script of its own name there, which is run first. Python's examples are run by
//! python/tests, and those of agents.md by the tests of agents.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::harness::{Background, Home, assert_contains, binary};
use crate::servers::{ROLES, Servers};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The pages that need servers of their own.
const CLUSTER_PAGES: [&str; 2] = ["docs/cluster.md", "docs/deploy.md"];

const PROGRAM: &str =
    "#include <stdio.h>\nint main(int n, char **w) { int s = 0; while (n < 9) s += n++; return s < 0; }";

fn read(page: &str) -> String {
    fs::read_to_string(Path::new(REPOSITORY).join(page)).unwrap_or_else(|error| panic!("{page}: {error}"))
}

fn pages() -> Vec<String> {
    let entries = fs::read_dir(Path::new(REPOSITORY).join("docs")).unwrap();
    let names = entries.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]).collect()
}

/// A page's blocks of code in one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, opening) = (read(page), format!("```{language}\n"));
    text.split(&opening).skip(1).filter_map(|rest| rest.split("```").next()).map(str::to_owned).collect()
}

/// A page without its blocks of code.
fn prose(page: &str) -> String {
    read(page).split("```").step_by(2).collect()
}

/// A folder with all the files that the pages take a reader to have.
fn desk() -> Home {
    let binary = Path::new(binary()).parent().unwrap();
    let path = format!("{}:{}", binary.display(), std::env::var("PATH").unwrap());
    let home = Home::new().with("PATH", &path).with("REPOSITORY", REPOSITORY).with("PHASEMILL_WORKERS", "1");
    home.tool("cp -rT fixtures/manual .");
    for folder in ["my-programs", "examples", "functions"] {
        home.write(&format!("{folder}/sum.c"), PROGRAM);
        home.write(&format!("{folder}/product.c"), PROGRAM.replace("+=", "*= 1 +"));
    }
    home.with("PHASEMILL_UI_LISTEN", "127.0.0.1:0")
}

#[track_caller]
fn follow(home: &Home, page: &str, script: &str) -> String {
    home.write(page, format!("{}\n{script}", home.read("prelude.sh")));
    Background::start(home.command("bash", &format!("-E {page}"))).finish(0)
}

#[test]
fn each_pages_commands_work_for_a_new_user() {
    let mut followed = 0;
    for page in pages().iter().filter(|page| !CLUSTER_PAGES.contains(&page.as_str())) {
        let (script, mut earlier) = (blocks(page, "sh").concat(), String::new());
        if script.is_empty() {
            continue;
        } else if script.matches("phasemill ").count() > 2 {
            // That keeps Postgres up between the commands.
            earlier += "phasemill ui\n";
        }
        if script.contains("first") && !script.contains("--name first") {
            earlier += "phasemill run my-programs --name first\n";
        }
        let (home, own) = (desk(), page.trim_start_matches("docs/").replace(".md", ".sh"));
        if home.path(&own).exists() {
            earlier += &home.read(&own);
        }
        follow(&home, page, &(earlier + &script));
        home.assert_nothing_is_left();
        followed += 1;
    }
    assert!(followed >= 13, "only {followed} pages have commands");
}

#[test]
fn the_commands_for_a_cluster_work() {
    let servers = Servers::start("");
    let owner = format!("postgres://phasemill_owner:...@{}/phasemill", servers.address());
    let home = desk().with("ADMIN_URL", &servers.superuser).with("OWNER_URL", &owner);
    let passwords = ROLES.iter().chain(&["rabbitmq"]).map(|role| format!("{}_PASSWORD", role.to_uppercase()));
    let home = passwords.fold(home, |home, name| home.with(&name, "unused"));
    home.copy(&format!("{REPOSITORY}/deploy/database.sql"), "deploy/database.sql");
    // Each block begins in the repository's root.
    let script = blocks("docs/deploy.md", "sh").join(&format!("cd '{}'\n", home.path("").display()));
    follow(&home, "docs/deploy.md", &script);

    let script = blocks("docs/cluster.md", "sh")
        .concat()
        .replace("postgres://phasemill:PASSWORD@db.example/phasemill", &owner)
        .replace("amqp://phasemill:PASSWORD@queue.example/%2f", &servers.broker);
    assert!(!script.contains(".example"), "{script}");
    let query = shlex::try_quote(&blocks("docs/cluster.md", "sql").concat()).unwrap().into_owned();
    let after =
        format!("phasemill wait $(phasemill sql 'SELECT name FROM runs' | tail -1)\nphasemill sql {query}");
    assert_contains(&follow(&home, "docs/cluster.md", &(script + &after)), "finished: 18 steps");
}

#[test]
fn what_a_page_shows_as_printed_is_printed() {
    let home = desk();
    for (page, block) in
        pages().iter().flat_map(|page| blocks(page, "console").into_iter().map(move |it| (page, it)))
    {
        let (typed, printed): (Vec<_>, Vec<_>) = block.lines().partition(|line| line.starts_with("$ "));
        let script = String::from_iter(typed.iter().map(|line| format!("{}\n", &line[2..])));
        assert_eq!(Vec::from_iter(follow(&home, page, &script).lines()), printed, "{page}");
    }
}

#[test]
fn the_example_files_are_accepted() {
    let home = desk();
    home.write("whole/main.c", PROGRAM);
    home.write("whole/src/main.c", PROGRAM);
    for empty in
        "table.c input.txt expected.txt large.txt data/words.txt data/typical.txt data/odd.txt data/1.pcm _finfo_dataset".split(' ')
    {
        home.write(&format!("whole/{empty}"), "");
    }
    let files = Vec::from_iter(pages().iter().flat_map(|page| blocks(page, "toml")));
    assert!(files.len() >= 4);
    for file in files {
        if file.contains("sources =") {
            home.write("whole/program.toml", &file);
            assert_eq!(home.eval("whole --observe executed")["status"], "ok", "{file}");
        } else if file.contains("[files.") {
            home.write("phasemill.toml", &file);
            home.write("src/lexer.c", PROGRAM);
            home.ok("cc -c src/lexer.c src/main.c");
        } else {
            home.write("space.toml", &file);
            home.ok("actions --space space.toml");
        }
    }
}

/// Each command, such as `corpus add`, with its help.
fn commands(home: &Home, name: &str) -> Vec<(String, String)> {
    let help = home.ok(&format!("help {name}")).stdout;
    let listed =
        help.split("Commands:\n").skip(1).flat_map(|rest| rest.lines().take_while(|line| !line.is_empty()));
    let below =
        listed.filter_map(|line| line[2..].split(' ').next()).filter(|word| !["", "help"].contains(word));
    let mut all = Vec::from_iter(below.flat_map(|word| commands(home, format!("{name} {word}").trim())));
    all.push((name.to_owned(), help));
    all
}

fn options(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word[2..].starts_with(char::is_alphabetic)).collect()
}

#[test]
fn the_manual_names_every_command_and_option_and_no_others() {
    let (commands, manual) =
        (commands(&Home::new(), ""), String::from_iter(pages().iter().map(|page| read(page))));
    let (help, mut wrong) = (String::from_iter(commands.iter().map(|(_, help)| &**help)), Vec::new());
    let is_named =
        |name: &str| manual.contains(&format!("phasemill {name}")) || manual.contains(&format!("`{name}"));
    wrong.extend(
        commands.iter().filter(|(name, _)| !is_named(name)).map(|(name, _)| format!("{name} is missing")),
    );
    let (known, named) = (options(&help), &options(&manual) | &["--help", "--version", "--output"].into());
    wrong.extend(known.difference(&named).map(|option| format!("{option} is missing")));

    for page in pages() {
        let text = prose(&page);
        // A span of code that begins with an option, or with one of our commands, is about this binary.
        for span in text.split('`').skip(1).step_by(2) {
            let line = span.strip_prefix("phasemill ");
            let command =
                commands.iter().find(|(name, _)| line.unwrap_or(span).starts_with(&format!("{name} ")));
            let is_foreign =
                ["--build-arg", "--fraction", "--full"].iter().any(|other| span.starts_with(other));
            let taken = match (command, line) {
                (Some((_, help)), _) => options(help),
                _ if span.starts_with("--") && !is_foreign => known.clone(),
                (_, Some(line))
                    if !line.starts_with('-') && !commands.iter().any(|(name, _)| name == line) =>
                {
                    wrong.push(format!("{page}: `{span}` is no command"));
                    continue;
                }
                _ => continue,
            };
            wrong.extend(
                options(span).difference(&taken).map(|option| format!("{page}: {option} in `{span}`")),
            );
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages() {
        let text = prose(&page);
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|it| !it.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone().into() } else { Path::new(&page).with_file_name(file) };
            let has_heading = || {
                let text = prose(target.to_str().unwrap());
                text.lines()
                    .filter(|line| line.starts_with('#'))
                    .any(|line| anchor(line.trim_matches('#')) == wanted)
            };
            if !Path::new(REPOSITORY).join(&target).exists() || !wanted.is_empty() && !has_heading() {
                broken.push(format!("{page}: {link}"));
            }
        }
        if page != "README.md" && !read("README.md").contains(&format!("({page}")) {
            broken.push(format!("README.md has no link to {page}"));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_examples_give_rows_and_every_column_is_documented() {
    let home = Home::new();
    home.ok("run builtin/max-flow --name first --episodes 3");
    let examples = blocks("docs/sql.md", "sql");
    assert_eq!(examples.len(), 10);
    for example in examples {
        let rows = home.ok(&format!("sql {}", shlex::try_quote(&example).unwrap())).stdout;
        assert!(rows.lines().count() > 1, "{example}");
    }

    let (page, observations) = (read("docs/sql.md"), read("docs/observations.md") + &read("docs/rewards.md"));
    let columns = "SELECT table_name, column_name FROM information_schema.columns JOIN pg_views ON viewname = table_name
                   WHERE table_schema = 'public'";
    for [view, column] in home.sql(columns) {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{view}` |"))).expect(&view);
        let elsewhere = if view == "states" { &observations } else { "" };
        assert_contains(&(row.to_owned() + elsewhere).replace('-', "_"), &format!("`{column}`"));
    }
}
