//! The SQL interface for agents.

use std::thread;

use crate::harness::{
    Background, Database, EVERYTHING, Home, Node, Servers, assert_contains, assert_same_lines, until,
};

const PAGE: &str = include_str!("../../../docs/agents.md");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/agent.sql");

/// `phasemill up --local`, and a connection to it. Commands in its home join the same Postgres.
struct Site {
    up: Background,
    database: Database,
    url: String,
    home: Home,
}

impl Site {
    fn start(home: Home) -> Self {
        let mut up = Background::start(home.phasemill("up --local --workers 2"));
        let url = up.wait_for("export PHASEMILL_DATABASE_URL=");
        Self { up, database: Database::new(&url), url, home }
    }

    /// The SQLSTATE and message with which `call` is refused.
    #[track_caller]
    fn refusal(&self, call: &str) -> String {
        let mut psql = self.home.command("psql", &format!("{} -v VERBOSITY=verbose -c", self.url));
        let output = psql.arg(format!("SELECT agent.{call}")).output().unwrap();
        assert!(!output.status.success(), "{call} was taken");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// Waits until the client `me` has all the results that it has asked for.
fn settle(database: &Database) {
    database.wait_until(
        "NOT EXISTS (SELECT FROM agent.episodes WHERE NOT done AND coalesce(answered, -1) < submitted)",
    );
}

/// Has an agent repeat the run `bulk` in the run `play`, a step at a time. `between` is told each step.
fn imitate(database: &Database, length: u16, mut between: impl FnMut(u16)) {
    let open = "SELECT agent.open_many('me', 'play', array_agg(program ORDER BY episode)) FROM episodes WHERE run = 'bulk'";
    database.column(open);
    for step in 1..=length {
        between(step);
        database.column(&format!(
            "SELECT agent.submit_many('me', array_agg(id ORDER BY id), array_agg(step ORDER BY id), array_agg(action ORDER BY id),
                                      array_agg(probability ORDER BY id), 'step {step}')
             FROM agent.episodes JOIN steps USING (program, episode) WHERE steps.run = 'bulk' AND step = {step}"
        ));
        settle(database);
    }
}

fn check_imitation(programs: &str, options: &str, episodes: u32) {
    let site = Site::start(Home::warm());
    let options = format!("{programs} --length 6 --without gvn-sink {options}");
    site.home.ok(&format!("run {options} --name bulk --episodes {episodes}"));
    assert_eq!(site.home.ok(&format!("run {options} --name play --policy agent")).stdout, "play\n");
    imitate(&site.database, 6, drop);
    site.home.rows("play").assert_same(&site.home.rows("bulk"));

    let each =
        |query: &str| ["play", "bulk"].map(|run| site.database.column(&query.replace("RUN", run)).join("\n"));
    for query in [
        "SELECT (program, best_cost, best_actions) FROM run_programs WHERE run = 'RUN' ORDER BY 1",
        "SELECT (episodes, episodes_done, steps_done, failures) FROM runs WHERE name = 'RUN'",
        "SELECT DISTINCT probability FROM steps WHERE run = 'RUN'",
    ] {
        let [play, bulk] = each(query);
        assert_same_lines(&play, &bulk, query);
    }
    let differing = "SELECT count(*) FROM agent.poll('me', 0) r
                     JOIN agent.episodes e ON e.id = episode_id
                     FULL JOIN (SELECT * FROM steps WHERE run = 'play') s ON (s.program, s.episode, s.step) = (e.program, e.episode, r.step)
                     LEFT JOIN states t ON (t.run, t.program, t.id) = (s.run, s.program, s.state_after)
                     WHERE r.step IS DISTINCT FROM 0
                       AND (r.action, r.status, r.changed, state, cost, r.reward, r.autophase, r.profile, r.probe, r.done)
                       IS DISTINCT FROM (s.action, s.status, s.changed, state_after, cost_after, s.reward, t.autophase, t.profile, t.probe, s.step = 6)";
    assert_eq!(site.database.number(differing), 0);
}

#[test]
fn single_steps_give_the_rows_of_a_bulk_run() {
    let programs =
        "fixtures/hard/mutual-recursion.c fixtures/hard/printf-to-puts.c fixtures/hard/computed-goto.c";
    check_imitation(programs, &format!("--observe {EVERYTHING}"), 12);
}

#[test]
fn so_they_do_with_probes_and_with_a_finish() {
    check_imitation("fixtures/hard/function-tables.c", "--reward ir-count --observe probe", 6);
    check_imitation("fixtures/hard/function-tables.c", "--finish 'default<O1>' --observe function-cycles", 3);
}

#[test]
fn the_example_and_the_manual_work() {
    let site = Site::start(Home::warm());
    site.home.ok(
        "run builtin/n-body --name play --policy agent --reward ir-count --length 20 --observe autophase,ir",
    );
    site.database.column(PAGE.split("```sql\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap());
    settle(&site.database);
    let expected = site.home.eval("builtin/n-body --passes mem2reg --observe ir");
    let last = "FROM agent.poll('me', 1)";
    assert_eq!(site.database.column(&format!("SELECT state {last}")), [expected["state"].as_str().unwrap()]);
    site.home.write("state.ll", site.database.column(&format!("SELECT ir {last}")).concat());
    assert_eq!(site.home.eval("state.ll")["state"], expected["state"]);

    site.home.tool(&format!("psql {} -v ON_ERROR_STOP=1 -f {EXAMPLE}", site.url));
    let [[best, actions]] =
        &site.home.sql("SELECT best_cost, array_to_string(best_actions, ',') FROM run_programs")[..]
    else {
        panic!()
    };
    assert!(actions.split(',').count() >= 3, "the agent stopped after {actions}");
    assert_eq!(site.home.eval(&format!("builtin/n-body --passes {actions}"))["ir_count"].to_string(), *best);
    assert_contains(&site.home.ok("verify play").stdout, "no mismatches");

    let columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'agent'
                   AND column_name NOT IN (SELECT column_name FROM information_schema.columns WHERE table_name = 'states')";
    for [view, column] in site.home.sql(columns) {
        let row = PAGE.lines().find(|line| line.starts_with(&format!("| `agent.{view}` |"))).expect(&view);
        assert_contains(row, &format!("`{column}`"));
    }
}

#[test]
fn a_bad_call_is_refused_with_its_cause_and_changes_nothing() {
    let site = Site::start(Home::warm());
    let program = "fixtures/hard/function-tables.c --reward ir-count";
    site.home.ok(&format!("run {program} --name play --policy agent --length 2 --without gvn"));
    site.home.ok(&format!("run {program} --name bulk --episodes 1"));
    let database = &site.database;
    let open = "SELECT agent.open_many('me', 'play', '{function-tables,function-tables}', 'first')";
    let submit = "SELECT agent.submit_many('me', '{2,2}', '{1,2}', '{sroa,dce}', '{0.25,NULL}', 'second')";
    for _ in 0..2 {
        assert_eq!(database.column(open), ["{1,2}"]);
        database.column(submit);
        settle(database);
    }
    for (call, cause) in [
        ("open('me', 'nowhere', 'function-tables')", "PM001: there is no run \"nowhere\""),
        ("open('me', 'play', 'lost')", "PM001: the run \"play\" has no program \"lost\""),
        ("open(NULL, 'play', 'function-tables')", "PM001: a client's name"),
        ("open('me', 'bulk', 'function-tables')", "PM005: the run \"bulk\" is not for agents"),
        (
            "open('me', 'play', 'function-tables', 'first')",
            "PM004: the key \"first\" was used for another call",
        ),
        (
            "open_many('me', 'play', array_fill('x'::text, '{100001}'))",
            "PM001: a call takes at most 100000 items",
        ),
        ("submit('me', 1, 1, 'mem2rge')", "PM001: the run \"play\" has no action \"mem2rge\""),
        ("submit('me', 1, 1, 'gvn')", "has no action \"gvn\""),
        ("submit('me', 1, 1, NULL)", "has no action"),
        ("submit('me', 1, 1, 'dce', 1.5)", "PM001: a probability is from 0 to 1"),
        ("submit('me', 1, 1, 'dce', 'NaN')", "PM001: a probability is from 0 to 1"),
        ("submit('me', 1, 2, 'dce')", "PM003: the next step of episode 1 is 1, not 2"),
        ("submit('me', 2, 3, 'dce')", "PM002: episode 2 has ended"),
        ("submit('me', NULL, 1, 'dce')", "PM001: this client has no episode NULL"),
        ("submit('other', 1, 1, 'dce')", "PM001: this client has no episode 1"),
        (
            "submit_many('me', '{1,1,1}', '{1,2,3}', '{dce,dce,dce}')",
            "PM002: episode 1 has ended: the run \"play\" allows 2 steps",
        ),
        ("submit_many('me', '{1,9}', '{1,1}', '{dce,dce}')", "PM001: this client has no episode 9"),
        ("submit_many('me', '{1}', '{1,2}', '{dce}')", "differ in length"),
        ("fork('me', 1, 1)", "PM003: episode 1 has no state at step 1"),
    ] {
        assert_contains(&site.refusal(call), cause);
    }
    assert_eq!(
        database.column("SELECT (id, submitted, done) FROM agent.episodes ORDER BY id"),
        ["(1,0,f)", "(2,2,t)"]
    );
    assert_eq!(
        database.column("SELECT probability FROM steps WHERE run = 'play' ORDER BY step"),
        ["0.25", ""]
    );
    assert_eq!(database.column("SELECT cursor FROM agent.poll('me', 1, 2)"), ["2", "3"]);

    assert_contains(&site.home.error("wait play"), "no end to wait for");
    site.home.ok("cancel play");
    assert_contains(&site.refusal("submit('me', 1, 1, 'dce')"), "PM005: the run \"play\" is cancelled");
    site.home.ok("resume play");
    database.column("SELECT agent.submit('me', 1, 1, 'dce')");
    settle(database);
    site.home.ok("delete play");
    let left = ["episode", "result", "call", "count"]
        .map(|table| format!("(SELECT count(*) FROM store.agent_{table})"));
    assert_eq!(database.number(&format!("SELECT {}", left.join(" + "))), 0);
}

#[test]
fn a_failure_ends_the_episode_and_a_fork_goes_on_from_before_it() {
    let site = Site::start(Home::warm());
    site.home.write("brittle.c", "int main(void) { int known = 1; return __builtin_constant_p(known); }");
    site.home.ok("run brittle.c --name play --policy agent");
    let database = &site.database;
    database.column(
        "SELECT agent.open('me', 'play', 'brittle');
         SELECT agent.submit_many('me', '{1,1,1}', '{1,2,3}', '{dce,mem2reg,gvn}', '{0.5,0.25,0.125}')",
    );
    settle(database);
    assert_contains(
        &site.refusal("submit('me', 1, 4, 'dce')"),
        "PM002: episode 1 has ended: its step 2 failed",
    );
    assert_contains(&site.refusal("fork('me', 1, 2)"), "PM003");
    database.column("SELECT agent.submit('me', agent.fork('me', 1, 1), 2, 'sink')");
    settle(database);
    assert_eq!(
        database.column("SELECT concat_ws(' ', episode_id, step, action, status, done, num_nonnulls(state, cost, reward)) FROM agent.poll('me', 0)"),
        ["1 0 ok f 2", "1 1 dce ok f 3", "1 2 mem2reg wrong_output t 0", "2 1 ok f 2", "2 2 sink ok f 3"]
    );
    assert_eq!(
        database
            .column("SELECT concat_ws(' ', episode, action, probability) FROM steps ORDER BY episode, step"),
        ["0 dce 0.5", "0 mem2reg 0.25", "1 dce 0.5", "1 sink"]
    );
}

#[test]
fn a_cursor_neither_skips_nor_repeats_while_many_submit_ahead() {
    const WRITERS: usize = 4;
    const EPISODES: usize = 6;
    const LENGTH: usize = 15;
    let site = Site::start(Home::warm());
    site.home
        .ok(&format!("run fixtures/hard --name play --policy agent --reward ir-count --length {LENGTH}"));
    let (mut cursor, mut seen, url) = (0, Vec::new(), &site.url);
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                let database = Database::new(url);
                let ids = database.column(&format!(
                    "SELECT agent.open_many('me', 'play', array_agg(program)) FROM (SELECT * FROM agent.programs WHERE program <> 'collected' LIMIT {EPISODES}) p"
                )).concat();
                for step in 1..=LENGTH {
                    let action = ["sroa", "reg2mem", "gvn-sink", "instcombine", "dce"][(writer + step) % 5];
                    database.column(&format!(
                        "SELECT agent.submit_many('me', '{ids}', array_fill({step}, '{{{EPISODES}}}'), array_fill('{action}'::text, '{{{EPISODES}}}'))"
                    ));
                }
            });
        }
        until("every result has come", || {
            let poll = format!(
                "SELECT concat_ws(' ', cursor, episode_id, step) FROM agent.poll('me', {cursor}, 50)"
            );
            for line in site.database.column(&poll) {
                let numbers: Vec<usize> = line.split(' ').map(|number| number.parse().unwrap()).collect();
                cursor = numbers[0];
                seen.push((numbers[1], numbers[2]));
            }
            seen.len() >= WRITERS * EPISODES * (LENGTH + 1)
        });
    });
    // The sort is stable, so this also shows that each episode's results came in order.
    seen.sort_by_key(|(episode, _)| *episode);
    let expected = (1..=WRITERS * EPISODES).flat_map(|episode| (0..=LENGTH).map(move |step| (episode, step)));
    assert_eq!(seen, Vec::from_iter(expected));
    assert_contains(&site.home.ok("verify play").stdout, "no mismatches");
}

