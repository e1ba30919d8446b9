//! What an evaluated program cannot do, and the fixed world that it sees.
//!
//! Each attempt is aimed at something that the test has set up. It is also made outside the sandbox, where it
//! has to succeed, so that a refusal is known to be the sandbox's.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::harness::{Background, Home, assert_contains};

const HEADERS: &str = "arpa/inet.h dirent.h fcntl.h signal.h stdio.h stdlib.h string.h sys/mman.h sys/random.h \
                       sys/socket.h sys/stat.h sys/time.h sys/wait.h time.h unistd.h";

const RUN: &str = "program.c --observe executed";

fn write_program(home: &Home, body: &str) {
    let includes = Vec::from_iter(HEADERS.split(' ').map(|header| format!("#include <{header}>\n"))).concat();
    home.write("program.c", format!("{includes}int main(void) {{ {body} }}"));
}

/// `body` returns whether its attempt succeeded. `untouched` is called between the two attempts.
#[track_caller]
fn check_refused_then(home: &Home, body: &str, untouched: impl FnOnce()) {
    write_program(home, body);
    assert_eq!(home.eval(RUN)["status"], "ok", "{body}");
    untouched();
    home.tool("gcc program.c -o native");
    assert_eq!(home.command("./native", "").status().unwrap().code(), Some(1), "outside the sandbox: {body}");
}

#[track_caller]
fn check_refused(home: &Home, body: &str) {
    check_refused_then(home, body, || ());
}

