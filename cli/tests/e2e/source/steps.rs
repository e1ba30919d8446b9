//! The source of stored states and steps: `show`, `diff` and `export`.

use serde_json::Value;

use crate::harness::{Home, assert_contains};

/// The lines that a unified diff's hunks have before and after.
fn sides(diff: &str) -> [Vec<&str>; 2] {
    ['-', '+'].map(|own| diff.lines().skip(2).filter_map(|line| line.strip_prefix(own)).collect())
}

#[test]
fn show_diff_and_export_give_the_source_of_each_step() {
    let home = Home::warm();
    home.write("sequences.txt", "sroa prune-cold instcombine instcombine\n");
    home.write("opaque.c", "int main(void) { int n = 0; __asm__(\"\" : \"+r\"(n)); return n; }");
    home.ok("run builtin/avl-tree opaque.c --name r --space speculative --reward ir-count --policy list --sequences sequences.txt");
    home.ok("export r --format jsonl --source --split 1,0,0 -o out");
    let file = std::fs::read_dir(home.path("out/steps")).unwrap().next().unwrap().unwrap().path();
    let rows = std::fs::read_to_string(file).unwrap();
    let rows = rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (steps, opaque): (Vec<_>, Vec<_>) = rows.partition(|row| row["program"] == "avl-tree");
    assert_eq!((steps.len(), opaque.len()), (4, 4));
    assert!(opaque.iter().all(|row| row["source_before"].is_null() && row["source_after"].is_null()));
    assert!(steps.iter().all(|row| row.get("ir_before").is_none()));

    let [before, after] = ["source_before", "source_after"].map(|column| steps[2][column].as_str().unwrap());
    assert_eq!(home.ok(&format!("show {} --emit c", steps[2]["state_after"])).stdout, after);
    // instcombine has made byte offsets of the fields, and the source still has their names.
    assert_contains(after, "n->child[0]");
    let diff = home.ok("diff r avl-tree 0 3").stdout;
    assert!(diff.starts_with("--- before step 3, instcombine\n+++ after step 3, instcombine\n@@"), "{diff}");
    let [removed, added] = sides(&diff);
    assert_eq!(before.lines().count() + added.len(), after.lines().count() + removed.len());
    assert!(!added.is_empty() && added.iter().all(|line| after.contains(line)));
    assert!(!removed.is_empty() && removed.iter().all(|line| before.contains(line)));
    let whole = home.ok("diff r avl-tree 0").stdout;
    assert_contains(&whole, &diff);
    assert_eq!(
        home.ok("eval builtin/avl-tree --passes sroa,prune-cold,instcombine,instcombine --diff").stdout,
        whole
    );

    assert_contains(&home.ok("diff r opaque 0 1 --emit ll").stdout, "-  %n = alloca i32");
    assert_contains(&home.error("diff r opaque 0 1"), "inline assembly, in the function `main`");
    assert_contains(&home.error("diff r avl-tree 0 5"), "the episode has 4 steps");
    assert_contains(&home.error("diff r avl-tree 1"), "has an episode 1 of `avl-tree`");
    assert_contains(&home.error("diff r avl-tree 0 --emit obj"), "a diff needs text");
}
