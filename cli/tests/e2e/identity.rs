//! A state's id follows all of its content, and nothing else.

use std::collections::HashMap;

use crate::harness::{Home, Opt};

/// Single changes to fixtures/identity.ll. Each first text occurs there once.
const CHANGES: &[(&str, &str)] = &[
    // Flags.
    ("add nsw i32 %x", "add i32 %x"),
    ("add nsw i32 %x", "add nuw i32 %x"),
    ("add nsw i32 %x", "add nuw nsw i32 %x"),
    ("udiv i32", "udiv exact i32"),
    ("or i32 %quotient", "or disjoint i32 %quotient"),
    ("zext i32", "zext nneg i32"),
    ("trunc i64", "trunc nuw i64"),
    ("icmp ult", "icmp samesign ult"),
    ("getelementptr %pair", "getelementptr inbounds %pair"),
    ("getelementptr %pair", "getelementptr nuw %pair"),
    ("getelementptr (i8", "getelementptr inbounds (i8"),
    ("fadd double", "fadd nnan double"),
    ("fadd double", "fadd reassoc double"),
    ("phi double", "phi nsz double"),
    ("select i1", "select ninf i1"),
    ("load i32, ptr %field", "load volatile i32, ptr %field"),
    ("store i32 %loaded", "store volatile i32 %loaded"),
    ("cmpxchg ptr", "cmpxchg weak ptr"),
    ("= call i32 @outside", "= tail call i32 @outside"),
    ("= call i32 @outside", "= notail call i32 @outside"),
    ("= call i32 @outside", "= call fastcc i32 @outside"),
    ("asm \"nop\"", "asm sideeffect \"nop\""),
    // Predicates, orderings and the like, which are not operands.
    ("icmp ult", "icmp ule"),
    ("fcmp olt", "fcmp ult"),
    ("atomicrmw add", "atomicrmw sub"),
    ("i32 1 monotonic", "i32 1 seq_cst"),
    ("acq_rel acquire", "acq_rel monotonic"),
    ("fence release", "fence acquire"),
    ("fence release", "fence syncscope(\"singlethread\") release"),
    ("%exchanged, 0", "%exchanged, 1"),
    ("<i32 1, i32 0>", "<i32 1, i32 2>"),
    ("<i32 1, i32 0>", "<i32 1, i32 poison>"),
    ("asm \"nop\"", "asm \"pause\""),
    ("~{memory}", "~{flags}"),
    ("\"tag\"(", "\"other\"("),
    ("cleanup catch", "catch"),
    // Types.
    ("type { i32, i64 }", "type { i32, i32 }"),
    ("type { i32, i64 }", "type <{ i32, i64 }>"),
    ("alloca [4 x i8]", "alloca [5 x i8]"),
    ("getelementptr %pair", "getelementptr [2 x i32]"),
    // Alignments.
    ("[4 x i8], align 4", "[4 x i8], align 8"),
    ("%field, align 4", "%field, align 2"),
    ("%slot, align 4", "%slot, align 1"),
    ("monotonic, align 4", "monotonic, align 8"),
    ("i32 5, align 4", "i32 5, align 16"),
    ("#0 personality", "#0 align 32 personality"),
    // Attributes.
    ("i32 noundef %x", "i32 %x"),
    ("dereferenceable(16)", "dereferenceable(32)"),
    ("define i32 @subject", "define range(i32 0, 9) i32 @subject"),
    ("define i32 @subject", "define range(i32 0, 10) i32 @subject"),
    ("{ nofree", "{ nosync"),
    ("\"key\"=\"one\"", "\"key\"=\"two\""),
    ("@outside(i32 %sum)", "@outside(i32 noundef %sum)"),
    ("[ \"tag\"", "cold [ \"tag\""),
    ("declare i32 @outside(i32)", "declare i32 @outside(i32) nounwind"),
    ("declare i32 @outside(i32)", "declare i32 @outside(i32) memory(read)"),
    ("declare i32 @outside(i32)", "declare i32 @outside(i32) memory(argmem: read)"),
    ("byval(i32)", "byval(i64)"),
    // Metadata.
    (", !range !0", ""),
    ("!{i32 0, i32 100}", "!{i32 0, i32 101}"),
    ("i32 3, i32 4}", "i32 4, i32 3}"),
    ("unroll.disable", "unroll.full"),
    ("!\"int\"", "!\"long\""),
    ("!noalias !8", "!noalias !7"),
    ("!noalias !8", "!alias.scope !8"),
    ("\"wchar_size\", i32 4", "\"wchar_size\", i32 2"),
    // Switches, branches and phis.
    ("i32 10, label %left", "i32 11, label %left"),
    ("i32 20, label %right", "i32 20, label %left"),
    ("label %left [", "label %right ["),
    ("label %join, label %done", "label %done, label %join"),
    ("[ 1.0, %left ], [ 2.0, %right ]", "[ 1.0, %right ], [ 2.0, %left ]"),
    // Constants and operands.
    ("%x, 17", "%x, 18"),
    ("%x, 17", "%x, undef"),
    ("%x, 17", "%x, poison"),
    ("%x, 17", "17, %x"),
    ("%merged, 0.0", "%merged, -0.0"),
    ("%merged, 0.0", "%merged, 0x7FF8000000000000"),
    ("%merged, 0.0", "%merged, 0x7FF8000000000001"),
    ("i128 18446744073709551616", "i128 36893488147419103232"),
    ("@table, i64 4)", "@table, i64 8)"),
    ("ret i32 %sum", "ret i32 %quotient"),
    // Globals.
    ("i32 5, align 4", "i32 6, align 4"),
    ("i32 5, align 4", "i32 5, section \"own\", align 4"),
    ("[i32 1, i32 2, i32 3]", "[i32 1, i32 2, i32 4]"),
    ("c\"text\"", "c\"test\""),
    ("{ ptr @counter,", "{ ptr @table,"),
    ("@counter = global", "@counter = constant"),
    ("@counter = global", "@counter = internal global"),
    ("@counter = global", "@counter = hidden global"),
    ("@counter = global", "@counter = dso_local global"),
    ("@counter = global", "@counter = unnamed_addr global"),
    ("@counter = global", "@counter = thread_local global"),
    ("@counter = global", "@counter = thread_local(initialexec) global"),
    ("alias i32, ptr @counter", "alias i32, ptr @table"),
    ("comdat any", "comdat largest"),
    ("define i32 @subject", "define weak i32 @subject"),
    ("@subject", "@renamed"),
    ("personality ptr @handler", "personality ptr @outside"),
    ("module asm \"# one\"", "module asm \"# two\""),
];

