fn main() -> std::process::ExitCode {
    moonwake::tool::run()
}
