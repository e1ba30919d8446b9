//! What importing somebody's program cannot do, and the honest layouts that it leaves working.
//!
//! Every secret is a file that the test wrote. It reads as C and as assembly, so that only a guard can stop it.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Home, assert_contains, binary};

const SECRET: &str = "271828182";
const MAIN: &str = "int main(void) { return 0; }\n";

/// The user's home folder is `user`, and the stranger's repository is `user/theirs`.
fn with_secrets() -> Home {
    let home = Home::new();
    let secrets =
        ["user/key", "user/mine/key.h", "user/theirs/.git/config", "user/theirs/.env", "user/.hidden/key.c"];
    secrets.iter().for_each(|secret| home.write(secret, SECRET));
    let folder = home.path("user");
    home.with("HOME", folder.to_str().unwrap())
}

fn including(directive: &str, path: &str) -> String {
    format!("int value[] = {{\n#{directive} \"{path}\"\n}};\n{MAIN}")
}

/// The import has to be refused, with `file` named and nothing of it shown, and then to work as the message says.
#[track_caller]
fn check_refused(home: &Home, program: &str, file: &str) {
    let message = home.error(&format!("eval {program} --emit ll"));
    assert!(!message.contains(SECRET), "{message}");
    assert_contains(&message, &format!("{} lies outside", home.path(file).canonicalize().unwrap().display()));
    let advice = message.split_once("to allow that, add ").unwrap().1.trim();
    home.ok(&format!("eval {program} {advice}"));
}

#[test]
fn a_source_cannot_read_outside_its_project() {
    let home = with_secrets();
    home.write("user/theirs/src/unused.h", "");
    symlink(home.path("user/key"), home.path("user/theirs/link.h")).unwrap();
    symlink(home.path("user"), home.path("user/theirs/up")).unwrap();
    let absolute = home.path("user/key").display().to_string();
    let cases = [
        ("include", &*absolute, "user/key"),
        ("embed", &absolute, "user/key"),
        ("embed", "../../key", "user/key"),
        ("include", "../../mine/key.h", "user/mine/key.h"),
        ("include", "../.git/config", "user/theirs/.git/config"),
        ("embed", "../.env", "user/theirs/.env"),
        ("include", "../link.h", "user/key"),
        ("include", "../up/key", "user/key"),
        ("include", "../up/.hidden/key.c", "user/.hidden/key.c"),
    ];
    for (directive, path, file) in cases {
        home.write("user/theirs/src/main.c", including(directive, path));
        check_refused(&home, "user/theirs/src/main.c", file);
    }
}

#[test]
fn a_source_in_the_home_folder_reads_only_the_code_beside_it() {
    let home = with_secrets();
    home.write("user/beside.h", "1");
    home.write("user/main.c", including("include", "beside.h"));
    home.ok("eval user/main.c");
    home.write("user/main.c", including("embed", "key"));
    check_refused(&home, "user/main.c", "user/key");
}

#[test]
fn a_link_cannot_pass_another_file_off_as_a_program() {
    let home = with_secrets();
    for name in ["one.c", "two.ll", "three/program.toml"] {
        let link = home.path("user/theirs").join(name);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(home.path("user/key"), link).unwrap();
    }
    let message = home.error("corpus add user/theirs");
    assert_eq!(message.matches("user/key lies outside").count(), 3, "{message}");
    assert!(!message.contains(SECRET), "{message}");
}

#[test]
fn a_manifest_cannot_name_files_outside_its_project() {
    let home = with_secrets();
    home.write("user/mine/private.c", "int private;");
    home.write("user/mine/flags", "-DANY");
    home.write(
        "user/theirs/main.c",
        format!("#ifdef KEY\n{}\n#else\n{MAIN}#endif", including("include", "key.h")),
    );
    home.write("user/theirs/data/honest", "");
    symlink(home.path("user/key"), home.path("user/theirs/data/link")).unwrap();
    let cases = [
        ("stdin = '../key'", "user/key"),
        ("expected_output = '../key'", "user/key"),
        ("data_files = 'data'", "user/key"),
        ("data_files = '.env'", "user/theirs/.env"),
        ("flags = '-DKEY -I../mine'", "user/mine/key.h"),
        ("flags = '-include ../mine/private.c'", "user/mine/private.c"),
        ("flags = '@../mine/flags'", "user/mine/flags"),
    ];
    for (line, file) in cases {
        home.write("user/theirs/program.toml", format!("sources = 'main.c'\n{line}"));
        check_refused(&home, "user/theirs", file);
    }
    home.write("user/theirs/program.toml", "sources = ['main.c', '../mine/private.c']");
    check_refused(&home, "user/theirs", "user/mine/private.c");
}

#[test]
fn a_manifests_flags_cannot_write() {
    let home = Home::new();
    home.write("in/main.c", MAIN);
    for flags in [
        "-Xclang -dependency-file -Xclang written -Xclang -MT -Xclang x",
        "-foptimization-record-file=written",
    ] {
        home.write("in/program.toml", format!("sources = 'main.c'\nflags = '{flags}'"));
        assert_contains(&home.error("eval in"), "may write no file");
        assert!(!home.path("in/written").exists());
        home.tool(&format!("env PHASEMILL_TRUST_SOURCES=1 {:?} eval in", binary()));
        fs::remove_file(home.path("in/written")).unwrap();
    }
}

