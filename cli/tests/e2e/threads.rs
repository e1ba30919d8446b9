//! Programs with threads do in the sandbox what they do outside it, and have the same counts in every run.

use crate::harness::{EVERYTHING, Home, assert_contains};

#[test]
fn threads_give_the_output_of_a_native_build_and_steady_counts() {
    let home = Home::warm();
    for (name, file, compiler) in [("pool", "pool.c", "gcc"), ("futures", "futures.cpp", "g++")] {
        home.tool(&format!("{compiler} -pthread fixtures/threads/{file} -o {name}"));
        home.write(&format!("in/{name}/expected"), home.tool(&format!("./{name}")));
        home.copy(&format!("fixtures/threads/{file}"), &format!("in/{name}/{file}"));
        home.write(
            &format!("in/{name}/program.toml"),
            format!("sources = '{file}'\nexpected_output = 'expected'"),
        );
    }
    let added = home.ok("corpus add in");
    assert!(added.stdout.contains("2 added, 2 of them runnable"), "{}", added.stderr);
    assert_eq!(home.column("SELECT noisy FROM programs"), ["f"; 2]);

    let run = format!("run in/pool --episodes 2 --length 3 --without gvn-sink --observe {EVERYTHING}");
    assert_contains(&home.ok(&format!("{run} --name fast")).stdout, "Failures: none");
    home.ok(&format!("{run} --name plain --no-reuse"));
    home.rows("fast").assert_same(&home.rows("plain"));
    assert_eq!(home.eval("in/futures --passes 'default<O1>' --observe executed,runtime")["status"], "ok");
}

#[test]
fn threads_are_limited_and_a_deadlock_ends_the_run() {
    let home = Home::warm();
    let program = |body: &str| {
        let source = format!(
            "#include <pthread.h>
             static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
             static void *wait(void *unused) {{ pthread_mutex_lock(&lock); return unused; }}
             int main(void) {{ pthread_t thread; int made = 0; wait(0); {body} }}"
        );
        home.write("program.c", source);
        "eval program.c --observe executed"
    };
    home.ok(program(
        "while (made < 1000 && !pthread_create(&thread, 0, wait, 0)) made++; return made != 255;",
    ));
    assert_contains(
        &home.error(program("pthread_create(&thread, 0, wait, 0); pthread_join(thread, 0);")),
        "aborted",
    );
}
