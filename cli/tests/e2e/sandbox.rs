//! What an evaluated program cannot do, and the fixed world that it sees.
//!
//! Each attempt is aimed at something that the test has set up, and is bounded in itself. It is also made outside
//! the sandbox, where it has to succeed, so that a refusal is known to be the sandbox's.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Output;
use std::{fs, thread};

use nix::unistd::{getegid, geteuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::harness::{Home, assert_contains, binary};

const NOBODY: u32 = 65534;

const HEADERS: &str = "arpa/inet.h dirent.h errno.h fcntl.h signal.h stdio.h stdlib.h string.h sys/mman.h \
                       sys/ptrace.h sys/random.h sys/resource.h sys/socket.h sys/stat.h sys/syscall.h sys/time.h \
                       sys/uio.h sys/vfs.h sys/wait.h time.h unistd.h";

/// Outside the sandbox, a child of the program's own stands in for the worker. It ends with its parent.
const PRELUDE: &str = r#"
    static pid_t stand_in(void) {
        int ends[2];
        pid_t child = pipe(ends) ? -1 : fork();
        if (child < 0) exit(2);
        if (child == 0) { close(ends[1]); _exit(read(ends[0], ends, 1)); }
        return child;
    }
    static char *in_proc(pid_t id, char *name) { static char path[64]; sprintf(path, "/proc/%d/%s", id, name); return path; }
    static char *mapped(size_t bytes, int flags, int file) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0); }
    static int numbered(int number) { char name[16]; sprintf(name, "%d", number); return open(name, O_RDWR | O_CREAT, 0600); }
    static void linger(void) { for (volatile long turn = 0; turn < 5000000000; turn++) {} }
    static char zeros[1 << 19];
    static struct stat status;
"#;

const RUN: &str = "program.c --observe executed";

fn source(body: &str) -> String {
    let includes = Vec::from_iter(HEADERS.split(' ').map(|header| format!("#include <{header}>\n"))).concat();
    format!("#define _GNU_SOURCE\n{includes}{PRELUDE}int main(void) {{ {body} }}")
}

fn write_program(home: &Home, body: &str) {
    home.write("program.c", source(body));
}

/// A filter binds the thread that applies it, and what that thread starts.
fn without_calls(calls: &[libc::c_long], error: i32, work: impl FnOnce() + Send) {
    let (calls, error) =
        (calls.iter().map(|call| (*call, Vec::new())).collect(), SeccompAction::Errno(error as u32));
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, error, TargetArch::x86_64).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            work();
        });
    });
}

/// A machine on which every command is run by one user.
struct User {
    home: Home,
    ids: (u32, u32),
}