fn id(home: &Home, arguments: &str) -> String {
    home.eval(arguments)["state"].as_str().unwrap().to_owned()
}

fn id_of_text(home: &Home, text: &str) -> String {
    home.write("module.ll", text);
    id(home, "module.ll")
}

#[test]
fn every_single_change_gives_another_id() {
    let home = Home::warm();
    let text = home.read("fixtures/identity.ll");
    let mut seen = HashMap::from([(id_of_text(&home, &text), "no change".to_owned())]);
    let mut clashes = Vec::new();
    for (from, to) in CHANGES {
        assert_eq!(text.matches(from).count(), 1, "occurrences of `{from}`");
        let change = format!("`{from}` to `{to}`");
        let other = seen.insert(id_of_text(&home, &text.replace(from, to)), change.clone());
        clashes.extend(other.map(|other| (other, change)));
    }
    assert!(clashes.is_empty(), "these give one id: {clashes:#?}");
}

#[test]
fn local_names_struct_suffixes_and_use_list_order_do_not_count() {
    let home = Home::warm();
    let text = home.read("fixtures/identity.ll");
    let original = id_of_text(&home, &text);
    let changes = [
        ("%x", "%argument"),
        ("%sum", "%total"),
        ("join", "meeting"),
        ("%pair", "%pair.12"),
        ("identity.c", "/elsewhere/other.c"),
        ("ret i32 0", "ret i32 0\nuselistorder i32 %quotient, { 1, 0 }"),
    ];
    for (from, to) in changes {
        assert!(text.contains(from));
        assert_eq!(id_of_text(&home, &text.replace(from, to)), original, "`{from}` to `{to}`");
    }
}

#[test]
fn the_source_folder_does_not_count() {
    let home = Home::warm();
    let [near, far] = ["near", "far/deeper/down"].map(|folder| {
        home.write(&format!("{folder}/place.h"), "static const char *header = __FILE__;");
        let source = "#include \"place.h\"\nconst char *place(int own) { return own ? __FILE__ : header; }";
        home.write(&format!("{folder}/place.c"), source);
        id(&home, &format!("{folder}/place.c"))
    });
    assert_eq!(near, far);
}

#[test]
fn debug_information_does_not_count() {
    let home = Home::warm();
    for program in ["builtin/json-parser", "fixtures/ledger.cpp"] {
        assert_eq!(id(&home, &format!("{program} --cflags=-g")), id(&home, program), "of {program}");
    }
}

#[test]
fn an_exported_state_is_imported_with_its_id() {
    let home = Home::warm();
    for program in ["fixtures/identity.ll", "fixtures/ledger.cpp", "fixtures/hard/computed-goto.c"] {
        for file in ["state.ll", "state.bc"] {
            let exported =
                id(&home, &format!("{program} --passes sroa,instcombine,gvn,jump-threading -o {file}"));
            assert_eq!(id(&home, file), exported, "of {program}, as {file}");
        }
    }
}

#[test]
fn two_histories_share_an_id_exactly_when_opt_prints_the_same_ir() {
    let home = Home::warm();
    let program = "fixtures/hard/mutual-recursion.c";
    home.ok(&format!("run {program} --episodes 25 --length 6 --reward ir-count {}", Opt::WITHOUT));
    home.ok(&format!("eval {program} -o start.bc"));

    let (mut opt, mut module) = (Opt::new(&home), String::new());
    let (mut texts, mut ids) = (HashMap::new(), HashMap::new());
    let steps = home.sql("SELECT step, action, state_after FROM steps ORDER BY episode, step");
    for [step, action, id] in &steps {
        module = opt.step(if step == "1" { "start.bc" } else { &module }, action);
        let text = opt.print(&module);
        assert_eq!(*ids.entry(text.clone()).or_insert(id), id, "one module has two ids");
        assert_eq!(*texts.entry(id).or_insert(text.clone()), text, "two modules have one id");
    }
    assert!(
        (20..steps.len() / 2).contains(&ids.len()),
        "{} states are too few or too many to tell",
        ids.len()
    );
}
