//! The times of commands and functions. No test here needs a call to be quick, only to take at least so long.

use crate::support::{Client, Http, Pair, Server, wait_until};

/// `wait` takes at least as many milliseconds as it is told.
const LIBRARY: &str = "#!lua name=lib
redis.register_function{function_name = 'wait', flags = {'no-writes'}, callback = function(_, args)
  local start = os.clock()
  while os.clock() - start < args[1] / 1000 do end
end}";

/// A number in a line of `INFO`.
fn figure(client: &mut Client, line: &str, name: &str) -> f64 {
    let line = client.info(line);
    line.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).expect(&line)
}

#[test]
fn commands_have_percentiles_and_histograms() {
    let http = Http::reserve();
    let server = http.as_metrics_port(Server::builder()).args("--enable-debug-command yes").start();
    let mut client = server.client3();
    client.pipeline(["DEBUG SLEEP 0.02", "MULTI", "SET a 1", "SET a 2", "EXEC", "CONFIG GET port", "GET"]);
    assert!(figure(&mut client, "latency_percentiles_usec_debug|sleep", "p99.9") > 17_000.0);
    assert!(!client.call("INFO").text().contains("latency_percentiles"));

    let histograms = client.call("LATENCY HISTOGRAM SET set config get nonsense debug");
    let mut names: Vec<_> = histograms.pairs().iter().map(|(name, _)| name.text()).collect();
    names.sort();
    assert_eq!(names, ["config|get", "debug|sleep", "set"]);
    assert_eq!(histograms.field("set").field("calls").int(), 2);
    assert_eq!(histograms.field("set").field("histogram_usec").pairs().last().unwrap().1.int(), 2);
    let [(bound, calls)] = &histograms.field("debug|sleep").field("histogram_usec").pairs()[..] else { panic!() };
    assert!(bound.int() >= 33_816 && calls.int() == 1);

    let series = |suffix, labels| {
        http.metric(&format!(r#"moonwake_command_duration_seconds_{suffix}{{command="debug|sleep"{labels}}}"#))
    };
    assert_eq!([series("bucket", r#",le="0.016777216""#), series("bucket", r#",le="+Inf""#)], [Some(0.0), Some(1.0)]);
    assert!(series("sum", "") >= Some(0.019) && series("count", "") == Some(1.0));

    client.call("CONFIG RESETSTAT").is("OK");
    client.call("LATENCY HISTOGRAM set").is("{}");
}

#[test]
fn the_settings_choose_the_percentiles_or_none() {
    let server = Server::builder().config("latency-tracking-info-percentiles 0.0 50.50 100").start();
    let mut client = server.client();
    client.call("PING").is("PONG");
    let names = |line: String| line.split(',').map(|it| it.split('=').next().unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!(names(client.info("latency_percentiles_usec_ping")), ["p0", "p50.5", "p100"]);
    for bad in ["101", "-1", "nan", "50,99"] {
        client.call(["CONFIG", "SET", "latency-tracking-info-percentiles", bad]).fails_with("ERR CONFIG SET failed");
    }
    client.pipeline(["CONFIG SET latency-tracking no", "ECHO untimed"]);
    client.call("INFO latencystats").is("# Latencystats\r\n");
    client.call("CONFIG SET latency-tracking yes").is("OK");
    client.call("LATENCY HISTOGRAM echo").is("[]");
}

#[test]
fn a_functions_percentiles_follow_its_latest_calls() {
    let server = Server::with("--threads 1");
    let mut client = server.client();
    client.load(LIBRARY);
    client.pipeline(std::iter::repeat_n("FCALL wait 0 0", 5000));
    client.pipeline(std::iter::repeat_n("FCALL wait 0 5", 20));
    assert!(figure(&mut client, "fnstat_wait", "p99_usec") > 2000.0);
}

#[test]
fn a_replicas_threads_add_up() {
    let http = Http::reserve();
    let pair =
        Pair::of(Server::builder(), http.as_metrics_port(Server::builder().default_threads().args("--threads 4")));
    pair.primary.client().load(LIBRARY);
    pair.wait_caught_up();
    let clients: Vec<_> = (0..8).map(|_| pair.replica.client()).collect();
    std::thread::scope(|scope| {
        for mut client in clients {
            scope.spawn(move || client.pipeline(["GET a", "FCALL_RO wait 0 0"].repeat(600)));
        }
    });
    for series in [
        r#"moonwake_command_duration_seconds_count{command="get"}"#,
        r#"moonwake_function_duration_seconds_bucket{function="wait",le="+Inf"}"#,
    ] {
        assert_eq!(http.metric(series), Some(4800.0), "{series}");
    }
}

#[test]
fn the_executor_is_busy_while_it_runs_commands() {
    let server = Server::with("--enable-debug-command yes");
    let mut client = server.client();
    client.call("DEBUG SLEEP 0.2").is("OK");
    assert!(client.info_int("executor_busy_usec") >= 190_000);
    wait_until("it shows in the share", || {
        client.call("DEBUG SLEEP 0.1").is("OK");
        client.info("executor_busy_ratio").parse::<f64>().unwrap() > 0.1
    });
}