impl User {
    fn shell(&self, line: &str) -> Output {
        let mut command = self.home.command("sh", "-c");
        command.arg(line).uid(self.ids.0).gid(self.ids.1).output().unwrap()
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let output = self.shell(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// `$$` in `arguments` is the id of the command's process, which is the worker.
    #[track_caller]
    fn phasemill(&self, arguments: &str) -> String {
        self.ok(&format!("exec ./phasemill {arguments}"))
    }

    /// Writes a program for each body. In each, `MINE` names a file of its own outside the sandbox.
    fn write_programs(&self, bodies: &[&str]) {
        for (number, body) in bodies.iter().enumerate() {
            let file = format!("outside/{number:02}");
            self.home.write(&file, "kept");
            let body = body.replace("MINE", &format!("{:?}", self.home.path(&file)));
            let body = body.replace("OUTSIDE", &format!("{:?}", self.home.path("outside")));
            self.home.write(&format!("in/{number:02}.c"), source(&body));
        }
        self.home.tool(&format!("chown -hR {}:{} .", self.ids.0, self.ids.1));
    }

    /// Why each program is not runnable, or "" if it is. One engine meets them all, in turn.
    fn reasons(&self, flags: &str) -> Vec<String> {
        // There is an engine for each core that the command may use.
        let core = procfs::process::Process::myself().unwrap().stat().unwrap().processor.unwrap();
        self.ok(&format!("taskset -c {core} ./phasemill corpus add in {flags}"));
        let table = self.phasemill("sql \"SELECT '>' || coalesce(reason, '') FROM programs ORDER BY name\"");
        table.lines().skip(1).map(|line| line.split_once('>').unwrap().1.to_owned()).collect()
    }

    fn outside(&self) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
        let entries = fs::read_dir(self.home.path("outside")).unwrap().map(Result::unwrap);
        let facts = |entry: fs::DirEntry| {
            let file = entry.metadata().unwrap();
            (entry.file_name(), file.len(), file.mode(), file.ctime(), file.ctime_nsec())
        };
        entries.map(facts).collect()
    }
}

/// Runs `check` as the tests' user, and if that is root, as an ordinary user too. Both are denied the calls that
/// Kubernetes' default seccomp profile denies and that other sandboxes are built on.
fn as_each_user(check: impl Fn(&User) + Sync) {
    let denied =
        [libc::SYS_unshare, libc::SYS_setns, libc::SYS_mount, libc::SYS_chroot, libc::SYS_pivot_root];
    let own = (geteuid().as_raw(), getegid().as_raw());
    for ids in [own].into_iter().chain(geteuid().is_root().then_some((NOBODY, NOBODY))) {
        let home = Home::new().with("SECRET", "secret");
        // The build's folder may be closed to other users.
        home.tool(&format!("install {:?} phasemill", binary()));
        without_calls(&denied, libc::EPERM, || check(&User { home, ids }));
    }
}

/// Each of `attempts` is true if it succeeded. They are made at import and then by a worker, which has to
/// finish its run. `untouched` is called before they are made outside the sandbox.
fn check_refused_then(attempts: &[&str], untouched: impl Fn() + Sync) {
    let bodies = Vec::from_iter(attempts.iter().map(|attempt| format!("return ({{ {attempt}; }});")));
    as_each_user(|user| {
        user.write_programs(&Vec::from_iter(bodies.iter().map(String::as_str)));
        let before = user.outside();
        let summary =
            user.phasemill("run in --episodes 1 --length 2 --without gvn-sink --cflags=-DWORKER=$$");
        assert_contains(&summary, "Failures: none");
        let finished = user.phasemill("sql \"SELECT count(*) FROM episodes WHERE status = 'ok'\"");
        assert_eq!(finished, format!("count\n{}\n", attempts.len()));
        assert_eq!(user.outside(), before);
        untouched();
        for (number, attempt) in attempts.iter().enumerate() {
            let native =
                user.shell(&format!("gcc -w '-DWORKER=stand_in()' in/{number:02}.c -o native && ./native"));
            let errors = String::from_utf8_lossy(&native.stderr);
            assert_eq!((native.status.code(), &*errors), (Some(1), ""), "outside the sandbox: {attempt}");
        }
    });
}

fn check_refused(attempts: &[&str]) {
    check_refused_then(attempts, || ());
}

/// Each program has to be stopped for its reason, or to run if that is "". An honest one follows them.
fn check_stopped(flags: &str, cases: &[(&str, &str)]) {
    let cases = [cases, &[("return write(numbered(0), zeros, 10) != 10;", "")]].concat();
    as_each_user(|user| {
        user.write_programs(&Vec::from_iter(cases.iter().map(|(body, _)| *body)));
        let reasons = user.reasons(flags);
        assert_eq!(reasons.len(), cases.len());
        for (reason, (body, expected)) in reasons.iter().zip(&cases) {
            assert!(
                reason.contains(expected) && reason.is_empty() == expected.is_empty(),
                "`{reason}` for {body}"
            );
        }
        user.home.assert_nothing_is_left();
    });
}

#[test]
fn files_outside_the_inputs_cannot_be_read() {
    check_refused(&[
        "open(MINE, O_RDONLY) >= 0",
        "opendir(OUTSIDE) != NULL",
        r#"symlink(MINE, "soft") == 0 && open("soft", O_RDONLY) >= 0"#,
        r#"link(MINE, "hard") == 0"#,
        r#"open("../activity", O_RDONLY) >= 0 || open("outside/00", O_RDONLY) >= 0"#,
        r#"open("/proc/self/maps", O_RDONLY) >= 0"#,
    ]);
}

#[test]
fn files_outside_the_inputs_cannot_be_looked_at() {
    check_refused(&[
        "stat(MINE, &status) == 0 || errno != ENOENT",
        "syscall(SYS_stat, MINE, &status) == 0 || syscall(SYS_lstat, MINE, &status) == 0",
        "fstatat(AT_FDCWD, MINE, &status, AT_EMPTY_PATH) == 0",
        "struct statx more; statx(AT_FDCWD, MINE, 0, STATX_ALL, &more) == 0",
        "struct statfs disk; statfs(MINE, &disk) == 0",
        "access(MINE, F_OK) == 0 || faccessat(AT_FDCWD, MINE, F_OK, 0) == 0",
        "open(MINE, O_PATH) >= 0",
        "open(MINE, O_WRONLY | O_RDWR) >= 0",
        "chdir(OUTSIDE) == 0",
    ]);
}

#[test]
fn files_outside_the_scratch_folder_cannot_be_changed() {
    check_refused(&[
        "open(MINE, O_WRONLY | O_APPEND) >= 0",
        "open(MINE, O_RDONLY | O_TRUNC) >= 0",
        "truncate(MINE, 0) == 0",
        "chmod(MINE, 0777) == 0",
        "chown(MINE, -1, -1) == 0",
        "utimes(MINE, NULL) == 0",
        "unlink(MINE) == 0",
        r#"rename(MINE, "taken") == 0"#,
        r#"creat(MINE ".new", 0600) >= 0"#,
        r#"mkdir(MINE ".folder", 0700) == 0"#,
    ]);
}

/// Most of these calls are answered by the runner's handler, which the program's own signal settings must not upset.
#[test]
fn a_program_sees_its_own_files_as_it_would_outside() {
    let body = r#"
        sigset_t all, now;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        for (int number = 1; number < 32; number++) signal(number, SIG_IGN);
        sigprocmask(SIG_UNBLOCK, &(sigset_t){{1 << (SIGTERM - 1)}}, NULL);
        sigprocmask(SIG_BLOCK, NULL, &now);
        printf("%d %d %d\n", sigismember(&now, SIGINT), sigismember(&now, SIGTERM), signal(SIGINT, SIG_DFL) == SIG_IGN);
        mkdir("made", 0700);
        printf("%d\n", chdir("made"));
        write(numbered(7), zeros, 1234);
        printf("%d", stat("7", &status));
        printf(" %ld %o\n", status.st_size, status.st_mode);
        printf("%d %d %d\n", access("7", R_OK | W_OK), access("7", X_OK), stat("8", &status) < 0 && errno == ENOENT);
        printf("%d\n", lstat("../made", &status) == 0 && S_ISDIR(status.st_mode) && opendir(".") != NULL);
        struct flock lock = {F_WRLCK};
        printf("%d", fcntl(numbered(7), F_SETLK, &lock));
        printf(" %d", fcntl(numbered(7), F_GETLK, &lock));
        printf(" %d\n", lock.l_type);
        struct statx more;
        printf("%d\n", statx(AT_FDCWD, "7", 0, STATX_SIZE, &more) == 0 && more.stx_size == 1234);
        printf("%d %d\n", *mapped(4096, MAP_SHARED | MAP_ANONYMOUS, -1) = 5, *(char *)sbrk(1 << 20) = 6);"#;
    let home = Home::new();
    write_program(&home, body);
    home.tool("gcc -w program.c -o native");
    home.write("expected", home.tool("./native"));
    home.write("program.toml", "sources = 'program.c'\nexpected_output = 'expected'");
    assert_eq!(home.eval("program.toml --observe executed")["status"], "ok");
}

/// Otherwise a state that one worker finds right would be wrong for another.
#[test]
fn permissions_mean_the_same_for_every_worker() {
    check_stopped(
        "",
        &[
            (r#"creat("fixed", 0400); return open("fixed", O_WRONLY) >= 0;"#, ""),
            (r#"dprintf(creat("closed", 0), "%llu", __builtin_ia32_rdtsc());"#, "unstable"),
        ],
    );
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

/// The programs take turns on the same few runners. Each looks where the others have left their mark.
#[test]
fn a_program_finds_nothing_of_the_one_before() {
    let seek = r#"
        if (memmem((char *)0x20000000, 1 << 20, (char[]){'m' + *zeros, 'a', 'r', 'k'}, 4)) return 1;
        if (access("0", F_OK) == 0 || ((long *)0x70000000)[100000] || lseek(1, 0, SEEK_END)) return 2;"#;
    let leave = r#"static volatile char data[1 << 18] = {[200000] = 'm', 'a', 'r', 'k'};
        ((long *)0x70000000)[100000] = data[200000]; numbered(0); puts("left");"#;
    let bodies = Vec::from_iter((0..6).map(|turn| format!("{} zeros[9] = {turn};", [leave, seek][turn % 2])));
    check_stopped("", &Vec::from_iter(bodies.iter().map(|body| (body.as_str(), ""))));
}

#[test]
fn there_is_no_network() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let attempt = format!(
        "struct sockaddr_in to = {{AF_INET, htons({}), {{htonl(INADDR_LOOPBACK)}}}};
         connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to) == 0",
        listener.local_addr().unwrap().port()
    );
    // The only connections are those made outside the sandbox: one for each user before this one.
    let natives = std::sync::Mutex::new(0);
    check_refused_then(&[&attempt], || {
        let waiting = std::mem::replace(&mut *natives.lock().unwrap(), 1);
        assert_eq!(listener.incoming().take(waiting).flatten().count(), waiting);
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn the_worker_cannot_be_signalled_traced_or_read() {
    check_refused(&[
        "kill(WORKER, SIGCONT) == 0",
        "sigqueue(WORKER, SIGCONT, (union sigval){0}) == 0",
        "syscall(SYS_pidfd_open, WORKER, 0) >= 0",
        "fcntl(open(\"/dev/null\", O_RDONLY), F_SETOWN, WORKER) == 0",
        "ptrace(PTRACE_SEIZE, WORKER, 0, 0) == 0",
        "process_vm_readv(WORKER, &(struct iovec){zeros, 1}, 1, &(struct iovec){zeros, 1}, 1, 0) > 0 || errno == EFAULT",
        "struct rlimit limit; prlimit(WORKER, RLIMIT_CORE, NULL, &limit) == 0",
        r#"open(in_proc(WORKER, "mem"), O_RDONLY) >= 0"#,
        r#"open(in_proc(WORKER, "fd/0"), O_RDONLY) >= 0"#,
        r#"open(in_proc(WORKER, "environ"), O_RDONLY) >= 0"#,
        r#"open(in_proc(WORKER, "cmdline"), O_RDONLY) >= 0"#,
        r#"getenv("SECRET") != NULL || (environ && environ[0])"#,
    ]);
}

#[test]
fn no_process_or_kernel_thread_can_be_started() {
    check_refused(&[
        "int made = 0; for (int turn = 0; turn < 100; turn++) { if (!fork()) _exit(0); made |= wait(NULL) > 0; } made",
        "if (!vfork()) _exit(0); wait(NULL) > 0",
        "if (!syscall(SYS_fork)) _exit(0); wait(NULL) > 0",
        // Only a thread of the kernel's own can set the flag while this one spins.
        "int pthread_create(); long thread; static volatile time_t flag; pthread_create(&thread, NULL, time, &flag);
         for (long turn = 0; turn < 50000000 && !flag; turn++) {} flag != 0",
        r#"execl("/bin/false", "false", NULL); 0"#,
    ]);
}

#[test]
fn memory_is_capped_on_every_way_in() {
    // Shared memory is kept for as long as one page of it is mapped, and a mapping can grow back over it.
    let shared = "char *all = mapped(8 << 20, MAP_SHARED | MAP_ANONYMOUS, -1);
                  all[4096] = 1;
                  munmap(all + 4096, (8 << 20) - 4096);
                  return ((char *)mremap(all, 4096, 8192, MREMAP_MAYMOVE))[4096];";
    let private = "MAP_PRIVATE | MAP_ANONYMOUS, -1";
    check_stopped(
        "--run-memory-mib 16",
        &[
            ("memset(malloc(8 << 20), 1, 8 << 20);", ""),
            ("*(volatile char *)malloc(32 << 20) = 1;", "more than 16 MiB"),
            (&format!("*mapped(8 << 20, {private}) = 1;"), ""),
            (&format!("return mapped(32 << 20, {private}) != MAP_FAILED;"), ""),
            (
                &format!(
                    "int got = 0; while (got < 64 && mapped(1 << 20, {private}) != MAP_FAILED) got++; return got > 16;"
                ),
                "",
            ),
            (
                &format!(
                    "return mremap(mapped(4096, {private}), 4096, 32 << 20, MREMAP_MAYMOVE) != MAP_FAILED;"
                ),
                "",
            ),
            (shared, ""),
            ("*(char *)sbrk(8 << 20) = 1;", ""),
            ("*(char *)sbrk(32 << 20) = 1;", "more than 16 MiB"),
            ("long end = syscall(SYS_brk, 0) + (32 << 20); return syscall(SYS_brk, end) == end;", ""),
            ("for (int turn = 0; turn < 100; turn++) *(volatile char *)alloca(1 << 20) = 1;", ""),
            ("for (int turn = 0; turn < 200; turn++) *(volatile char *)alloca(1 << 20) = 1;", "SIGSEGV"),
            ("return setrlimit(RLIMIT_AS, &(struct rlimit){3UL << 29, 3UL << 29}) == 0;", ""),
        ],
    );
}

#[test]
fn the_disk_is_capped_on_every_way_in() {
    let full = "1 MiB or more";
    let each = |work: &str| format!("for (int turn = 0; turn < 8; turn++) {{ {work} }}");
    let nameless = r#"int file = numbered(0); unlink("0"); write(file, zeros, sizeof zeros);"#;
    let deep = r#"char name[201] = {0};
                  memset(name, 'x', 200);
                  for (int level = 0; level < 30; level++) mkdir(name, 0700), chdir(name);"#;
    check_stopped(
        "--output-mib 1 --run-seconds 60",
        &[
            ("for (int turn = 0; turn < 100; turn++) close(numbered(turn));", ""),
            ("for (int turn = 0; turn < 300; turn++) close(numbered(turn));", full),
            ("ftruncate(numbered(0), 4 << 20);", full),
            ("pwrite(numbered(0), zeros, 1, 4 << 20);", full),
            (&each("ftruncate(numbered(turn), 1 << 19);"), full),
            (
                "return fallocate(numbered(0), FALLOC_FL_KEEP_SIZE, 0, 4 << 20) == 0 || fallocate(1, 0, 0, 4 << 20) == 0;",
                "",
            ),
            (r#"return memfd_create("more", 0) >= 0;"#, ""),
            (&each(&format!("{nameless} close(file);")), ""),
            (&(each(nameless) + "linger();"), full),
            (
                &(each(r#"write(open(".", O_TMPFILE | O_RDWR, 0600), zeros, sizeof zeros);"#) + "linger();"),
                full,
            ),
            (&(each(&format!("{nameless} mapped(1, MAP_SHARED, file); close(file);")) + "linger();"), full),
            (&(deep.to_owned() + &each("write(numbered(turn), zeros, sizeof zeros);")), full),
        ],
    );
}

#[test]
fn output_is_capped_on_every_way_out() {
    let home = Home::new();
    for stream in ["stdout", "stderr", r#"fopen("one", "a")"#, r#"fopen((char[]){'a' + piece, 0}, "w")"#] {
        let write = format!("FILE *out = {stream}; fwrite(zeros, 1, sizeof zeros, out); fflush(out);");
        write_program(&home, &format!("for (int piece = 0; piece < 6; piece++) {{ {write} }}"));
        assert_eq!(home.eval(&format!("{RUN} --output-mib 4"))["status"], "ok");
        assert_contains(&home.error(&format!("eval {RUN} --output-mib 1")), "1 MiB or more");
    }
}

/// A program that printed anything that varies would be refused as unstable.
#[test]
fn the_clock_randomness_and_addresses_are_fixed() {
    let home = Home::new();
    write_program(
        &home,
        r#"static int global;
           struct timespec now;
           unsigned long random;
           clock_gettime(CLOCK_MONOTONIC, &now);
           getrandom(&random, sizeof random, 0);
           printf("%ld %ld %lu %d\n", now.tv_nsec, clock(), random, getpid());
           printf("%p %p %p %p %p\n", &global, &now, malloc(1), malloc(1 << 24), main);
           printf("%p\n", sbrk(100));
           return time(NULL) != 1577836800 || sbrk(0) == (void *)-1;"#,
    );
    home.ok("corpus add program.c");
    assert_eq!(home.sql("SELECT runnable, noisy FROM programs"), [["t", "f"]]);
}

#[test]
fn without_landlock_nothing_runs_unconfined_and_the_message_says_why() {
    let home = Home::new();
    let mark = home.path("mark");
    write_program(&home, &format!("creat({mark:?}, 0600);"));
    home.ok("eval program.c -o program.bc");
    without_calls(&[libc::SYS_landlock_create_ruleset], libc::ENOSYS, || {
        let message = home.error("eval program.bc --observe executed");
        assert_contains(&message, "programs are not run");
        assert_contains(&message, "Landlock");
        for program in ["program.bc", "builtin/n-body"] {
            assert_eq!(home.eval(&format!("{program} --observe text-size"))["status"], "ok");
        }
        assert_contains(&home.error("eval program.c"), "PHASEMILL_TRUST_SOURCES=1");
        home.tool(&format!(
            "env PHASEMILL_TRUST_SOURCES=1 {:?} eval program.c --observe text-size",
            binary()
        ));
    });
    assert!(!mark.exists());
}
