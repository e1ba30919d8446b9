//! What `actions`, `eval` and `sql` print.

use crate::harness::{EVERYTHING, Home, assert_contains};

const OPTCLANG: &str = "pgo-memop-opt instcombine instsimplify lower-switch mem2reg bdce loop-data-prefetch \
    consthoist sroa gvn-sink sccp scalarizer jump-threading nary-reassociate mldst-motion dse sink early-cse \
    flatten-cfg dce reg2mem place-safepoints alignment-from-assumptions partially-inline-libcalls adce slsr \
    gvn tailcallelim newgvn gvn-hoist constprop reassociate memcpyopt lower-expect";

const PROGRAM: &str = "builtin/hash-table";

#[test]
fn actions_lists_the_34_of_optclang_in_order() {
    let actions = Home::new().table::<5>("actions");
    assert_eq!(actions.len(), 34);
    for (number, ([index, name, pipeline, deterministic, _], expected)) in
        actions.iter().zip(OPTCLANG.split(' ')).enumerate()
    {
        assert_eq!((index.parse(), &**name), (Ok(number), expected));
        assert_eq!(deterministic == "false", name == "gvn-sink");
        let pass = pipeline.split(['(', '<', ')']).nth(1);
        assert!(name == "constprop" || pass == Some(name), "{name} runs {pipeline}");
    }
}

#[test]
fn eval_prints_one_object_with_a_key_for_each_observation_and_needs_no_server() {
    let home = Home::new();
    let measured = home.eval(&format!("{PROGRAM} --passes mem2reg --observe {EVERYTHING}"));
    assert_eq!(measured["status"], "ok");
    assert_eq!(measured["state"].as_str().unwrap().len(), 32);
    for observation in EVERYTHING.split(',') {
        assert!(!measured[observation.replace('-', "_")].is_null(), "{observation} is missing");
    }
    assert_eq!(measured["autophase"].as_array().unwrap().len(), 56);
    assert_eq!(measured["instcount"][0], measured["ir_count"]);

    let plain = home.ok(&format!("eval {PROGRAM} --passes mem2reg")).stdout;
    assert_contains(&plain, &format!("ir_count: {}\n", measured["ir_count"]));
    assert!(!home.path("home").exists());
    home.assert_nothing_is_left();
}

#[test]
fn emitted_bitcode_loads_in_llvm_dis_and_is_the_emitted_text() {
    let home = Home::new();
    let eval = format!("eval {PROGRAM} --passes sroa,gvn");
    home.ok(&format!("{eval} --emit bc -o state.bc"));
    let body = |text: String| text.split_once('\n').unwrap().1.to_owned();
    assert_eq!(
        body(home.tool("llvm-dis-22 state.bc -o -")),
        body(home.ok(&format!("{eval} --emit ll")).stdout)
    );
    let piped = home.phasemill(&format!("{eval} --emit bc")).output().unwrap().stdout;
    assert!(
        piped == std::fs::read(home.path("state.bc")).unwrap(),
        "standard output has more than the bitcode"
    );
}

#[test]
fn costs_are_measured_after_the_finish_and_features_before_it() {
    let home = Home::new();
    let eval = |options| home.eval(&format!("{PROGRAM} --observe {EVERYTHING} {options}"));
    let finished = eval("--passes mem2reg --finish default<O3>");
    let (before, after) = (eval("--passes mem2reg"), eval("--passes mem2reg,default<O3>"));
    for key in ["ir_count", "text_size", "executed", "est_cycles"] {
        assert!(finished[key] == after[key] && finished[key] != before[key], "{key}");
    }
    for key in ["state", "autophase", "instcount", "profile", "function_profile"] {
        assert!(finished[key] == before[key] && finished[key] != after[key], "{key}");
    }
}

#[test]
fn a_misspelt_action_gets_a_suggestion() {
    assert_contains(&Home::new().error(&format!("eval {PROGRAM} --passes sroa,mem2rge")), "mem2reg");
}

#[test]
fn sql_prints_csv_to_a_pipe_and_a_table_to_a_terminal() {
    let home = Home::new();
    let csv = |query: &str| home.ok(&format!("sql {}", shlex::try_quote(query).unwrap())).stdout;
    let mixed = r#"SELECT 1 AS n, 'a,"b"' AS text, NULL AS nothing, ARRAY[1, 2] AS list, -0.5 AS part"#;
    assert_eq!(csv(mixed), "n,text,nothing,list,part\n1,\"a,\"\"b\"\"\",,\"{1,2}\",-0.5\n");
    assert_eq!(csv("SELECT name, status FROM runs"), "name,status\n");
    assert_eq!(csv("SELECT '=1+1' AS formula"), "formula\n'=1+1\n");
    assert_contains(&home.error("sql 'SELECT * FROM nowhere'"), "\"nowhere\" does not exist");

    let screen = home.on_terminal("sql 'SELECT 1 AS one, 22 AS two'");
    assert_eq!(Vec::from_iter(screen.split_whitespace()), ["one", "two", "1", "22"]);
}

#[test]
fn bash_completes_commands_options_and_values_but_nothing_hidden() {
    let home = Home::new();
    home.write("script", home.ok("completions bash").stdout);
    let offered = |line: &str| {
        let ask = format!(
            "source ./script; COMP_WORDS=(phasemill {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _phasemill phasemill \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; printf %s \"${{COMPREPLY[*]}}\""
        );
        home.tool(&format!("bash -c {}", shlex::try_quote(&ask).unwrap()))
    };
    let lines =
        ["ex", "corpus ge", "run --rew", "run --reward te", "worker --moni", "ui --log", "eng", "findings t"];
    let expected = ["export", "generate", "--reward", "text-size", "--monitor", "--log-format", "", ""];
    assert_eq!(lines.map(offered), expected);
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert_contains(&home.ok(&format!("completions {shell}")).stdout, "no-reuse");
    }
}
