fn main() -> std::process::ExitCode {
    moonwake::server::run(std::env::args_os().skip(1))
}
