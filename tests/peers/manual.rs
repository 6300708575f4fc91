//! The guides' examples for real client libraries do what they show.

use crate::support::{Pair, Program, Server, peer_cache, run_app};

/// The first block of `page` in that language.
fn example(page: &str, language: &str) -> String {
    let page = std::fs::read_to_string(format!("docs/{page}.md")).unwrap();
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.into()
}

fn run(file: &str, code: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    // `import` does not look in `NODE_PATH`.
    std::os::unix::fs::symlink(peer_cache().join("apps/node_modules"), folder.path().join("node_modules")).unwrap();
    std::fs::write(folder.path().join(file), code).unwrap();
    run_app(folder.path().join(file).to_str().unwrap(), [""; 0])
}

#[test]
fn tokens_give_a_read_of_the_write_just_made() {
    for (language, file, ending, printed) in
        [("python", "cart.py", "", "b'3 items'\n"), ("js", "cart.mjs", "process.exit()", "3 items\n")]
    {
        let pair = Pair::start();
        let code = example("replication", language).replace("6379", "PRIMARY");
        let code = code.replace("6380", &pair.replica.port().to_string());
        assert_eq!(run(file, &(code.replace("PRIMARY", &pair.primary.port().to_string()) + ending)), printed);
        assert!(pair.replica.client().call("INFO commandstats").text().contains("cmdstat_waittoken:calls=1"));
    }
}

#[test]
fn a_call_falls_back_to_its_script_where_the_library_is_missing() {
    let (with, without) = (Server::builder().start(), Program::Redis.builder().start());
    with.client().load("#!lua name=a\nredis.register_function('who', function() return 'function' end)");
    let ports = [with.port(), without.port()];
    let calls =
        format!("for port in {ports:?}: print(call(redis.Redis(port=port), 'who', 'return ARGV[1]', [], ['script']))");
    assert_eq!(run("fallback.py", &(example("functions", "python") + &calls)), "b'function'\nb'script'\n");
}