#[test]
fn steps_are_served_while_bulk_work_has_every_core() {
    let mut site = Site::start(Home::warm().logging());
    site.home.add_stb_image("big");
    site.home.ok("run builtin/n-body --name play --policy agent --reward ir-count");
    site.home
        .ok("run big --name bulk --reward text-size --no-reuse --episodes 100000 --length 1000 --detach");
    site.database.wait_until("(SELECT count(worker) = 2 FROM store.job)");
    site.database.column("SELECT agent.submit('me', agent.open('me', 'play', 'n-body'), 1, 'sroa')");
    settle(&site.database);
    assert_eq!(site.database.number("SELECT steps_done FROM runs WHERE name = 'bulk'"), 0);
    site.up.wait_for("run=\"play\"");
    site.up.interrupt(0);
}

#[test]
fn episodes_go_on_across_killed_workers_and_coordinators() {
    let servers = Servers::start();
    let home = &servers.home;
    let mut nodes = ["coordinator", "worker --workers 1", "worker --workers 1"]
        .map(|command| Node::start(&servers, command));
    let options = "builtin/json-parser builtin/max-flow --reward ir-count --length 8 --without gvn-sink";
    home.ok(&format!("run {options} --name bulk --episodes 10"));
    home.ok(&format!("run {options} --name play --policy agent"));
    imitate(&servers.database, 8, |step| match step {
        3 => nodes[1].replace(),
        4 => nodes[0].replace(),
        5 => nodes[2].signal(nix::sys::signal::Signal::SIGSTOP),
        7 => nodes.iter_mut().for_each(Node::replace),
        _ => {}
    });
    home.rows("play").assert_same(&home.rows("bulk"));
    assert_eq!(servers.database.number("SELECT count(*) FROM agent.poll('me', 0)"), 20 * 9);
}