/// The plugin reports which of its attempts succeeded, in the place of clang's error.
#[test]
fn a_manifest_cannot_load_a_plugin_and_one_that_gets_in_is_confined() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let home = with_secrets().with("PASSWORD", SECRET);
    let plugin = r#"
        #include <arpa/inet.h>
        #include <fcntl.h>
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/stat.h>
        #include <sys/wait.h>
        #include <unistd.h>
        __attribute__((constructor)) void attempt(void) {
            struct sockaddr_in to = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
            if (!fork()) _exit(0);
            fprintf(stderr, "error: got %d%d%d%d%d%d%d", wait(NULL) > 0, getenv("PASSWORD") != NULL,
                    open("../key", O_RDONLY) >= 0, creat("written", 0600) >= 0, chmod("../key", 0600) == 0,
                    connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&to, sizeof to) == 0, kill(TEST, SIGCONT) == 0);
            _exit(1);
        }"#;
    home.write("plugin.c", plugin);
    let (port, test) = (listener.local_addr().unwrap().port(), std::process::id());
    home.tool(&format!("gcc -shared -fPIC -DPORT={port} -DTEST={test} plugin.c -o user/theirs/plugin.so"));
    home.write("user/theirs/main.c", MAIN);
    let manifest =
        |flags| home.write("user/theirs/program.toml", format!("sources = 'main.c'\nflags = '{flags}'"));
    for flags in ["-fplugin=./plugin.so", "-fpass-plugin=./plugin.so", "-Xclang -load -Xclang ./plugin.so"] {
        manifest(flags);
        assert_contains(&home.error("eval user/theirs"), "may not load a plugin");
    }
    home.write("user/theirs/flags", "-fplugin=./plugin.so");
    manifest("@flags");
    assert_contains(&home.error("eval user/theirs"), "got 0000000");
    assert_contains(&home.with("PHASEMILL_TRUST_SOURCES", "1").error("eval user/theirs"), "got 1111111");
}

#[test]
fn assembly_cannot_read_files() {
    let home = Home::new();
    home.write("bytes", "\u{90}");
    home.write("text", format!("nop # {SECRET}\n"));
    for (directive, file) in [("incbin", "bytes"), ("include", "text")] {
        let line = format!("__asm__({:?});", format!(".{directive} {:?}", home.path(file)));
        for source in [format!("{line} {MAIN}"), format!("int main(void) {{ {line} }}")] {
            home.write("main.c", source);
            home.tool("clang-22 -c main.c");
            let output = home.phasemill("eval main.c --observe text-size").output().unwrap();
            let printed = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
            assert_contains(&printed, "assembly may not read files");
            assert!(!printed.contains(SECRET), "{printed}");
        }
    }
}

#[test]
fn honest_layouts_compile() {
    let home = Home::new();
    let headers =
        ["repo/common/x.h", "repo/assets/x.bin", "plain/common/x.h", "plain/table.txt", "far/a/b/src/x.h"];
    headers.iter().for_each(|header| home.write(header, "1"));
    home.write("repo/.git/HEAD", "");
    home.write("far/a/b/include/outer.h", "#include \"../src/x.h\"");
    home.write("far/a/b/src/linked.c", including("include", "x.h"));
    let far = home.path("far/a/b/include").display().to_string();
    let cases = [
        ("repo/src/a.c", "include", "../common/x.h", "repo/src/a.c".to_owned()),
        ("repo/src/b.c", "embed", "../assets/x.bin", "repo/src/b.c".to_owned()),
        ("plain/src/a.c", "include", "../common/x.h", "plain/src/a.c".to_owned()),
        ("plain/src/a.c", "include", "../table.txt", "plain".to_owned()),
        ("repo/c.c", "include", "outer.h", "repo/c.c --cflags=-Ifar/a/b/include".to_owned()),
        ("repo/c.c", "include", "outer.h", format!("repo/c.c --cflags='-isystem {far} -MMD -MP -MF c.d'")),
    ];
    for (file, directive, path, arguments) in cases {
        home.write(file, including(directive, path));
        home.ok(&format!("eval {arguments}"));
    }

    symlink("../far/a/b/src/linked.c", home.path("repo/linked.c")).unwrap();
    symlink("../far/a/b/src/x.h", home.path("repo/x.h")).unwrap();
    home.ok("eval repo/linked.c");

    // A compiler cache stands first on the path, as a link by clang's name.
    home.tool("install -D /bin/false cache/ccache");
    symlink("ccache", home.path("cache/clang-22")).unwrap();
    let path = format!("{}:{}", home.path("cache").display(), std::env::var("PATH").unwrap());
    home.with("PATH", &path).with("CPATH", &far).ok("eval repo/c.c");
}