#[test]
fn files_outside_the_inputs_cannot_be_read() {
    let home = Home::new();
    home.write("outside/secret", "secret");
    let (folder, file) = (home.path("outside"), home.path("outside/secret"));
    check_refused(&home, &format!("return open({file:?}, O_RDONLY) >= 0;"));
    check_refused(&home, &format!("return opendir({folder:?}) != NULL;"));
    check_refused(
        &home,
        &format!(r#"return symlink({file:?}, "soft") == 0 && open("soft", O_RDONLY) >= 0;"#),
    );
    check_refused(&home, &format!(r#"return link({file:?}, "hard") == 0;"#));
    check_refused(&home, r#"return opendir("..") != NULL;"#);
    check_refused(&home, r#"return open("/proc/self/maps", O_RDONLY) >= 0;"#);
}

#[test]
fn files_outside_the_scratch_folder_cannot_be_changed() {
    let attempts = [
        "open(FILE, O_WRONLY | O_APPEND) >= 0",
        "open(FILE, O_RDONLY | O_TRUNC) >= 0",
        "truncate(FILE, 0) == 0",
        "chmod(FILE, 0777) == 0",
        "utimes(FILE, NULL) == 0",
        "unlink(FILE) == 0",
        r#"rename(FILE, "taken") == 0"#,
        r#"creat(FILE ".new", 0600) >= 0"#,
        r#"mkdir(FILE ".folder", 0700) == 0"#,
    ];
    for attempt in attempts {
        let home = Home::new();
        home.write("outside/kept", "kept");
        let file = home.path("outside/kept");
        let permissions = || fs::metadata(&file).unwrap().permissions().mode();
        let before = permissions();
        check_refused_then(
            &home,
            &format!("return {};", attempt.replace("FILE", &format!("{file:?}"))),
            || {
                assert_eq!((home.read("outside/kept"), permissions()), ("kept".to_owned(), before));
                assert_eq!(fs::read_dir(home.path("outside")).unwrap().count(), 1);
            },
        );
    }
}

#[test]
fn the_scratch_folder_can_be_written_and_is_new_for_each_run() {
    let home = Home::new();
    let body =
        r#"int file = open("mark", O_CREAT | O_EXCL | O_WRONLY, 0600); return write(file, "x", 1) != 1;"#;
    write_program(&home, body);
    assert_contains(&home.ok("run program.c --episodes 10").stdout, "Failures: none");
    assert!(home.number("SELECT count(*) FROM states") > 2);
    assert!(!home.path("mark").exists());
}

#[test]
fn there_is_no_network() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let body = format!(
        "struct sockaddr_in to = {{AF_INET, htons({}), {{htonl(INADDR_LOOPBACK)}}}};
         return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to) == 0;",
        listener.local_addr().unwrap().port()
    );
    check_refused_then(&Home::new(), &body, || {
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock)
    });
}

#[test]
fn no_process_can_be_signalled() {
    let home = Home::new();
    let bystander = Background::start(home.command("sleep", "600"));
    check_refused(&home, &format!("return kill({}, SIGCONT) == 0;", bystander.id()));
    // A refused `getppid` gives -1, which `kill` would take to mean every process.
    check_refused(&home, "pid_t parent = getppid(); return parent > 1 && kill(parent, SIGCONT) == 0;");
}

#[test]
fn no_process_can_be_started() {
    let home = Home::new();
    for start in ["fork", "vfork"] {
        check_refused(
            &home,
            &format!("pid_t child = {start}(); if (!child) _exit(0); return wait(NULL) > 0;"),
        );
    }
    check_refused(&home, r#"execl("/bin/false", "false", NULL); return 0;"#);
}

#[test]
fn the_environment_is_empty() {
    check_refused(&Home::new(), "extern char **environ; return environ && environ[0];");
}

#[test]
fn memory_is_capped() {
    let home = Home::new();
    write_program(&home, "*(volatile char *)malloc(32 << 20) = 1;");
    assert_eq!(home.eval(&format!("{RUN} --run-memory-mib 64"))["status"], "ok");
    assert_contains(&home.error(&format!("eval {RUN} --run-memory-mib 16")), "more than 16 MiB");
    check_refused(
        &home,
        "return mmap(NULL, 4UL << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;",
    );
}

#[test]
fn output_is_capped_on_every_way_out() {
    let home = Home::new();
    for stream in ["stdout", "stderr", r#"fopen("one", "a")"#, r#"fopen((char[]){'a' + piece, 0}, "w")"#] {
        let write = format!("FILE *out = {stream}; fwrite(zeros, 1, sizeof zeros, out); fflush(out);");
        write_program(
            &home,
            &format!("static char zeros[1 << 19]; for (int piece = 0; piece < 6; piece++) {{ {write} }}"),
        );
        assert_eq!(home.eval(&format!("{RUN} --output-mib 4"))["status"], "ok");
        assert_contains(&home.error(&format!("eval {RUN} --output-mib 1")), "1 MiB or more");
    }
}

/// A program that printed anything that varies would be refused as unstable.
#[test]
fn the_clock_randomness_and_addresses_are_fixed() {
    let home = Home::new();
    check_refused(&home, "return time(NULL) != 1577836800;");
    write_program(
        &home,
        r#"static int global;
           struct timespec now;
           unsigned long random;
           clock_gettime(CLOCK_MONOTONIC, &now);
           getrandom(&random, sizeof random, 0);
           printf("%ld %ld %lu %d\n", now.tv_nsec, clock(), random, getpid());
           printf("%p %p %p %p %p\n", &global, &now, malloc(1), malloc(1 << 24), main);"#,
    );
    home.ok("corpus add program.c");
    assert_eq!(home.sql("SELECT runnable, noisy FROM programs"), [["t", "f"]]);
}

#[test]
fn without_landlock_programs_are_not_run_and_the_message_says_why() {
    let home = Home::new();
    let mark = home.path("mark");
    write_program(&home, &format!("creat({mark:?}, 0600);"));
    let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
    let absent = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, absent, TargetArch::x86_64).unwrap();
    // A filter binds the thread that applies it, and what that thread starts.
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            let message = home.error(&format!("eval {RUN}"));
            assert_contains(&message, "programs are not run");
            assert_contains(&message, "Landlock");
            assert_eq!(home.eval("program.c --observe text-size")["status"], "ok");
        });
    });
    assert!(!mark.exists());
}