#[test]
fn another_engine_rebuilds_what_a_nondeterministic_action_did() {
    let home = Home::warm();
    home.ok("run builtin/json-parser --name play --policy agent --reward ir-count --no-reuse");
    // With no reuse, each step is built from the start and the stored patches.
    let site = Site::start(home);
    site.database.column("SELECT agent.open('me', 'play', 'json-parser')");
    for (step, action) in (1..).zip(["sroa", "gvn-sink", "instcombine", "gvn-sink", "gvn"]) {
        site.database.column(&format!("SELECT agent.submit('me', 1, {step}, '{action}')"));
        settle(&site.database);
    }
    site.database.column("SELECT agent.submit('me', agent.fork('me', 1, 2), 3, 'gvn')");
    settle(&site.database);
    assert!(site.database.holds("changed FROM steps WHERE episode = 0 AND step = 2"));
    assert!(site.database.holds("bool_and(status = 'ok') FROM steps"));
    for state in site.database.column("SELECT final_state FROM episodes") {
        site.home.ok(&format!("show {state} -o state.bc"));
    }
}

#[test]
fn episodes_that_will_share_code_go_to_one_engine_and_stay_there() {
    let site = Site::start(Home::warm());
    site.home.ok("run builtin/n-body --name play --policy agent --reward ir-count");
    site.database.column("SELECT agent.open_many('me', 'play', array_fill('n-body'::text, ARRAY[64]))");
    for (step, actions) in (1..).zip(["dce,dce", "instcombine,mem2reg", "mem2reg,instcombine"]) {
        settle(&site.database);
        site.database.column(&format!(
            "SELECT agent.submit_many('me', array_agg(id), array_agg({step}), array_agg(('{{{actions}}}'::text[])[episode % 2 + 1]))
             FROM agent.episodes"
        ));
    }
    settle(&site.database);
    let lanes = "SELECT DISTINCT (episode % 2, lane) FROM store.agent_episode ORDER BY 1";
    assert_eq!(site.database.column(lanes), ["(0,0)", "(1,1)"]);
}
