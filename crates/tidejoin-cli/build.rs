//! Rebuilds the binary when an example that it carries changes, and links it for a quick start.

fn main() {
    println!("cargo::rerun-if-changed=examples-data");
    let is = |key: &str, value: &str| std::env::var(key).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        // The planner has 300,000 addresses to relocate, which would double the time of a small join.
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
